"""`register` and `extensions=`: from what the user gives to a flat list of specs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._core import extensions as registry
from .._core.errors import expect
from .._core.extensions import Spec
from .._system import audit
from .skills import specs_of as skill_specs


def register(spec: Any) -> Callable[[], None]:
    """Add an extension for the whole process. Returns the function that removes it."""
    found = specs_of(spec)
    audit.report("control", "register")
    return registry.add(found)


def specs_for(extensions: Any, skills: Any) -> list[Spec]:
    """From a call's `extensions=` and `skills=`."""
    found = [] if extensions is None else specs_of(extensions)
    if skills is not None:
        with registry.using([*registry.active(Spec), *found]):  # so that a name can be of these
            found += skill_specs(skills)
    return found


def specs_of(given: Any) -> list[Spec]:
    if isinstance(given, list | tuple):
        return [spec for item in given for spec in specs_of(item)]
    expect(
        "An extension", given, isinstance(given, Spec), "a spec such as a Hook, or a list of them"
    )
    return [given]
