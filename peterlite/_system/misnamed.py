"""Point out files, keys and variables with nearly right names, which would be ignored."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from .._core.errors import warn
from . import files, places

_OWN = ("settings.toml", "mcp.json", "skills", "agents", "prompts", "extensions")
# Names that people bring from other programs, and ours for the same thing.
_SYNONYMS = {"config": "settings.toml", "permissions": "settings.toml", "commands": "prompts"}
_SYNONYMS |= {"peterlite": "settings.toml", "policy": "settings.toml", "mcpservers": "mcp.json"}
_SYNONYMS |= {"rules": "settings.toml"}
_SETTINGS_SUFFIX = r"(\.local)?(\.(toml|jsonc?|ya?ml|ini|cfg|txt))+"
_SUFFIXES = {
    "": "",
    ".md": r"(\.local|\.override)?\.(md|markdown|mdx|txt|rst)(\.md|\.txt)?",
    ".toml": _SETTINGS_SUFFIX,
    ".json": _SETTINGS_SUFFIX,
}
# In the project: folders, and the files that are read there.
_EXPECTED = {
    ".claude": ("skills", "agents", "commands"),
    ".agents": ("skills",),
    ".cursor": ("mcp.json",),
    ".vscode": ("mcp.json",),
    ".pi": ("mcp.json",),
    ".codex": ("config.toml",),
}
# In the project: what is not read where it is, and its right place.
_MISPLACED = {
    f"{places.FOLDER}/AGENTS.md": "AGENTS.md",
    ".mcp-servers.json": ".mcp.json",
    f"{places.FOLDER}/CLAUDE.md": "CLAUDE.md",
    f"{places.FOLDER}/instructions.md": "AGENTS.md",
    ".agents/AGENTS.md": "AGENTS.md",
    ".agent/skills": ".agents/skills",
    ".claude/CLAUDE.md": "CLAUDE.md",
    ".claude/mcp.json": ".mcp.json",
    ".claude/.mcp.json": ".mcp.json",
    "peterlite.toml": places.SETTINGS,
    ".peterlite.toml": places.SETTINGS,
    ".peterlite.settings.toml": places.SETTINGS,
    ".peter/settings.toml": places.SETTINGS,
    "peterlite/settings.toml": places.SETTINGS,
}
_VARIABLES = (
    "MODEL",
    "MODE",
    "CONTEXT",
    "POLICY",
    "REPLAY",
    "CASSETTE",
    "CATALOG_URL",
    "MCP_TOKEN",
)

said: set[str] = set()
_checked: object = None  # the environment, as last searched


def warn_once(message: str) -> None:
    """Issue a warning, unless this process has issued it already."""
    if message not in said:
        said.add(message)
        warn(message)


def nearest(name: str, known: Iterable[str], cutoff: float = 0.8) -> str | None:
    """Return the known name that `name` matches in any letter case or with a typo, if any."""
    typed = name.lower()
    alike = {one.lower(): one for one in known if abs(len(one) - len(name)) <= 3}
    swaps = (typed[:n] + typed[n + 1] + typed[n] + typed[n + 2 :] for n in range(len(typed) - 1))
    found = [one for one in (typed, *swaps) if one in alike]
    # Most calls find no candidate, and need not import difflib.
    candidates = [one for one in alike if len({*one} ^ {*typed}) <= 3]
    if candidates and not found:
        import difflib

        found = difflib.get_close_matches(typed, candidates, n=1, cutoff=cutoff)
    return alike[found[0]] if found else None


def respelled(
    fields: Mapping[str, Any], known: Collection[str], where: object, **synonyms: str
) -> dict[str, Any]:
    """Correct the keys that differ from a known one only in case, `-`, `_` or a final s.

    A key that is only close to a known one gets a warning. Other keys are other programs' own.
    """
    spellings = {_folded(name): name for name in known}
    spellings |= {_folded(other): name for other, name in synonyms.items()}
    found = {}
    for key, value in fields.items():
        name = key if key in known else spellings.get(_folded(key))
        if name and (name == key or name not in fields):
            found[name] = value
            continue
        found[key] = value
        if near := name or spellings.get(nearest(_folded(key), spellings) or ""):
            warn_once(f"{where}: the key {key} is ignored. Did you mean {near}?")
    return found


def check_variables(environment: Mapping[str, str]) -> None:
    """Warn of each environment variable that seems meant for one of ours."""
    global _checked
    if environment is _checked:
        return
    _checked = environment
    for name in (name for name in environment if name[:2].upper() == "PE"):
        start, _, end = name.upper().replace("PETER_LITE", "PETERLITE").partition("_")
        right = nearest(start, ["PETERLITE"], 0.7) and nearest(end, _VARIABLES, 0.7)
        if right and name != f"PETERLITE_{right}":
            warn_once(f"The variable {name} is not read. Did you mean PETERLITE_{right}?")


def check_places(root: Path) -> None:
    """Warn of misnamed files in the project's and the user's folders."""
    check_folder(str(root), (places.FOLDER, ".mcp.json"))
    check_folder(str(places.user_folder("config")), (*_OWN, "AGENTS.md"), is_ours=True)
    present = listing(str(root))
    if places.FOLDER in present and os.path.isfile(root / places.FOLDER):
        warn_once(f"{root / places.FOLDER} is not read. Settings go in {root / places.SETTINGS}.")
    elif places.FOLDER in present:
        check_folder(str(root / places.FOLDER), _OWN, is_ours=True)
    for folder, names in _EXPECTED.items():
        if folder in present:
            check_folder(str(root / folder), names)
    if "pyproject.toml" in present:
        with contextlib.suppress(OSError):
            if re.search(rb"(?m)^\[tool\.peterlite\b", (root / "pyproject.toml").read_bytes()):
                warn_once(f"[tool.peterlite] is not read. Move it to {root / places.SETTINGS}.")
    if ".claude" in present and not os.path.exists(root / places.SETTINGS):
        for theirs in (root / ".claude").glob("settings*.json"):
            with contextlib.suppress(OSError):
                if re.search(rb'"deny"\s*:\s*\[\s*"', files.read_regular(theirs)):
                    warn_once(
                        f"The deny rules in {theirs} do not hold here. Copy those that should to "
                        f"{root / places.SETTINGS}, which `python -m peterlite init` makes."
                    )
    for wrong, right in _MISPLACED.items():
        parent, name = os.path.split(wrong)
        if parent and parent not in present:
            continue
        for found in listing(str(root / parent)) if parent else present:
            if found.lower() == name.lower() and not os.path.samefile(root, places.home()):
                path = root / parent / found
                warn_once(f"{path} is not read. Move what it holds to {root / right}.")


def check_folder(folder: str, expected: tuple[str, ...], *, is_ours: bool = False) -> None:
    """Warn of each entry that seems meant for an expected one. In our folders, synonyms count."""
    for name, right in _near_misses(listing(folder), expected, is_ours):
        path, right_path = os.path.join(folder, name), os.path.join(folder, right)
        # On Windows and macOS, agents.md is AGENTS.md.
        if name.lower() != right.lower() or files.stamp(path) != files.stamp(right_path):
            warn_once(f"{path} is not read. The name that peterlite reads is {right}.")


def listing(folder: str) -> frozenset[str]:
    """Return the names in a folder, or none if it cannot be listed. Large ones are cached."""
    try:
        found = os.stat(folder)
        if found.st_size > 65_536:
            return _large_listing(folder, found.st_mtime_ns)
        return frozenset(os.listdir(folder))
    except OSError:
        return frozenset()


@functools.lru_cache(maxsize=4)
def _large_listing(folder: str, changed: int) -> frozenset[str]:
    return frozenset(os.listdir(folder))


@functools.lru_cache(maxsize=32)
def _near_misses(
    names: frozenset[str], expected: tuple[str, ...], is_ours: bool
) -> list[tuple[str, str]]:
    stems = {_split(name)[0]: name for name in expected}
    if is_ours:
        stems |= _SYNONYMS
    initials = {stem[0] for stem in stems}
    found = []
    for name in sorted(names.difference(expected)):
        stem, suffix = _split(name)
        # In our own folder, the stem is enough. A second suffix marks a copy, as in .toml.bak.
        is_only_one = is_ours and stem == "settings" and "settings.toml" not in names
        if is_only_one and re.fullmatch(r"(\.\w+)?", suffix):
            found.append((name, "settings.toml"))
            continue
        if stem[:1] not in initials or not re.fullmatch("|".join(_SUFFIXES.values()), suffix):
            continue
        right = stems.get(nearest(stem, stems) or "")
        # A folder named peterlite is a copy of the library.
        is_library = right == places.FOLDER and not name.startswith(".")
        if right and not is_library and re.fullmatch(_SUFFIXES[_split(right)[1]], suffix):
            found.append((name, right))
    return found


def _split(name: str) -> tuple[str, str]:
    stem, dot, suffix = name.lower().strip().lstrip(".").partition(".")
    return re.sub(r"[\s_-]", "", stem), dot + suffix


def _folded(key: str) -> str:
    return re.sub(r"[\s_-]", "", key.lower()).removesuffix("s")
