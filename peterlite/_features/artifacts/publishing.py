"""`peter.app` and `artifacts()`: freeze an artifact, and start, list and stop its process."""

from __future__ import annotations

import atexit
import builtins
import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import FrameType
from typing import Any

from ..._analysis.paths import PathContext, file_effect
from ..._analysis.shell_words import ANY_TARGET
from ..._core.concurrency import process_lock
from ..._core.errors import RefusedError, UsageError, expect, unknown
from ..._core.risk import Effect, effects_of
from ..._core.schema import is_too_deep
from ..._system import audit, places, processes, secrets, terminal
from ..._system.jsonrpc import ChildPeer, Closed
from ..._tools import gated
from ..._tools.gated import checked_text, through_gate
from ..._workspace.changes import aligned
from ..._workspace.output import as_host
from . import versions
from .versions import encode

START_SECONDS = 60.0
_STOP_SECONDS = 3.0


class AppProcess:
    """A child process that serves one version, and ends when its input is closed.

    Making one raises RefusedError if the version does not start.
    """

    def __init__(self, folder: Path, number: int) -> None:
        self.number, self.url, self._owner = number, "", os.getpid()
        token = os.urandom(16).hex()
        secrets.remember("ARTIFACT_URL", token)
        order = {"folder": str(folder), "number": number, "token": token}
        with audit.unobserved():
            self._child = ChildPeer(processes.python_command("_features.artifacts.serving", "main"))
            try:
                report = self._child.request("serve", order, timeout=START_SECONDS)
            except TimeoutError:
                report = {"error": f"It was not serving after {START_SECONDS:g} s."}
            except Closed:
                report = {"error": "Its process ended."}
            except BaseException:
                self.stop()
                raise
        if "port" not in report:
            self.stop()
            raise self._failure(folder.name, report)
        self.url = f"http://127.0.0.1:{report['port']}/?token={token}"
        # Hidden whole, so that neither the token nor the port reaches a model or a cassette.
        secrets.remember("ARTIFACT_URL", self.url)

    @property
    def is_running(self) -> bool:
        """Whether the process is alive."""
        return self._child.process.poll() is None

    @property
    def log(self) -> str:
        """The end of what the process has printed, redacted."""
        return self._child.stderr

    def stop(self) -> None:
        """End the process, and those that it started."""
        if self._owner == os.getpid():
            with audit.unobserved():
                if self.is_running:
                    processes.stop(self._child.process, _STOP_SECONDS)
                self._child.close()

    def _failure(self, id: str, report: dict[str, Any]) -> RefusedError:
        output = "" if "kind" in report else self.log.strip()
        text = f"The app {id} did not start. {report['error']}\n{output}".strip()
        error = RefusedError(secrets.redact(text), "failed")
        # Under context="schema" our message is withheld, but the kind of its cause can be told.
        kind = getattr(builtins, str(report.get("kind")), None)
        if isinstance(kind, type) and issubclass(kind, Exception):
            with contextlib.suppress(TypeError):
                error.__cause__ = kind(secrets.redact(str(report["argument"])))
        return error


_processes: dict[Path, AppProcess] = {}  # the last of each artifact, unless it was stopped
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
        if process := self._running:
            return process.number
        working = [n for n in self.versions if not versions.has_failed(self.path, n)]
        return max(working or self.versions, default=None)

    @property
    def status(self) -> str:
        """`running`, `stopped` or `failed`."""
        if self._running:
            return "running"
        has_died = self.path in _processes and _processes[self.path].number in self.versions
        has_failed = self.version and versions.has_failed(self.path, self.version)
        return "failed" if has_died or has_failed else "stopped"

    @property
    def url(self) -> str | None:
        """The address with its token, while it runs."""
        return process.url if (process := self._running) else None

    @property
    def log(self) -> str:
        """The end of what its process has printed, until it is stopped."""
        return process.log if (process := _processes.get(self.path)) else ""

    def open(self, version: int | None = None, *, browser: bool | None = None) -> str:
        """Serve a version and return its address. With a person present, a browser shows it."""
        expect("version", version, version is None or type(version) is int, "a whole number")
        if gated.current():
            raise UsageError("In agent code, call peter.app(id). The user is given its address.")
        number = self.version if version is None else version
        if number is None or number not in self.versions:
            raise UsageError(unknown(f"version of {self.id}", number, map(str, self.versions)))
        versions.data_paths(self.path, number)
        process = self._running
        if process is None or process.number != number:
            process = serve(self.path, number)
        url = process.url
        if terminal.is_present() if browser is None else browser:
            import webbrowser

            webbrowser.open(url)
        return url

    def stop(self) -> None:
        """Stop serving it."""
        if process := _processes.pop(self.path, None):
            process.stop()

    def __repr__(self) -> str:
        if gated.current():  # versions go on counting when a script is run again
            return f"<Artifact {self.id}, {self.status}; the user is given its address>"
        return f"<Artifact {self.id}, version {self.version}, {self.status}>"

    @property
    def _running(self) -> AppProcess | None:
        """Its process, unless that has ended or its version has been undone."""
        process = _processes.get(self.path)
        if process and process.is_running and process.number in self.versions:
            return process
        return None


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
    with audit.unobserved():
        home = versions.home()
        stored = [p for p in home.glob("*") if versions.ID.fullmatch(p.name)] if home else []
        paths = [path for path in (*_processes, *stored) if versions.numbers(path)]
    return Artifacts([Artifact(path) for path in sorted(paths, key=lambda path: path.name)])


