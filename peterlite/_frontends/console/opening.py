"""Open the console, from `peter()` or the command line: on which session, and with what words."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Mapping, Sequence
from types import BuiltinFunctionType, FrameType, FunctionType, ModuleType
from typing import Any

from ... import __version__
from ..._agent.call import _last
from ..._agent.harness import peter
from ..._agent.nesting import current_turn
from ..._agent.prompt import IPYTHON_NAMES
from ..._agent.session import Internals, Session
from ..._core.errors import UsageError
from ..._permissions.modes import MODES
from ..._workspace.attach import default_workspace, name_objects
from ..._workspace.libraries import is_peterlites
from ..rendering.text import shortened
from . import setup
from .commands.showing import recap
from .console import Console

_NOT_DATA = (type, ModuleType, FunctionType, BuiltinFunctionType)
_NOT_FOR_A_CONSOLE = ("returns", "agents", "parallel", "backend", "background", "run")


def open_console(
    harness: Any,
    session: Session | None,
    objects: Sequence[object],
    given: Mapping[str, Any],
    caller: FrameType,
) -> Session:
    """Run the console on the caller's objects, and return the session it ends on."""
    if current_turn():
        raise UsageError("Inside a run peter needs a prompt: it cannot open the console.")
    if session and Internals(session).is_running:
        raise UsageError("This session is running. Call wait() or cancel() first.")
    if wrong := [name for name in _NOT_FOR_A_CONSOLE if given.get(name) is not None]:
        raise UsageError(f"With {wrong[0]}=, peter needs a prompt. The console does not take it.")
    opened = _with_options(harness, session, given, caller)
    workspace, private = opened.workspace, Internals(opened).conversation.is_private
    attached = name_objects(objects, caller, workspace, private=private)
    if private and not (session or objects) and default_workspace(caller) is None:
        workspace.update(caller.f_locals)
    workspace.update(attached)
    console = Console(opened, caller, list(attached))
    console.run(_greet)
    if console.session.workspace is caller.f_globals:
        _last[:] = [console.session]
    return console.session


def add_console(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `peterlite console`."""
    parser.add_argument("--model", metavar="PROVIDER/ID", help="the model")
    parser.add_argument("--mode", choices=MODES, help="the permission mode")
    parser.set_defaults(handler=_command)


def _command(arguments: argparse.Namespace) -> int:
    sys.path.insert(0, "")  # as at Python's own prompt
    workspace = {"__name__": "__main__", "peter": peter}
    caller = sys._getframe()
    given = {"model": arguments.model, "mode": arguments.mode, "workspace": workspace}
    console = Console(_with_options(peter, None, given, caller), caller, [])
    console.run(_greet)
    # A person has seen each failure; a program that pipes lines in has only this.
    return int(console.has_failed and not console.front.can_ask)


def _with_options(
    harness: Any, session: Session | None, given: Mapping[str, Any], caller: FrameType
) -> Session:
    """Return that session or a new one, with the options checked as for a call."""
    unmade = harness._call(session or "-", ("-",) if session else (), given, caller)
    unmade.opening()
    opened: Session = unmade.session
    conversation = Internals(opened).conversation
    if conversation.system and unmade.options.system != conversation.options.system:
        conversation.notes.append(f"New instructions:\n{unmade.options.system}")
    conversation.options = unmade.options
    return opened


def _greet(console: Console) -> None:
    console.say(f"peterlite {__version__}", "bold")
    if names := _variables(console.session.workspace):
        listed = ", ".join(dict.fromkeys([*console.to_attach, *reversed(names)]))
        width = min(console.front.screen.width(), 160)
        console.say(shortened(f"Variables: {listed}", width), "dim")
    console.say("Type a request, @name to attach, !code for Python, or /help.", "dim")
    console.switch_to(console.session)
    recap(console)
    if console.lacks_model:
        console.say("\nNo model is set up yet. Choose one:")
        setup.walk_through(console)
    console.show_pending()


def _variables(workspace: dict[str, Any]) -> list[str]:
    shell_names = IPYTHON_NAMES if "get_ipython" in workspace else ()
    return [
        str(name)
        for name, obj in list(workspace.items())
        if not (str(name).startswith("_") or name in shell_names)
        and not (isinstance(obj, _NOT_DATA) or is_peterlites(obj))
    ]
