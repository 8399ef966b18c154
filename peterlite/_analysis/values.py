"""What the classifier knows of an object, in place of the object."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any, NamedTuple

UNKNOWN: Any = object()
NOBODY: frozenset[str] = frozenset()
LONGEST_TEXT = 10_000  # of a string that is worked out from others
CALLABLE = ("ref", "function", "method")
UNCHANGING = ("scalar", "path", "type", "peter", *CALLABLE)


class Thing:
    """One object, or all those that one place in the code makes.

    `kind` is a family from types.txt, or one of: `ref` (a module or library function, by dotted
    `name`), `function` (the user's), `method`, `object` (of the user's class), `foreign`.
    """

    const: Any = UNKNOWN  # its value, for a scalar or a path
    live: Any = UNKNOWN  # the real object, if it exists already
    secret = ""  # the name of the secret that it was made from
    items: dict[Any, Value] | None = None  # its parts by key, for as long as that is certain
    expand: Callable[[], None] | None = None  # fills `held` from the live object
    definition: Any = None  # the node, scope and defaults of a function that the code defines
    receiver: Thing | None = None  # of a method
    alike: list[Any] | None = None  # the live objects, if it stands for many of one class

    def __init__(
        self,
        kind: str,
        name: str = "",
        owners: frozenset[str] = NOBODY,
        sources: frozenset[str] = NOBODY,
    ) -> None:
        self.kind = kind
        self.name = name
        self.owners = owners  # the existing names that change if it does
        self.sources = sources  # those whose buffers it shares until pandas copies them
        self.held: dict[Thing, None] = {}

    def fill(self) -> None:
        """Read the live object's contents, if that has not been done."""
        if self.expand:
            expand, self.expand = self.expand, None
            expand()

    def inner(self) -> Value:
        """Return the things that this one holds directly."""
        self.fill()
        return tuple(self.held)

    def parts(self) -> dict[Any, Value] | None:
        """Return its parts by key, or None if their keys are not certain."""
        self.fill()
        return self.items


Value = tuple[Thing, ...]  # all that an expression may stand for
SCALAR: Value = (Thing("scalar"),)


def join(values: Iterable[Iterable[Thing]]) -> Value:
    """Return the union of values, in order."""
    return tuple(dict.fromkeys(chain.from_iterable(values)))


def texts(value: Value) -> list[str] | None:
    """Return the strings that a value may be, or None if it may be anything else."""
    found = [thing.const for thing in value if type(thing.const) is str]
    return found if found and len(found) == len(value) else None


def is_surely(value: Value, *constants: object) -> bool:
    """Tell whether a value can only be one of these constants."""
    return all(any(thing.const is one for one in constants) for thing in value)


class Call(NamedTuple):
    """The arguments of one call. A method's receiver comes first."""

    args: tuple[Value, ...]
    keywords: dict[str, Value]
    spread: Value = ()  # what * and ** may put in any place
    opaque: bool = False  # it has ** of keywords that cannot be read
    name: str = ""

    @property
    def first(self) -> Value:
        """The first argument, whether positional or a keyword."""
        return self.at(0, *self.keywords)

    def at(self, position: int, *names: str) -> Value:
        """Return the argument at a position, or under one of these keywords."""
        if position < len(self.args):
            return self.args[position]
        return join(self.keywords.get(name, ()) for name in names) or self.spread

    def given(self, start: int = 0) -> Value:
        """Return every argument from that position on, keywords included."""
        return join((*self.args[start:], *self.keywords.values(), self.spread))


class Scope:
    """The variables of one scope. The outermost falls back on a live `namespace`."""

    def __init__(self, parent: Scope | None, namespace: Any = None) -> None:
        self.parent, self.namespace = parent, namespace
        self.variables: dict[str, Value] = {}
        # Every value that each variable has had, for code that runs later than it is written.
        self.ever: dict[str, dict[Thing, None]] = {}
        self.elsewhere: dict[str, Scope] = {}  # by global, nonlocal and :=
        self.owner = ""  # for a live closure's variables, the name that leads to them
        self.entered = 0
        self.returned: Value = ()
        self.yielded: Value | None = None

    def outermost(self) -> Scope:
        """Return the global scope that encloses this one."""
        return self.parent.outermost() if self.parent else self


class Frame:
    """A call of the user's function that is being followed."""

    def __init__(self, arguments: dict[str, Value], scope: Scope) -> None:
        self.arguments, self.scope = arguments, scope
        self.recurs = False


class TooMuchError(Exception):
    """The code is too long or too tangled to follow."""
