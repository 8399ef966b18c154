"""Extensions by name: a file of the project or the user, or a package's entry point."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from .._core.errors import ConfigError, unknown
from .._core.extensions import Spec
from .._core.locks import process_lock
from .._system import files
from .._workspace.capture import as_host
from . import discovery

GROUP = "peterlite"
_loaded: dict[object, list[Spec]] = {}
_loading = process_lock()


def load(name: str) -> list[Spec]:
    """Load an extension by name. Its code runs once, or again after its file has changed."""
    paths = discovery.named_files("extensions", ".py")
    with _loading:
        if path := paths.get(name):
            return _once((path, files.stamp(path)), str(path), lambda: _from_file(name, path))
        if name in _loaded:
            return _loaded[name]
        from importlib.metadata import entry_points

        points = {point.name: point for point in entry_points(group=GROUP)}
        if name not in points:
            discovery.require_trust("extensions", ".py", name)
            raise ConfigError(unknown("extension", name, sorted({*paths, *points})))
        return _once(name, f"{name} ({points[name].value})", points[name].load)


def _once(key: object, origin: str, get: Callable[[], Any]) -> list[Spec]:
    if key not in _loaded:
        try:
            with as_host():
                found = get()
                if isinstance(found, ModuleType):
                    found = getattr(found, "extension", None)
                if callable(found) and not isinstance(found, Spec):
                    found = found()
        except Exception as error:
            raise ConfigError(
                f"The extension {origin} failed to load: {type(error).__name__}: {error}"
            ) from error
        specs = list(found) if isinstance(found, list | tuple) else [found]
        if not all(isinstance(spec, Spec) for spec in specs):
            raise ConfigError(
                f"The extension {origin} must define `extension`: a spec, a list of specs, "
                "or a function that returns them."
            )
        _loaded[key] = specs
    return _loaded[key]


def _from_file(name: str, path: Path) -> ModuleType:
    """Run a file's source. An import could run bytecode beside it, which trust does not cover."""
    module = ModuleType(f"_peterlite_extension_{name}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses and type hints look it up
    exec(compile(files.read_regular(path), str(path), "exec", dont_inherit=True), vars(module))
    return module
