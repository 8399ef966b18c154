"""`register` and `extensions=`: from what the user gives to a flat list of specs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._core import extensions
from .._core.errors import UsageError, expect
from .._core.extensions import Spec
from .._system import audit
from .._tools import gated
from . import skills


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
    site: Any = gated.current()
    if (
        site
        and site.schema_filter
        and site.guard
        and any(s not in extensions.active(Spec) for s in found)
    ):
        # Nearly every kind of spec can carry a text to the model.
        raise site.guard.refuse("Refused: with context='schema', code cannot add extensions.")
    return found


def specs_of(given: Any) -> list[Spec]:
    """Flatten an extension, a name or a list of them."""
    if isinstance(given, list | tuple):
        return list(dict.fromkeys(spec for item in given for spec in specs_of(item)))
    if isinstance(given, str):
        from .named import load

        with extensions.using(()):  # naming it twice must not make its hooks hear twice
            registered = extensions.active(Spec)
        return [spec for spec in load(given) if spec not in registered]
    if callable(given) and not isinstance(given, Spec):
        raise UsageError(
            "A bare function is not an extension. Say what it is: tool(f), Hook(event, f), "
            "Policy(f) and so on. If it makes specs, call it."
        )
    wanted = "a spec such as a Hook, an extension's name, or a list of them"
    expect("An extension", given, isinstance(given, Spec), wanted)
    return [given]
