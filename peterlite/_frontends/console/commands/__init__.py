"""What can follow a `/`. Each of ours is a thin layer over the session's members."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING

from ...._agent.commands import Command, Template, templates
from ...._core.errors import UsageError, unknown
from . import adjusting, moving, showing

if TYPE_CHECKING:
    from ..console import Console

Handler = Callable[["Console", str], None]

_ALIASES = {"quit": "exit", "q": "exit", "": "help"}
_KEYS = {
    "@name, @file": "Attach a variable or a file",
    "!code": "Run Python and tell the agent; !!code does not tell it",
    "Alt-Enter": "A new line, as does \\ before Enter",
    "Tab": "Complete after @, ! and /",
    "While it works": "Enter steers, Tab queues, Up takes back, Ctrl-C pauses",
}


def known(console: Console) -> dict[str, tuple[str, Handler, str]]:
    """Return every command by name. No template or extension replaces a built-in one."""
    found: dict[str, tuple[str, Handler, str]] = {
        name: ("", partial(_expand, template), template.help)
        for name, template in templates().items()
    }
    for command in showing.active(console, Command):
        found[command.name] = "", partial(_call, command), command.help
    return _OURS | {name: entry for name, entry in found.items() if name not in _OURS}


def arguments(console: Console, name: str) -> Iterable[str]:
    """Return the words that can follow a command, for completion."""
    if name == "skills":
        return adjusting.available_skills(console)
    words = {"mode": adjusting.MODES, "permissions": adjusting.EFFECTS, "retry": ["force"]}
    return moving.MOVES if name in ("undo", "redo") else words.get(name, ())


def run(console: Console, name: str, text: str) -> None:
    """Run the named command with the text that follows it."""
    name = _ALIASES.get(name, name)
    commands = _OURS if name in _OURS else known(console)  # /exit outlasts a broken template
    if name not in commands:
        problem = unknown("command", f"/{name}", (f"/{other}" for other in commands))
        raise UsageError(f"{problem.partition(' Choose from')[0]} /help lists them.")
    takes, handler, _ = commands[name]
    if text and not takes and name in _OURS:
        raise UsageError(f"/{name} takes nothing after it.")
    handler(console, text)


def _expand(template: Template, console: Console, text: str) -> None:
    console.send(template.expand(text))


def _call(command: Command, console: Console, text: str) -> None:
    with console.front.released():
        result = command.function(console.session if console.session.turns else None, text)
    if result is not None:
        console.say(str(result))


def _help(console: Console, text: str) -> None:
    rows = [(f"/{name} {takes}", does) for name, (takes, _, does) in known(console).items()]
    console.tabulate([*((usage.strip(), does) for usage, does in rows), ("", ""), *_KEYS.items()])


# name: (what it takes, its function, what it does)
_OURS: dict[str, tuple[str, Handler, str]] = {
    "help": ("", _help, "List commands and keys"),
    "model": ("[NAME]", adjusting.model, "Show or change the model"),
    "login": ("[NAME]", adjusting.login, "Set up a model, or sign in"),
    "mode": ("[MODE]", adjusting.mode, "Show or change what runs unasked"),
    "plan": ("[PROMPT]", adjusting.plan, "Enter or leave plan mode"),
    "approve": ("", adjusting.approve, "Review held-back code"),
    "permissions": ("…", adjusting.permissions, "Show or change the rules"),
    "tools": ("", showing.tools, "List the model's tools"),
    "skills": ("[NAME]", adjusting.skills, "List skills, or open one"),
    "mcp": ("[NAME]", showing.mcp, "List MCP servers, or one's tools"),
    "calls": ("[N]", showing.calls, "List calls, or show one in full"),
    "cost": ("", showing.cost, "Show what was spent"),
    "context": ("", showing.context, "Size the next request"),
    "compact": ("", moving.compact, "Summarise the history"),
    "status": ("", showing.status, "Show the session"),
    "undo": ("[force]", moving.undo, "Take back the last turn"),
    "redo": ("[force]", moving.redo, "Take back the last undo"),
    "rewind": ("N", moving.rewind, "Keep the first N turns"),
    "checkpoints": ("", showing.checkpoints, "List turns and changes"),
    "retry": ("[force]", moving.retry, "Undo, and send it again"),
    "fork": ("", moving.fork, "Go on in a copy"),
    "resume": ("[ID]", moving.resume, "List sessions, or switch to one"),
    "clear": ("", moving.clear, "Start afresh, keeping the variables"),
    "doc": ("[FILE]", moving.doc, "Keep the session in a script that replays"),
    "export": ("FILE", moving.export, "Write its code as plain Python"),
    "exit": ("", moving.leave, "Leave, as Ctrl-D does"),
}
