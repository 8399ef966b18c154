"""Foresee what the gate will find when code calls a `peter.*` helper. Only `risk()` needs this."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from .._core.risk import Effect, effects_of
from . import outside
from .paths import Action, PathContext, named_effect, resolve
from .values import Call, Value, is_surely, texts

if TYPE_CHECKING:
    from .walk import Walker

# What each does to its path, and the position of that argument.
_ON_PATHS: dict[str, tuple[tuple[Action, ...], int]] = {
    "read": (("read",), 0),
    "write": (("write",), 0),
    "edit": (("write", "read"), 0),
    "ls": (("read",), 0),
    "grep": (("read",), 1),
    "find": (("read",), 1),
}
_PROGRAMS = {"shell": "sh", "py": "python", "js": "node", "javascript": "node"}
_COMPUTED = Effect(3, "process", "runs a computed command, which is judged when it is known")


def foresee(run: Walker, traits: dict[str, str], given: Call) -> None:
    """Note what the gate will find when a `peter.*` helper is called. Only `risk()` needs this."""
    if not run.with_helpers:
        return
    name = given.name.removeprefix("peter.")
    if name in _ON_PATHS:
        actions, position = _ON_PATHS[name]
        for action in actions:
            outside.touch(run, action, given.at(position, "path"), given, False)
    elif name == "plot":
        paths = tuple(one for one in given.at(0, "figure") if type(one.const) is str)
        outside.touch(run, "read", paths, given, False)
    elif name == "sql":
        if not is_surely(given.at(1), None):  # a query on frames reaches nothing else
            outside.sql(run, {"sql": "0"}, given)
    else:
        for effect in _other_effects(run, name, given):
            run.note(effect._replace(function=given.name))


def _other_effects(run: Walker, name: str, given: Call) -> Iterable[Effect]:
    scene = run.scene
    if name == "app":
        return _app(given)
    if name.startswith("mcp."):
        is_call = not name.endswith(".help")
        return [Effect(3, "network", f"calls {given.name} on an MCP server")] if is_call else []
    folders = texts(given.keywords["cwd"]) if "cwd" in given.keywords else ["."]
    found = [] if folders else [_COMPUTED]
    for folder in folders or ():
        found.append(named_effect("read", folder, scene))
        there = scene._replace(cwd=resolve(folder, scene))
        found += _script(run, there, given) if name == "script" else _command(run, there, given)
    return found


def _command(run: Walker, scene: PathContext, given: Call) -> Iterable[Effect]:
    lines = outside.command_lines(given.at(0, "command"))
    if not lines:
        yield _COMPUTED
    for line in lines or ():
        for input in texts(given.keywords.get("input", ())) or [""]:
            yield from effects_of(run.classify_shell(line, scene, input))


def _script(run: Walker, scene: PathContext, given: Call) -> Iterable[Effect]:
    source, languages = given.at(0, "source"), texts(given.at(1, "lang"))
    if not texts(source):
        yield _COMPUTED
    for text in texts(source) or ():
        if languages and source[0].kind != "path":
            for language in map(str.lower, languages):
                command = [_PROGRAMS.get(language, language), "-c", text]
                yield from effects_of(run.classify_shell(command, scene))
            continue
        yield named_effect("read", text, scene)
        yield from effects_of(run.classify_shell([resolve(text, scene)], scene))


def _app(given: Call) -> Iterable[Effect]:
    yield Effect(2, "network", "serves a page to your browser")
    files: Value = given.keywords.get("files", ())
    for names in (thing.parts() for thing in files if thing.const is not None):
        if names is None or "app.py" in names:
            yield Effect(3, "process", "runs app.py in a process of its own")
