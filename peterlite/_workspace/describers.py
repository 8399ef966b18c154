"""Descriptions that users and extensions give of their own types."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from typing import Any

from .._core.errors import expect
from .._core.extensions import Spec, active, plain_function


class Describer(Spec):
    """`function(obj)` describes an instance of `type` to the model, or passes with None."""

    def __init__(self, type: type, function: Callable[[Any], str | None]) -> None:
        expect("A Describer's type", type, isinstance(type, builtins.type), "a class")
        self.type, self.function = type, plain_function(function)


def custom_description(obj: object) -> str | None:
    """From the describer of the nearest class, and among equals the newest."""
    bases = type(obj).__mro__
    fitting = [one for one in reversed(active(Describer)) if issubclass(type(obj), one.type)]
    # An abstract class need not be among the bases. It comes just before `object`.
    fitting.sort(key=lambda one: bases.index(one.type) if one.type in bases else len(bases) - 1.5)
    return next((text for one in fitting if (text := one.function(obj)) is not None), None)
