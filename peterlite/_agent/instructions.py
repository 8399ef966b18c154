"""What the project's and the user's folders hold for a prompt: AGENTS.md, and skills."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from .._analysis.paths import inside
from .._core.errors import warn
from .._system import misnamed
from . import discovery
from .skills import UNTRUSTED, Skill, skills_in

MAX_INSTRUCTIONS = 32_000  # characters of one file
_SHARED_SECONDS = 5
_NAMES = ("AGENTS.md", "CLAUDE.md")


class Found(NamedTuple):
    """The instructions and skills that were found in the project's and the user's folders.

    A cassette matches only on `instruction_marks` and `project_skills`.
    """

    instructions: str
    instruction_marks: dict[str, str]  # a digest of each of the project's files
    skills: dict[str, Skill]
    project_skills: dict[str, Skill]
    doubted: frozenset[str]  # the skills of a project that is not trusted


_latest: dict[object, tuple[float, Found]] = {}


def find(root: Path, named: Sequence[str], *, afresh: bool) -> Found:
    """Read the instruction files and skills. `named` are the folders of the `skills` setting.

    Without `afresh`, a recent result is reused, since a fan-out asks thousands of times.
    """
    projects, users = discovery.folders("skills", root)
    key = (os.getcwd(), users, named)
    if not afresh and (known := _latest.get(key)) and time.monotonic() < known[0]:
        return known[1]
    misnamed.check_places(root)
    own = discovery.cached(os.path.join(os.path.dirname(users[0]), "AGENTS.md"), _text)
    texts, theirs = dict(_project_texts(root)), skills_in(projects)
    trusted = bool(texts or theirs) and discovery.is_trusted(root)
    if not trusted:  # a link must not bring a private file to the model
        theirs = {n: s for n, s in theirs.items() if _is_within(root, f"{s.folder}/SKILL.md")}
        texts = {name: text for name, text in texts.items() if _is_within(root, root / name)}
    mine, chosen = skills_in(users), skills_in(named)
    skills = (mine | theirs if trusted else theirs | mine) | chosen
    in_project = (f for f in named if inside(os.path.realpath(f), str(root)))
    found = Found(
        _section(own, texts, trusted),
        {name: discovery.digest(text) for name, text in texts.items()},
        skills,
        theirs | skills_in(in_project),
        frozenset(() if trusted else (n for n in theirs if skills.get(n) is theirs[n])),
    )
    _latest.clear()
    _latest[key] = time.monotonic() + _SHARED_SECONDS, found
    return found


def _project_texts(root: Path) -> Iterator[tuple[str, str]]:
    """Yield the instruction files from the root down, so that the nearest comes last."""
    here, top = os.getcwd(), str(root)
    below = here[len(top) :].split(os.sep) if inside(here, top) else []
    steps = [step for step in below if step]
    for depth in range(len(steps) + 1):
        misnamed.check_folder(os.path.join(top, *steps[:depth]), _NAMES)
        for name in _NAMES:
            if text := discovery.cached(os.path.join(top, *steps[:depth], name), _text):
                yield "/".join([*steps[:depth], name]), text
                break


def _text(path: Path) -> str:
    text = discovery.text_of(path).strip()
    if len(text) <= MAX_INSTRUCTIONS:
        return text
    warn(f"Only the first {MAX_INSTRUCTIONS:,} characters of {path} go to the model.")
    return f"{text[:MAX_INSTRUCTIONS]}\n[The file goes on.]"


def _is_within(root: Path, path: Path | str) -> bool:
    real = os.path.realpath(path)
    return inside(real, str(root)) and real.lower().endswith(".md")


def _section(own: str | None, texts: dict[str, str], trusted: bool) -> str:
    parts = [_wrapped("user_instructions", own)] if own else []
    parts += [UNTRUSTED] if texts and not trusted else []
    tag = "project_instructions" if trusted else "project_information"
    parts += [_wrapped(tag, text, f' file="{name}"') for name, text in texts.items()]
    return "\n".join(parts)


def _wrapped(tag: str, text: str, more: str = "") -> str:
    return f"<{tag}{more}>\n{text.replace(f'</{tag}', f'< /{tag}')}\n</{tag}>"
