"""Rules and coaching: read-only text that is checked when it is made, as JSON and as TOML."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, TypeVar

from ..._agent.skills import Skill
from ..._analysis import values
from ..._analysis.paths import named_effect
from ..._core.errors import UsageError, choose, expect
from ..._permissions.policy import current_path_context
from ..._permissions.rules import Pattern, parse
from ..._system import tomlfile

_LOW = ("read", "object_write", "file_write", "network", "session", "unlisted")


def require_low_risk(text: str) -> None:
    """Raise UsageError if a `require` pattern can match an action of risk level 3 or more.

    Such a rule urges the model to act, so it may name only what is safe.
    """
    pattern = parse(text)
    for value in pattern.values:
        if risky := _risky(pattern, value):
            raise UsageError(
                f"A require rule may name only what is below risk level 3, and {text} can mean "
                f"{risky}. Name a safer action, or name it in full, as in fn:json.dump."
            )


def _risky(pattern: Pattern, value: str) -> str | None:
    if pattern.kind == "fn":
        return _risky_function(value)
    if pattern.kind == "category":
        is_low = value in _LOW
    elif pattern.kind == "path":
        effect = named_effect(
            "read" if pattern.tool == "read" else "write", value, current_path_context()
        )
        is_low = effect.level < 3
    elif pattern.kind == "sh":
        from ..._analysis.classify import classify_shell

        is_low = classify_shell(value.rstrip("* "), current_path_context()).level < 3
    elif pattern.kind == "sql":
        is_low = value.lower() in ("select", "with", "explain", "insert", "create")
    else:
        is_low = pattern.kind != "secret" and int(value) < 3
    return None if is_low else "something at that level or above"


def _risky_function(value: str) -> str | None:
    listed = {**values.table("methods"), **values.table("functions"), value: values.find(value)}
    for name, entry in listed.items():
        if entry and fnmatchcase(f".{name}", f"*.{value}"):
            # What deletes or starts a process gets its level from its arguments.
            is_open = "delete" in entry.traits or entry.traits.get("special") == "shell"
            if entry.level >= 3 or is_open:
                return name
    return None


T = TypeVar("T")
MAX_NEVER, MAX_REQUIRE, MAX_ROUNDS = 8, 4, 2
MAX_NOTE, MAX_TEXT, MAX_DESCRIPTION = 8000, 2000, 1024  # characters
MAX_SKILL_BYTES = 64 * 1024

_NAME = re.compile(r"[a-z0-9][a-z0-9-]{0,63}")
_ID = re.compile(r"\w[\w.-]{0,63}")
# Letters and marks that draw nothing. Joiners are left alone between the letters that need them.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u2800\u3164\uffa0\ufe00-\ufe0d\U000e0100-\U000e01ef]|[\ufe0e\ufe0f]{2}"
)
_JOINER = re.compile("(?<=[^\0-\u05ff\u200c\u200d])[\u200c\u200d](?=[^\0-\u05ff\u200c\u200d])")
_TAG = re.compile(
    r"<\s*/?\s*(?:system|user|assistant|human|developer|instructions?|coaching|skills?|task|run"
    r"|(?:system|tool|function|attached|other|available|project)[_-]\w+)(?:\s[^<>]*)?>"
    r"|<\|\w+\|>|\[/?INST\]|<</?SYS>>",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Never:
    """Refuses whatever `rule` matches, in every mode. The model is told `why`."""

    rule: str
    why: str = ""

    def __post_init__(self) -> None:
        parse(_text(self, "rule", MAX_TEXT))
        _text(self, "why", MAX_TEXT)


@dataclass(frozen=True, kw_only=True)
class Require:
    """Something that must happen before the model stops. If it has not, `text` is sent."""

    id: str
    any: Sequence[str] = ()
    contains: Sequence[str] = ()
    made: str | None = None
    text: str = ""

    def __post_init__(self) -> None:
        if not _ID.fullmatch(_text(self, "id", MAX_TEXT)):
            raise UsageError(f"{self.id!r} cannot be an id: use up to 64 letters, digits and -.")
        _text(self, "text", MAX_TEXT)
        for name in ("any", "contains"):
            texts = [
                checked_text(name, text, MAX_TEXT) for text in _listed(name, getattr(self, name))
            ]
            if not all(map(str.strip, texts)):
                raise UsageError(f"The rule {self.id} has an empty {name}. Leave it out.")
            object.__setattr__(self, name, tuple(texts))
        if self.made not in (None, "plot"):
            if not re.fullmatch(r"file:\s*\S.*", _text(self, "made", MAX_TEXT)):
                raise UsageError(f"made is 'plot' or like 'file:results/**', not {self.made!r}.")
            require_low_risk(f"write({self._glob})")
        if not (self.any or self.contains or self.made):
            raise UsageError(f"The rule {self.id} requires nothing. Give it any, contains or made.")
        for pattern in self.any:
            require_low_risk(pattern)

    @property
    def _glob(self) -> str:
        return (self.made or "").partition(":")[2].strip()


@dataclass(frozen=True, kw_only=True)
class Rules:
    """What the model must never do, and what it must do before it stops."""

    never: Sequence[Never] = ()
    require: Sequence[Require] = ()

    def __post_init__(self) -> None:
        for name, kind, most in (("never", Never, MAX_NEVER), ("require", Require, MAX_REQUIRE)):
            rules = tuple(build(kind, rule) for rule in _listed(name, getattr(self, name)))
            if len(rules) > most:
                raise UsageError(f"There are {len(rules)} {name} rules; the most is {most}.")
            object.__setattr__(self, name, rules)
        _require_distinct("require rules have the id", [rule.id for rule in self.require])

    def __bool__(self) -> bool:
        return bool(self.never or self.require)


@dataclass(frozen=True)
class Review:
    """A text that is sent when the model is about to stop, `rounds` times."""

    text: str
    rounds: int = 1

    def __post_init__(self) -> None:
        is_count = type(self.rounds) is int and 0 <= self.rounds <= MAX_ROUNDS
        expect("A review's rounds", self.rounds, is_count, "0, 1 or 2")
        if not _text(self, "text", MAX_TEXT).strip() and self.rounds:
            raise UsageError("A review needs a text, which says what to look at again.")


@dataclass(frozen=True, kw_only=True)
class Coaching:
    """What a harness tells the model. Printing it shows all of it."""

    note: str = ""
    skills: Sequence[Skill] = ()
    review: Review | None = None
    rules: Rules = dataclasses.field(default_factory=Rules)

    def __post_init__(self) -> None:
        _text(self, "note", MAX_NOTE)
        skills = tuple(map(_skill, _listed("skills", self.skills)))
        _require_distinct("skills are named", [skill.name for skill in skills])
        size = sum(len(f"{s.name}{s.description}{s.text}".encode()) for s in skills)
        if size > MAX_SKILL_BYTES:
            raise UsageError(f"The skills hold {size:,} bytes; the most is {MAX_SKILL_BYTES:,}.")
        object.__setattr__(self, "skills", skills)
        object.__setattr__(self, "review", build(Review, self.review) if self.review else None)
        object.__setattr__(self, "rules", build(Rules, self.rules))

    def __bool__(self) -> bool:
        return bool(self.note or self.skills or self.review or self.rules)

    def __str__(self) -> str:
        return tomlfile.document(as_data(self)).strip() or "(no coaching)"


class _ReadOnlySkill(Skill):
    """A Skill whose attributes cannot be changed."""

    def __setattr__(self, name: str, value: object) -> None:
        if name in vars(self):
            raise AttributeError("A harness is read-only. Make a new Skill, and tailor() again.")
        super().__setattr__(name, value)


def build(kind: type[T], given: Any) -> T:
    """Return `given` as a `kind`, building it from a dict. A field that is None is left out."""
    if isinstance(given, kind):
        return given
    what = kind.__name__
    fields = {field.name: field for field in dataclasses.fields(kind)}  # type: ignore[arg-type]
    given = {} if given in (None, [], ()) else given
    expect(what, given, isinstance(given, Mapping), f"a {what}, or a dict of {', '.join(fields)}")
    values = {choose(f"part of {what}", name, fields): value for name, value in given.items()}
    for name, field in fields.items():
        is_needed = (
            field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING
        )
        if is_needed and values.get(name) is None:
            raise UsageError(f"A {what} needs its {name!r}.")
    return kind(**{name: value for name, value in values.items() if value is not None})


def as_data(part: Any) -> Any:
    """Return a part as JSON data, without its empty fields. `build` does the reverse."""
    if isinstance(part, Skill):
        return {"name": part.name, "description": part.description, "text": part.text}
    if isinstance(part, tuple):
        return [as_data(item) for item in part]
    if not dataclasses.is_dataclass(part):
        return part
    return {k: as_data(v) for k, v in vars(part).items() if v or isinstance(part, Review)}


def digest(value: Any, length: int = 12) -> str:
    """Return a short hash of a part or of JSON data. Cassettes and blocks store it."""
    text = json.dumps(as_data(value), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def checked_text(what: str, given: Any, most: int) -> str:
    """Return `given` with Unix line endings, or raise UsageError if it is unfit for a prompt.

    It must be at most `most` characters, and hold nothing invisible and no imitation of a prompt's
    tag, so that a person sees all that the model reads, and whose words they are.
    """
    expect(what, given, isinstance(given, str), "a string")
    text: str = given.replace("\r\n", "\n")
    if len(text) > most:
        raise UsageError(f"The {what} has {len(text):,} characters; the most is {most:,}.")
    odd = (c for c in _JOINER.sub("", text) if not c.isprintable() and c not in "\n\t")
    hidden = [c for c in odd if unicodedata.category(c) != "Zs"] + _BLANK.findall(text)
    if hidden:
        code = f"U+{ord(hidden[0][0]):04X}"
        raise UsageError(f"The {what} holds the invisible character {code}. Take it out.")
    if tag := _TAG.search(unicodedata.normalize("NFKC", text)):
        raise UsageError(f"The {what} holds {tag[0]!r}, which imitates a prompt's tag. Reword it.")
    return text


def _text(part: object, name: str, most: int) -> str:
    text = checked_text(name, getattr(part, name), most)
    object.__setattr__(part, name, text)
    return text


def _skill(given: Any) -> Skill:
    keys = ("name", "description", "text")
    fields = as_data(given) if isinstance(given, Skill) else given
    expect("A skill", given, isinstance(fields, Mapping), f"a Skill or a dict of {', '.join(keys)}")
    for key in fields:
        choose("part of a skill", key, keys)
    name = checked_text("skill's name", fields.get("name"), MAX_TEXT)
    if not _NAME.fullmatch(name):
        raise UsageError(f"{name!r} cannot name a skill: use up to 64 of a to z, digits and -.")
    description = checked_text(f"description of {name}", fields.get("description"), MAX_DESCRIPTION)
    text = checked_text(f"text of {name}", fields.get("text"), MAX_SKILL_BYTES)
    if not text.strip():
        raise UsageError(f"The skill {name} needs a text.")
    return _ReadOnlySkill(name, description, text)


def _listed(what: str, given: Any) -> Sequence[Any]:
    if isinstance(given, str | Mapping | Never | Require | Skill):
        return [given]
    expect(what, given, isinstance(given, list | tuple | None), "a list")
    return given or ()


def _require_distinct(what: str, names: list[str]) -> None:
    if twice := [name for name in names if names.count(name) > 1]:
        raise UsageError(f"Two {what} {twice[0]}. Rename one.")
