"""The user's leave to write into one file."""

from __future__ import annotations

import os
from pathlib import Path
from types import FrameType

from ..._core.errors import UsageError, expect
from ..._replay import beside
from . import formats, hook
from .layout import Layout


class Consent:
    """Permits writing blocks into one file until it is closed. `document()` returns it."""

    def __init__(self, path: Path, *, refresh: bool = False) -> None:
        self.path, self._real = path, os.path.realpath(path)
        beside.consents.pop(self._real, None)
        beside.consents[self._real] = str(path)
        if refresh:
            hook.refreshing.add(self._real)
        else:
            hook.refreshing.discard(self._real)

    def close(self) -> None:
        """Write no more into the file."""
        beside.consents.pop(self._real, None)
        hook.refreshing.discard(self._real)

    def __enter__(self) -> Consent:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<document {self.path}>"


def give(given: str | os.PathLike[str] | None, caller: FrameType, refresh: bool) -> Consent:
    """Check the arguments of `document()`, and give its consent."""
    expect("refresh", refresh, isinstance(refresh, bool), "True or False")
    shell = hook.kernel_shell()
    if given is None:
        names = ("__file__", "__vsc_ipynb_file__", "__session__")  # Python's, VS Code's, Jupyter's
        places = (caller.f_globals.get(name) for name in names)
        given = next((p for p in places if isinstance(p, str) and os.path.isfile(p)), None)
    if given is None:
        raise UsageError("No file is known to be running. Name it: document('analysis.ipynb').")
    path = formats.as_path("A document's path", given).absolute()
    Layout(formats.read(path))  # a damaged file fails now, before any model is asked
    if shell:
        from .kernel import attach

        attach(shell)
    elif refresh and not any(run and run.is_driven for _, run in hook.known.values()):
        raise UsageError(
            "refresh=True is for a notebook's kernel. Refresh a script from the command line: "
            f"python -m peterlite run --refresh {path.name}"
        )
    return Consent(path, refresh=refresh)
