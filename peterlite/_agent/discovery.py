"""Find and read the Markdown files that define skills, agents and prompt templates.

Front matter is read as the part of YAML that such files use. Every scalar stays a string, and
`description: Use when: ...` is accepted, although YAML itself rejects it.
"""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from .._core.errors import ConfigError, UsageError, unknown, warn
from .._system import files, misnamed, places

if TYPE_CHECKING:
    pass

T = TypeVar("T")

_OTHER_AGENTS = {
    "skills": (".agents/skills", ".claude/skills"),
    "agents": (".claude/agents",),
    "prompts": (".claude/commands",),
}
_NEAR_SUFFIXES = {".md": r"(?i)(.+?)(\.md)?\.(markdown|mdx|txt)", ".py": r"(?i)(.+)\.py\.txt"}
# (path, reader): (the file's stamp, what was read, what was wrong)
_read: dict[tuple[str, object], tuple[object, Any, str]] = {}


def folders(kind: str, root: Path) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """List the project's folders for a kind of file, and the user's, by priority."""
    return _folders(kind, root, tuple(map(os.environ.get, places.HOME_VARIABLES)))


@functools.lru_cache(maxsize=16)
def _folders(kind: str, root: Path, variables: object) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """`variables` is only part of the cache's key."""
    others, home = _OTHER_AGENTS.get(kind, ()), places.home()
    users = [places.user_folder("config") / kind, *(home / name for name in others)]
    projects = [root / places.FOLDER / kind, *(root / name for name in others)]
    return tuple(str(p) for p in projects if p not in users), tuple(map(str, users))


def named_files(kind: str, suffix: str, *, trusted: bool | None = None) -> dict[str, Path]:
    """Find the files of a kind, by name: the project's if it is trusted, then the user's."""
    root = places.project_root()
    projects, users = folders(kind, root)
    found: dict[str, Path] = {}
    if trusted is None:
        trusted = is_trusted(root)
    for folder in (*projects, *users) if trusted else users:
        for name in listed(folder):
            path = Path(folder, name)
            if name.lower().endswith(suffix):
                found.setdefault(name[: -len(suffix)], path)
            elif wrong := re.fullmatch(_NEAR_SUFFIXES[suffix], name):
                misnamed.warn_once(f"{path} is not read. Name it {wrong[1]}{suffix}.")
    return found


def require_trust(kind: str, suffix: str, name: str) -> None:
    """Raise if a name was not found only because the project is not trusted."""
    from .._system.project import standing

    if path := named_files(kind, suffix, trusted=True).get(name):
        raise ConfigError(
            f"{path} is not used: the project is {standing(places.project_root())}. "
            "Read its files, then call peterlite.trust() or run `peterlite init --trust`."
        )


def is_trusted(root: Path) -> bool:
    """Tell whether the user has trusted a project."""
    from .._system import project

    return project.is_trusted(root)


def listed(folder: str) -> Iterator[str]:
    """Yield the names in a folder, less hidden ones. A missing folder has none."""
    try:
        return (name for name in sorted(os.listdir(folder)) if not name.startswith("."))
    except OSError:
        return iter(())


def text_of(path: Path) -> str:
    """Read a text file, or raise a ConfigError."""
    return files.decode(files.read_config(path), path)


def cached(path: str, read: Callable[[Path], T]) -> T | None:
    """Read a file once for each change. Returns None if it is missing or bad, and warns once."""
    stamp = files.stamp(path)
    if stamp is None:
        return None
    before, value, fault = _read.get((path, read), (None, None, ""))
    if before != stamp:
        said = fault
        try:
            value, fault = read(Path(path)), ""
        except ConfigError as error:
            value, fault = None, str(error)
        _read[path, read] = stamp, value, fault
        if fault and fault != said:
            warn(f"Skipped {fault}")
    return value  # type: ignore[no-any-return]


@functools.lru_cache(maxsize=256)
def digest(text: str) -> str:
    """Return a short hash of a long text, for a cassette to match on."""
    import hashlib

    return hashlib.sha256(text.encode("utf-8", "replace")).hexdigest()[:16]


_DEEPEST = 20
_FENCED = re.compile(r"\s*---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$\n?", re.DOTALL | re.MULTILINE)
_KEY = re.compile(r"""["']?([\w$][\w .$/-]*?)["']?[ \t]*:(?:[ \t]+(.*))?""")
_BLOCK = re.compile(r"([|>])[-+\d]{0,2}[ \t]*(#.*)?")
_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^']|'')*'"""
_ESCAPE = re.compile(r"\\(x[\da-fA-F]{2}|u[\da-fA-F]{4}|U000[\da-fA-F]{5}|.)")
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r", "_": "\xa0", " ": " ", '"': '"', "/": "/", "\\": "\\"}


def read_markdown(path: Path) -> tuple[dict[str, Any], str]:
    """Return a file's fields, and the text after them. A ConfigError names the file."""
    try:
        return split_front_matter(text_of(path))
    except ValueError as error:
        raise ConfigError(f"{path}: {error}") from None


def split_front_matter(text: str) -> tuple[dict[str, Any], str]:
    """Return the fields of a text's front matter, and the text after it."""
    if found := _FENCED.match(text):
        return _mapping(found[1].split("\n")), text[found.end() :].strip()
    if re.match(r"\s*---[ \t]*\n", text):
        raise ValueError("the front matter never ends. Close it with a line of ---.")
    return {}, text.strip()


