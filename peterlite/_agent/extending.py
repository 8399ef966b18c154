"""Turn what `register` and `extensions=` are given, names included, into a list of extensions."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from .._core import extensions
from .._core.concurrency import process_lock
from .._core.errors import ConfigError, UsageError, expect, unknown
from .._core.extensions import Spec
from .._system import audit, files
from .._tools import gated
from .._workspace.output import as_host
from . import discovery, skills


def register(spec: Any) -> Callable[[], None]:
    """Add a spec, a list of them or a named extension, for the whole process.

    Returns the function that removes it.
    """
    audit.report("control", "register")
    return extensions.add(specs_of(spec))


def specs_for(given: Any, given_skills: Any) -> list[Spec]:
    """List the extensions that a call's `extensions=` and `skills=` name."""
    found = [] if given is None else specs_of(given)
    if given_skills is not None:
        with extensions.using([*extensions.active(Spec), *found]):  # a name can be one of theirs
            found += skills.specs_of(given_skills)
    tool_context: Any = gated.current()
    if (
        tool_context
        and tool_context.schema_filter
        and tool_context.guard
        and any(s not in extensions.active(Spec) for s in found)
    ):
        # Nearly every kind of spec can carry a text to the model.
        raise tool_context.guard.refuse(
            "Refused: with context='schema', code cannot add extensions."
        )
    return found


def specs_of(given: Any) -> list[Spec]:
    """Flatten an extension, a name or a list of them."""
    if isinstance(given, list | tuple):
        return list(dict.fromkeys(spec for item in given for spec in specs_of(item)))
    if isinstance(given, str):
        with extensions.using(()):  # naming it twice must not make its hooks hear twice
            registered = extensions.active(Spec)
        return [spec for spec in _load_named(given) if spec not in registered]
    if callable(given) and not isinstance(given, Spec):
        raise UsageError(
            "A bare function is not an extension. Say what it is: tool(f), Hook(event, f), "
            "Policy(f) and so on. If it makes specs, call it."
        )
    wanted = "a spec such as a Hook, an extension's name, or a list of them"
    expect("An extension", given, isinstance(given, Spec), wanted)
    return [given]


GROUP = "peterlite"
_loaded: dict[object, list[Spec]] = {}
_loading = process_lock()


def _load_named(name: str) -> list[Spec]:
    """Load an extension by name. Its code runs once, or again after its file has changed."""
    paths = discovery.named_files("extensions", ".py")
    with _loading:
        if path := paths.get(name):
            source = files.read_config(path)
            return _once((path, source), str(path), lambda: _from_file(name, path, source))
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


def _from_file(name: str, path: Path, source: bytes) -> ModuleType:
    """Run a file's source. An import could run bytecode beside it, which trust does not cover."""
    module = ModuleType(f"_peterlite_extension_{name}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses and type hints look it up
    exec(compile(source, str(path), "exec", dont_inherit=True), vars(module))
    return module
