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
_METADATA = (".dist-info/METADATA", "-info/entry_points.txt", ".egg-info/PKG-INFO")
_PROBES = ("_get_default_tempdir", "_count_physical_cores")  # tempfile's and joblib's
_CACHES = ".cache/matplotlib .cache/fontconfig .config/matplotlib .matplotlib"


def is_housekeeping(kind: str, target: object, home: str) -> bool:
    """Tell whether an action is one that libraries take for themselves, such as a cache's."""
    if isinstance(target, str) and os.path.isabs(target) and kind != "process":
        caches = ["/dev/shm", *(os.path.join(home, name) for name in _CACHES.split())]
        if any(inside(target, folder) for folder in caches):
            return True
        if kind in ("read", "list", "glob") and not target.endswith("/environ"):
            data = [*_SYSTEM.split(), *(f"/etc/{name}" for name in _ETC.split()), *_libraries()]
            if target.endswith(_METADATA) or any(inside(target, folder) for folder in data):
                return not inside(target, "/usr/src")  # where containers keep the user's project
            if target.endswith(".py") and _is_done_by(("updatecache",)):
                return True  # linecache, for a warning, a traceback or inspect
    return _is_done_by(_PROBES)


def _is_done_by(functions: tuple[str, ...]) -> bool:
    """Tell whether an import or one of these library functions acts, with no user code inside."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        filename = frame.f_code.co_filename
        if "importlib._bootstrap" in filename or frame.f_code.co_name in functions:
            return True
        if not (is_ours(filename) or filename.startswith(("<frozen", *_libraries()))):
            return False
        frame = frame.f_back
    return False


@functools.cache
def _libraries() -> tuple[str, ...]:
    folders = [os.path.dirname(os.__file__), *filter(_holds_packages, sys.path)]
    return (*folders, *map(os.path.realpath, folders))


def _holds_packages(entry: str) -> bool:
    """Tell whether a folder holds installed packages, and not the user's own code."""
    if entry.endswith(("site-packages", "dist-packages")):
        return True
    if not os.path.isabs(entry) or entry == sys.path[0] or inside(os.getcwd(), entry):
        return False
    try:
        return any(name.endswith(".dist-info") for name in os.listdir(entry))
    except OSError:
        return False