def _listed_words(value: Any) -> list[str]:
    """Read a list, written as one or with commas or spaces: `Read, Bash(git add:*)`."""
    text = ", ".join(value) if isinstance(value, list) else str(value or "")
    return re.findall(r"(?:[^\s,(]|\([^)]*\))+", text)


def _mapping(lines: list[str], depth: int = 0) -> dict[str, Any]:
    if depth > _DEEPEST:
        raise ValueError(f"the front matter nests over {_DEEPEST} deep.")
    entries: dict[str, list[str]] = {}
    below: list[str] | None = None
    margin = None
    for line in lines:
        plain = line.strip()
        indent = len(line) - len(line.lstrip())
        key = _KEY.fullmatch(plain) if margin is None or indent <= margin else None
        if key:
            below = entries[key[1]] = [key[2] or ""]
            margin = indent
        elif plain.startswith("#") and indent <= (margin or 0):
            continue
        elif below is not None:
            below.append(line)
        elif plain and not plain.startswith("#"):
            raise ValueError(f"the front matter should be `key: value` lines, not {plain[:40]!r}.")
    return {key: _value(first, rest, depth) for key, (first, *rest) in entries.items()}


def _value(first: str, rest: list[str], depth: int) -> Any:
    if block := _BLOCK.fullmatch(first):
        margin = min((len(s) - len(s.lstrip()) for s in rest if s.strip()), default=0)
        text = "\n".join(line[margin:].rstrip() for line in rest).strip("\n")
        if block[1] == ">":  # lines that are indented further keep their breaks
            text = re.sub(r"(?m)^(\S.*)\n(\n*)(?=\S)", lambda m: m[1] + (m[2] or " "), text)
        return text
    if first[:1] in ("", "#"):
        first, said = "", [s.strip() for s in rest if s.strip() and s.strip()[0] != "#"]
        if said and said[0].startswith("- "):
            return [_scalar(item) for item in re.split(r"(?m)^- +", "\n".join(said))[1:]]
        if said and re.match(r"[\w.-]+:( |$)", said[0]):
            return _mapping(rest, depth + 1)
    text = "\n".join(line.strip() for line in (first, *rest)).strip()
    if flow := re.fullmatch(rf"\[((?:{_QUOTED}|[^][\"'])*)\](\s+#.*)?", text):
        return [_scalar(item) for item in re.findall(rf"{_QUOTED}|[^,\s][^,]*", flow[1])]
    return _scalar(text)


def _scalar(text: str) -> str:
    quoted = re.fullmatch(rf"(?s)({_QUOTED})(?:\s+#.*)?", text := text.strip())
    if not quoted:
        if text[:1] in ('"', "'") and not re.match(f"(?s){_QUOTED}", text):
            raise ValueError(f"the quote that opens {text[:40]!r} is never closed.")
        return _folded(re.sub(r"(?m)(^|[ \t]+)#.*", "", text).strip())
    if text[0] == "'":
        return _folded(quoted[1][1:-1]).replace("''", "'")
    joined = re.sub(r"(?s)\\(.)", lambda m: "" if m[1] == "\n" else m[0], quoted[1][1:-1])
    text = _ESCAPE.sub(_unescaped, _folded(joined))
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # joins pairs


def _unescaped(found: re.Match[str]) -> str:
    code = found[1]
    return chr(int(code[1:], 16)) if code[1:] else _ESCAPED.get(code, found[0])


def _folded(text: str) -> str:
    return re.sub(r"\n(\n*)", lambda found: found[1] or " ", text)


_FIELDS = ("model", "tools", "disallowedTools", "skills", "export", "backend")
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


def agent_definition(name: str | os.PathLike[str]) -> dict[str, Any]:
    """Read an `Agent`'s keyword arguments and `deny` rules from `agents/NAME.md` or a path."""
    if isinstance(name, str) and not name.lower().endswith(".md"):
        known = named_files("agents", ".md")
        if name not in known:
            require_trust("agents", ".md", name)
            raise UsageError(unknown("agent", name, known))
        name = known[name]
    fields, text = read_markdown(Path(name).expanduser())
    fields = misnamed.respelled(
        fields, _FIELDS, name, allowedTools="tools", deniedTools="disallowedTools"
    )
    given = {key: _listed_words(value) for key, value in fields.items() if key in _FIELDS}
    for word in (*given.get("tools", ()), *given.get("disallowedTools", ())):
        if word.lower() not in _TOOLS and (near := misnamed.nearest(word, _TOOLS)):
            raise ConfigError(f"{name}: no tool is named {word}. Did you mean {near}?")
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
    if rules := list(filter(None, map(_as_rule, given.get("disallowedTools", ())))):
        found["deny"] = rules
    return found


def _as_rule(disallowed: str) -> str:
    """Return the deny rule for an entry of disallowedTools, if removing a tool is not enough."""
    if re.fullmatch(r"(?i)read|write|(read|write|edit)\(.+\)", disallowed):  # code does these too
        return disallowed
    is_users = disallowed.lower() not in _TOOLS and re.fullmatch(r"[\w*-]+", disallowed)
    return f"tool({disallowed})" if is_users else ""
