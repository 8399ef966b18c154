"""How much is at stake in one tool call."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

CATEGORIES = (
    *("read", "object_write", "file_write", "file_delete", "network", "process", "install"),
    *("dynamic", "session", "secret", "interactive", "critical", "control", "unlisted"),
)
# What stops even the modes that otherwise let everything run.
Alarm = Literal["delete_outside", "leave_project", "move_home", "send_secret", "computed_command"]


class Effect(NamedTuple):
    """One thing that a call would do. Rules match on the fields after `text`."""

    level: int
    category: str
    text: str  # completes "It ...", such as "writes out.csv"
    function: str = ""  # "shutil.rmtree"; ".to_csv" if the receiver's type is unknown
    name: str = ""  # the workspace name that is created, rebound, changed or deleted
    path: str = ""  # absolute and resolved, where it is known
    command: str = ""  # one simple shell command, its words joined by spaces
    sql: str = ""  # one statement's verb, in lower case
    emptied: str = ""  # a table outside the code's own memory that loses all its rows; "*" if any
    variable: str = ""  # the environment variable that is set; "*" if it could be any
    secret: str = ""  # the name of a secret that is read; "*" if it could be any
    alarm: Alarm | None = None
    native: bool = False  # it may write files where no audit event shows
    in_place: bool = False  # it changes the object that `name` holds, and not only the name
    is_computed: bool = False  # it writes or deletes at a path that only running the code gives
    listed: str = ""  # a pattern for the files whose names it shows, or a folder and a separator
    tool: str = ""  # the session's tool whose function it calls


@dataclass(frozen=True)
class Risk:
    """`level` runs from 0 (reads only) to 4 (critical); `findings` say why, in plain words."""

    level: int
    categories: frozenset[str] = frozenset()
    findings: tuple[str, ...] = ()
    _effects: tuple[Effect, ...] = field(default=(), repr=False, compare=False, kw_only=True)


def summed(effects: Iterable[Effect]) -> Risk:
    """Return the risk of these effects together, with the gravest findings first."""
    found = tuple(dict.fromkeys(effects))
    gravest = sorted((effect for effect in found if effect.level), key=lambda e: -e.level)
    return Risk(
        gravest[0].level if gravest else 0,
        frozenset(effect.category for effect in found) or frozenset({"read"}),
        tuple(dict.fromkeys(effect.text for effect in gravest)),
        _effects=found,
    )


def effects_of(risk: Risk) -> tuple[Effect, ...]:
    """List a risk's effects. For one that a user made by hand, make one for each category."""
    text = " and ".join(risk.findings)
    return risk._effects or tuple(
        Effect(risk.level, category, text) for category in sorted(risk.categories) or ["unlisted"]
    )


def reads_only(risk: Risk | None) -> bool:
    """Tell whether the code is predicted only to read."""
    return risk is not None and risk.level <= 1 and "unlisted" not in risk.categories