def serve(folder: Path, number: int) -> AppProcess:
    """Start serving a version, and only then stop the one that was running."""
    if versions.manifest(folder, number)["entry"] == "app.py":
        versions.prepare_working_folder(folder, number)
    try:
        process = AppProcess(folder, number)
    except RefusedError:
        versions.note_start(folder, number, failed=True)
        raise
    with _lock:
        earlier, _processes[folder] = _processes.get(folder), process
    if earlier:
        earlier.stop()
    versions.note_start(folder, number, failed=False)
    return process


@atexit.register
def stop_all() -> None:
    """Stop every artifact that this process is serving."""
    while _processes:
        _processes.popitem()[1].stop()


def app(id: str, data: Any, files: Any, caller: FrameType) -> Artifact:
    """Do the work of `peter.app`: freeze a new version with its data, and serve it."""
    if not versions.ID.fullmatch(id := checked_text("id", id)):
        raise UsageError("An app's id is up to 64 letters, digits, - and _, such as 'sales-map'.")
    objects, given = _objects(data, caller), _files(files)
    with audit.unobserved():
        is_kept = bool(places.project_folder())
        folder = Path(versions.home(make=True) or "", id)
        if any(path.is_symlink() for path in (folder, folder / "data")):
            raise UsageError(f"The folder of {id} is a link. Put a copy in its place.")
        source = versions.read_source(folder) | given
    if source.keys().isdisjoint(versions.ENTRIES):
        there = f", or write it in .peterlite/artifacts/{id}/" if is_kept else ""
        raise UsageError(f"{id} has no index.html or app.py. Pass files={{name: text}}{there}.")
    # What will run as Python is shown whole to whoever approves it.
    code = {n: x.decode("utf-8-sig", "replace") for n, x in source.items() if n.endswith(".py")}
    code = code if "app.py" in source else {}
    if code and (taken := objects.keys() & {*vars(builtins), "app"}):
        raise UsageError(f"In app.py the name {min(taken)} is taken. Use data={{'other': obj}}.")

    def effects(path_context: PathContext, **_: object) -> Iterator[Effect]:
        if is_kept:
            yield file_effect("write", os.path.realpath(folder), path_context)
            yield from (file_effect("read", str(folder / name), path_context) for name in source)
            yield from (file_effect("write", str(folder / name), path_context) for name in given)
        with_data = f", with a copy of {', '.join(objects)}" if objects else ""
        yield Effect(2, "network", f"serves {id} to your browser{with_data}")
        yield from _code_effects(code, objects, path_context)

    def publish(**_: object) -> Artifact:
        stored = {name: _stored(name, obj) for name, obj in objects.items()}
        for name, content in (source | stored).items():
            if secret := secrets.name_in(content.decode("utf-8", "replace")):
                raise UsageError(f"{name} holds the secret {secret}, which no app may be given.")
        for name, content in given.items():
            versions.write(folder / name, content)
        process = serve(folder, versions.freeze(folder, source, stored))
        with as_host():
            unkept = "" if is_kept else " (peterlite.init() would keep it in the project)"
            terminal.tell(f"{id}, version {process.number}, is here until Python exits{unkept}:")
            terminal.tell(process.url, verbatim=True)
        return Artifact(folder)

    return through_gate(publish, effects, "app", id=id, data=list(objects), **code)


def _code_effects(
    code: Mapping[str, str], objects: dict[str, Any], path_context: PathContext
) -> Iterator[Effect]:
    """Yield the predicted effects of an app's code. No guard watches its process."""
    if code:
        from ..._analysis.classify import classify

        yield Effect(3, "process", "runs app.py in a process of its own")
    for source in code.values():
        for effect in effects_of(classify(source, dict(objects), path_context)):
            if effect.category == "file_delete" and effect.is_computed:
                yield ANY_TARGET["delete"]
            elif effect.category != "object_write":  # the child has copies
                is_minor = effect.category in ("unlisted", "session") and not effect.alarm
                yield effect._replace(level=0 if is_minor else effect.level, name="", native=False)


def _objects(data: Any, caller: FrameType) -> dict[str, Any]:
    names = [data] if isinstance(data, str) else data
    is_fine = isinstance(names, list | tuple | Mapping) and all(type(x) is str for x in names)
    expect("data", data, is_fine, "names such as ['sales'], or a dict such as {'sales': df}")
    scope = data if isinstance(data, Mapping) else {**caller.f_globals, **caller.f_locals}
    for name in names:
        if not name.isidentifier() or name not in scope:
            raise UsageError(f"data= takes the names of variables, and {name!r:.60} is not one.")
    return {name: scope[name] for name in names}


def _files(files: Any) -> dict[str, bytes]:
    wanted = "a dict such as {'index.html': text}"
    expect("files", files, files is None or isinstance(files, Mapping), wanted)
    found = {}
    for key, content in (files or {}).items():
        name = checked_text("A file's name", key)
        if not versions.is_source(name) or set(name) & set("\\:\0"):
            raise UsageError(
                f"{name!r:.60} cannot be a file of an app. Use a name such as js/chart.js, which "
                "is not hidden, and not in data/ or a version's folder."
            )
        expect(name, content, isinstance(content, str | bytes), "text or bytes")
        found[name] = str.encode(content) if isinstance(content, str) else bytes(content)
    return found


def _stored(name: str, obj: object) -> bytes:
    try:
        node = encode(obj)
        if not is_too_deep([node]):  # its file adds a level
            return versions.data_file(node)
    except UsageError as error:
        raise UsageError(f"{name}: {error}") from None
    except RecursionError:
        pass
    raise UsageError(f"{name} holds itself, or is nested too deeply for an app.")
