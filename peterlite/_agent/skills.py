"""Skills, which a model opens when it needs them, and agents defined in Markdown."""

from __future__ import annotations

import operator
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from .._core import extensions
from .._core.errors import ConfigError, UsageError, expect, unknown
from .._core.extensions import Spec
from .._system import places, settings
from . import discovery
from .specs import PromptSection

_NAME = r"\w[\w.-]{0,63}"
# Other agents' names for tools. Their search tools only read, so they do not bring Python.
_TOOLS = {
    **dict.fromkeys(("python", "bash", "notebookedit"), "python"),
    **dict.fromkeys(("read", "grep", "glob", "ls"), "read"),
    "write": "write",
    "edit": "edit",
    "multiedit": "edit",
    "ask": "ask",
    "askuserquestion": "ask",
}


class Skill(Spec):
    """The model is told `name` and `description`, and reads `text` when a task calls for it."""

    folder: Path | None = None  # of one that was read from a SKILL.md
    _is_listed = True  # otherwise it is used only when it is asked for

    def __init__(self, name: str, description: str, text: str) -> None:
        for what, given in {"name": name, "description": description, "text": text}.items():
            expect(f"A skill's {what}", given, isinstance(given, str), "a string")
        if not re.fullmatch(_NAME, name):
            raise UsageError(f"{name!r} cannot name a skill: use up to 64 letters, digits and -.")
        if not description.strip():
            raise UsageError(f"The skill {name} needs a description, which says when to use it.")
        self.name, self.description, self.text = name, description, text

    def __eq__(self, other: object) -> bool:
        parts = operator.attrgetter("name", "description", "text", "folder")
        return isinstance(other, Skill) and parts(self) == parts(other)

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"<Skill {self.name}>"


def read_skill(path: Path) -> Skill:
    """From a SKILL.md. One whose `name` is missing or is a title gets its folder's."""
    from . import frontmatter

    fields, text = frontmatter.read(path)
    name, description = fields.get("name"), fields.get("description")
    if not (isinstance(name, str) and re.fullmatch(_NAME, name)):
        name = re.sub(r"[^\w.-]+", "-", path.absolute().parent.name)
    try:
        skill = Skill(name, description or "", text)
    except UsageError as error:
        raise ConfigError(f"{path}: {error}") from None
    skill.folder = Path(os.path.realpath(path.parent))
    skill._is_listed = str(fields.get("disable-model-invocation")).lower() != "true"
    return skill


def skills_in(folders: Iterable[str]) -> dict[str, Skill]:
    """Each folder holds folders with a SKILL.md. Of two skills of one name, the first is kept."""
    found: dict[str, Skill] = {}
    for folder in folders:
        for name in discovery.listed(folder):
            if skill := discovery.cached(os.path.join(folder, name, "SKILL.md"), read_skill):
                found.setdefault(skill.name, skill)
    return found


def available() -> dict[str, Skill]:
    """Every skill that a name can stand for here."""
    from .instructions import find

    found = find(places.project_root(), settings.current()["skills"], afresh=True).skills
    return found | {skill.name: skill for skill in extensions.active(Skill)}


def specs_of(given: Any) -> Sequence[Spec]:
    """From `skills=`. A skill that is asked for by name is opened from the start."""
    if isinstance(given, list | tuple):
        return [spec for item in given for spec in specs_of(item)]
    if isinstance(given, Skill):
        return [given]
    is_place = isinstance(given, str | os.PathLike)
    expect("A skill", given, is_place, "a Skill, a name or a folder, or a list of them")
    known = available() if isinstance(given, str) and re.fullmatch(_NAME, given) else {}
    if skill := known.get(given):
        return [skill, PromptSection(f"skill:{skill.name}", f"Skill {skill.name}\n{skill.text}")]
    path = Path(given).expanduser()
    file = path if path.name == "SKILL.md" else path / "SKILL.md"
    if os.path.lexists(file):
        return [read_skill(file)]
    if found := skills_in([str(path)]):
        return list(found.values())
    if re.fullmatch(_NAME, str(given)) and not path.is_dir():
        raise UsageError(unknown("skill", str(given), known))
    raise UsageError(f"{path} holds no SKILL.md, and neither does any folder in it.")


def agent_definition(name: str | os.PathLike[str]) -> dict[str, Any]:
    """The keyword arguments of an `Agent`, from `agents/NAME.md` or a Markdown file's path."""
    from . import frontmatter

    if isinstance(name, str) and not name.endswith(".md"):
        known = discovery.named_files("agents", ".md")
        if name not in known:
            discovery.require_trust("agents", ".md", name)
            raise UsageError(unknown("agent", name, known))
        name = known[name]
    fields, text = frontmatter.read(Path(name).expanduser())
    given = {key: frontmatter.words(value) for key, value in fields.items()}
    found: dict[str, Any] = {"system": text}
    found |= {key: given[key] for key in ("skills", "export") if given.get(key)}
    for key in ("model", "backend"):
        if given.get(key) and given[key] != ["inherit"]:
            found[key] = given[key][0]
    # A limited tool, such as Bash(git:*), must not become all of Python.
    allowed = {_TOOLS.get(word.lower()) for word in given.get("tools", ())}
    denied = {_TOOLS.get(w.lower().partition("(")[0]) for w in given.get("disallowedTools", ())}
    if "tools" in given and fields["tools"] not in ("", "*", ["*"]):
        found["tools"] = ["none", *sorted(filter(None, allowed - denied))]
    elif any(denied):
        found["tools"] = [f"-{tool}" for tool in sorted(filter(None, denied))]
    return found
