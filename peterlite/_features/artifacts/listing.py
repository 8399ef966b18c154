"""The artifacts of this project, and the processes that serve them."""

from __future__ import annotations

import atexit
from collections.abc import Iterator
from pathlib import Path

from ..._core.errors import ConfigError, RefusedError, UsageError, expect, unknown
from ..._core.locks import process_lock
from ..._system import audit, terminal
from ..._tools import gated
from ..._workspace.changes import aligned
from . import versions
from .launch import Launch

_launches: dict[Path, Launch] = {}  # the last of each artifact, unless it was stopped
_lock = process_lock()


class Artifact:
    """A page or an app. It holds no address or version itself, so that a replay matches."""

    def __init__(self, path: Path) -> None:
        self.id, self.path = path.name, path

    @property
    def versions(self) -> list[int]:
        """The numbers of its frozen versions."""
        return versions.numbers(self.path)

    @property
    def version(self) -> int | None:
        """The version being served, or else the latest that did not fail."""
        if launch := self._running:
            return launch.number
        return max(self.versions, key=lambda n: (not self._failed(n), n), default=None)

    @property
    def status(self) -> str:
        """`running`, `stopped` or `failed`."""
        if self._running:
            return "running"
        has_died = self.path in _launches and _launches[self.path].number in self.versions
        return "failed" if has_died or (self.version and self._failed(self.version)) else "stopped"

    @property
    def url(self) -> str | None:
        """The address with its token, while it runs."""
        return launch.url if (launch := self._running) else None

    @property
    def log(self) -> str:
        """The end of what its process has printed, until it is stopped."""
        return launch.log if (launch := _launches.get(self.path)) else ""

    def open(self, version: int | None = None, *, browser: bool | None = None) -> str:
        """Serve a version and return its address. With a person present, a browser shows it."""
        expect("version", version, version is None or type(version) is int, "a whole number")
        if gated.current():
            raise UsageError("In agent code, call peter.app(id). The user is given its address.")
        number = self.version if version is None else version
        if number is None or number not in self.versions:
            raise UsageError(unknown(f"version of {self.id}", number, map(str, self.versions)))
        versions.data_paths(self.path, number)
        launch = self._running
        if launch is None or launch.number != number:
            launch = serve(self.path, number)
        url = launch.url
        if terminal.is_present() if browser is None else browser:
            import webbrowser

            webbrowser.open(url)
        return url

    def stop(self) -> None:
        """Stop serving it."""
        if launch := _launches.pop(self.path, None):
            launch.stop()

    def __repr__(self) -> str:
        if gated.current():  # versions go on counting when a script is run again
            return f"<Artifact {self.id}, {self.status}; the user is given its address>"
        return f"<Artifact {self.id}, version {self.version}, {self.status}>"

    @property
    def _running(self) -> Launch | None:
        """Its process, unless that has ended or its version has been undone."""
        launch = _launches.get(self.path)
        return launch if launch and launch.is_running and launch.number in self.versions else None

    def _failed(self, number: int) -> bool:
        try:
            return bool(versions.manifest(self.path, number).get("failed"))
        except ConfigError:
            return True


class Artifacts:
    """A collection of artifacts. Iterate over it, or look one up by its id or position."""

    def __init__(self, found: list[Artifact]) -> None:
        self._found = {artifact.id: artifact for artifact in found}

    def __getitem__(self, key: str | int) -> Artifact:
        if isinstance(key, int):
            return list(self)[key]
        if key not in self._found:
            raise KeyError(unknown("artifact", key, self._found))
        return self._found[key]

    def __contains__(self, id: object) -> bool:
        return id in self._found

    def __iter__(self) -> Iterator[Artifact]:
        return iter(self._found.values())

    def __len__(self) -> int:
        return len(self._found)

    def stop(self) -> None:
        """Stop serving all of them."""
        for artifact in self:
            artifact.stop()

    def __repr__(self) -> str:
        rows = [(a.id, a.status, f"version {a.version} of {len(a.versions)}") for a in self]
        return "\n".join(aligned(rows)) or "No artifacts."


def artifacts() -> Artifacts:
    """Return this project's pages and apps, and any others that this process is serving."""
    with audit.watching(None):
        home = versions.home()
        stored = [p for p in home.glob("*") if versions.ID.fullmatch(p.name)] if home else []
        paths = [path for path in (*_launches, *stored) if versions.numbers(path)]
    return Artifacts([Artifact(path) for path in sorted(paths, key=lambda path: path.name)])


def serve(folder: Path, number: int) -> Launch:
    """Start serving a version, and only then stop the one that was running."""
    try:
        launch = Launch(folder, number)
    except RefusedError:
        versions.note_start(folder, number, failed=True)
        raise
    with _lock:
        earlier, _launches[folder] = _launches.get(folder), launch
    if earlier:
        earlier.stop()
    versions.note_start(folder, number, failed=False)
    return launch


@atexit.register
def stop_all() -> None:
    """Stop every artifact that this process is serving."""
    while _launches:
        _launches.popitem()[1].stop()
