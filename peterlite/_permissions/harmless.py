"""What libraries do for themselves, which no mode should ask about."""

from __future__ import annotations

import functools
import os
import sys
from types import FrameType

from .._analysis.paths import inside
from .._core.errors import is_ours

_SYSTEM = "/usr /lib /proc /sys /System /Library/Fonts /var/db/timezone /var/cache/fontconfig"
_ETC = "localtime timezone mime.types ssl pki fonts os-release hosts resolv.conf matplotlibrc"
_CACHES = ".cache/matplotlib .cache/fontconfig .config/matplotlib .matplotlib"


def is_housekeeping(kind: str, target: object, home: str) -> bool:
    if isinstance(target, str) and os.path.isabs(target) and kind != "process":
        caches = ["/dev/shm", *(os.path.join(home, name) for name in _CACHES.split())]
        if any(inside(target, folder) for folder in caches):
            return True
        if kind == "read" and not target.endswith("/environ"):
            data = [*_SYSTEM.split(), *(f"/etc/{name}" for name in _ETC.split()), *_libraries()]
            if target.endswith(".py") or any(inside(target, folder) for folder in data):
                return not inside(target, "/usr/src")  # where containers keep the user's project
    return _is_starting_up()


def _is_starting_up() -> bool:
    """Whether an import, or tempfile's search for its folder, acts with no user code inside."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        filename = frame.f_code.co_filename
        if "importlib._bootstrap" in filename or frame.f_code.co_name == "_get_default_tempdir":
            return True
        if not (is_ours(filename) or filename.startswith(("<frozen", *_libraries()))):
            return False
        frame = frame.f_back
    return False


@functools.cache
def _libraries() -> tuple[str, ...]:
    installed = (entry for entry in sys.path if entry.endswith(("site-packages", "dist-packages")))
    folders = [os.path.dirname(os.__file__), *installed]
    return (*folders, *map(os.path.realpath, folders))
