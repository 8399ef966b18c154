"""The console: read each message, and run it as a prompt, a command or Python code."""

from __future__ import annotations

import argparse
import contextlib
import os
import re
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import BuiltinFunctionType, FrameType, FunctionType, ModuleType
from typing import Any

from .. import __version__
from .._agent.conversation import Conversation
from .._agent.gate import current_gate
from .._agent.harness import Call, keep_alive, peter, unmade_call
from .._agent.prompt import IPYTHON_NAMES, tagged
from .._agent.session import Internals, Session
from .._analysis.names import words
from .._core.concurrency import Cancelled
from .._core.errors import BlockedError, BudgetError, PeterError, PeterWarning, UsageError
from .._core.messages import Event
from .._features.scripts.saving import OwnCode, SessionScript
from .._permissions.policy import MODES
from .._replay.active import open_paths
from .._workspace.caller import default_workspace, name_objects
from .._workspace.execute import error_line
from .._workspace.held_secrets import notice_secrets
from .._workspace.introspection import is_peterlites
from .._workspace.timeouts import interruptible
from . import slash_commands, typed_input
from .keyboard import InputHelper
from .line_input import LineFront
from .rendering import Screen, shortened, table, wrapped
from .transcript import Transcript

_COMMAND = re.compile(r"/([\w:-]*)(?:\s+(.*))?", re.S)


class Console:
    """The console's state and loop. `to_attach` names variables for the first prompt."""

    def __init__(self, session: Session, caller: FrameType, to_attach: list[str]) -> None:
        self.session = session
        self._caller = caller
        self.to_attach = to_attach
        self.has_failed = self.is_over = False
        self.script: SessionScript | None = None
        self._own: dict[Session, OwnCode] = {}  # which also keeps sessions alive for /resume
        self._notes: dict[object, list[str]] = {}  # the notes of each turn, for /retry
        self._told: dict[str, str] = {}  # what each note about `!code` says, without our wording
        self._last_notice = ""  # a warning with the same words is not shown again
        self.model_name = ""
        self.mode_before_plan = "manual"
        self.front = self._front()

    @property
    def conversation(self) -> Conversation:
        """The current session's conversation."""
        return Internals(self.session).conversation

    @property
    def own_code(self) -> OwnCode:
        """The `!code` that the user has run in the current session."""
        return self._own.setdefault(self.session, {})

    @property
    def lacks_model(self) -> bool:
        """Whether the user must choose a model. With a cassette, none may be needed."""
        return self.front.can_ask and not (self.model_name or open_paths())

    def run(self) -> None:
        """Greet the user, then handle messages until they leave."""
        with self.front.opened(), self._warnings_shown(), interruptible():
            self._attempt(self._greet)
            while not self.is_over:
                try:
                    text = self.front.read(f"{self.model_name or 'no model'} · {self.session.mode}")
                except KeyboardInterrupt:
                    if not self.front.can_ask:
                        raise
                    continue
                if text is None:
                    break
                self._attempt(partial(self._handle, text.strip()))
                self._attempt(self._save)
            if self.session.turns and self.conversation.history.journal:
                self.say(f"/resume {self.session.id} opens this session again.", "dim")

    def say(self, text: str, style: str = "") -> None:
        """Show text, wrapped to the screen."""
        self.front.show(wrapped(text, self.front.screen.width(), style))

    def tabulate(self, rows: Iterable[tuple[str, str]]) -> None:
        """Show a table of two columns."""
        self.front.show(table(rows, self.front.screen.width()))

    def switch_to(self, session: Session) -> None:
        """Make a session the current one, and keep the previous one for /resume."""
        self._own.setdefault(self.session, {})
        self.session = session
        self.conversation.has_person = self.front.can_ask
        self.set_options()

    def set_options(self, **given: Any) -> None:
        """Change the session's options, and look up the name of its model again."""
        self.conversation.options = self.conversation.options.updated(given)
        model = slash_commands.resolved_model(self, self.conversation.options.model)
        self.model_name = model.name if model else ""

    def sign_in(self, name: str) -> None:
        """Sign in to a provider or an MCP server."""
        from .._features.login import login

        with self.front.released():
            done = login(name)
        self.say(done, "dim")

    def send(self, text: str) -> None:
        """Send a prompt, with the variables and files that it mentions."""
        if not (self.model_name or open_paths()):
            self.set_options()  # it may have been set up since
        if self.lacks_model:
            raise UsageError("No model is set up. /login helps you choose one.")
        workspace = self.session.workspace
        named = {name: workspace[name] for name in self.to_attach if name in workspace}
        objects, files = typed_input.attachments(text, workspace, self.conversation.options)
        if missing := typed_input.unknown_mentions(text, workspace):
            self.say(missing, "warn")
        self._open(text, named | objects, files)

    def send_again(self, *, force: bool) -> None:
        """Undo the last turn, and send its prompt and attachments again."""
        record, workspace = self.conversation.history.head, self.session.workspace
        if record is None:
            raise UsageError("There is no turn to retry.")
        if not force:
            preview = self.session.rewind(preview=True)
            # If undo keeps one of the turn's changes, a retry would make that change twice.
            if slash_commands.needs_force(preview):
                raise UsageError(f"{preview!r}\n/retry force overrides that, and sends it again.")
        report = self.session.rewind(force=force)
        if report.items:
            self.say(repr(report), "dim")
        named = {n: workspace[n] for n in record.facts.get("objects", ()) if n in workspace}
        self.conversation.notes[:0] = self._notes.get(record, ())
        self._open(record.prompt, named, record.facts.get("files", {}))

    def work(self, run: Callable[[], object]) -> None:
        """Run the agent on this thread, showing what it does."""
        session, screen = self.session, self.front.screen
        ends: list[Event] = []
        transcript = Transcript(
            session, self.front.show, screen.width, styled=screen.styled, warns=True
        )

        def hear(event: Event) -> None:
            if event.type == "notice":
                self._last_notice = event.text
            elif event.type == "turn_end":
                ends.append(event)

        self.front.show([[]])
        remove = session.on("*", hear)
        try:
            with transcript, self.front.working(session, transcript):
                run()
        except BlockedError:
            self.has_failed = True
        except (Exception, KeyboardInterrupt) as error:
            if not (ends and ends[-1].is_error):  # it is not the turn that failed
                raise
            if isinstance(error, KeyboardInterrupt) and not self.front.can_ask:
                raise
            self.has_failed = True
            if isinstance(error, BudgetError) and error.limit:
                self.say(
                    f"  It has reached {error.limit}. Its work is kept; tell it to go on.", "bad"
                )
            elif session.status != "aborted":
                self.say(f"  {ends[-1].text}", "bad")
        finally:
            remove()
        if ends and session.status == "aborted":
            self.say("  Stopped. What it did so far is kept.", "warn")
        if ends:
            self.has_failed |= self.conversation.history.records[-1].is_unfinished
            self._save_figures()
        self.show_pending()

    def show_pending(self) -> None:
        """Tell the user about any code that awaits approval."""
        if not (pending := self.session.pending):
            return
        if self.session.status != "blocked":
            ways = "/approve shows it and asks; /plan leaves plan mode."
            self.say(f"  Code was held back. {ways}", "dim")
            return
        ways = "/approve asks you." if self.front.can_ask else "Piped input cannot answer."
        rules = "".join(f", or /permissions allow {rule}" for rule in pending.rules)
        self.say(str(pending))
        self.say(f"Not run: it needs approval. {ways} Or use /mode{rules}, then /retry.", "warn")

    def _front(self) -> LineFront:
        """Choose the front that suits the standard streams."""
        if sys.stdin is None or sys.stdout is None:
            raise UsageError("There is no terminal for the console, so peter needs a prompt.")
        screen = Screen(sys.stdout)
        try:  # a kernel's stream is no terminal, but can have the descriptor of Jupyter's
            if not (sys.stdout.isatty() and os.isatty(sys.stdout.fileno())) or os.name != "posix":
                return LineFront(screen)
        except (OSError, ValueError):  # such as IDLE's stream, which only claims to be a terminal
            screen.can_redraw = screen.styled = False
            return LineFront(screen)
        if not (screen.can_redraw and sys.stdin.isatty()):
            from .posix_terminal import OutputSpool, RelayFront

            return RelayFront(OutputSpool())
        from .posix_terminal import LiveFront

        return LiveFront(InputHelper(self))

    def _greet(self) -> None:
        self.say(f"peterlite {__version__}", "bold")
        if names := _variables(self.session.workspace):
            listed = ", ".join(dict.fromkeys([*self.to_attach, *reversed(names)]))
            width = min(self.front.screen.width(), 160)
            self.say(shortened(f"Variables: {listed}", width), "dim")
        self.say("Type a request, @name to attach, !code for Python, or /help.", "dim")
        self.switch_to(self.session)
        slash_commands.recap(self)
        if self.lacks_model:
            self.say("\nNo model is set up yet. Choose one:")
            slash_commands.set_up_model(self)
        self.show_pending()

    def _handle(self, text: str) -> None:
        if command := _COMMAND.fullmatch(text):
            try:
                slash_commands.run_command(self, command[1], command[2] or "")
            except PeterError:
                # The piped lines after a restriction must not run without it.
                self.is_over = not self.front.can_ask and command[1] in ("mode", "permissions")
                raise
        elif text.lstrip("!") in ("exit", "quit", "exit()", "quit()"):  # Python's closes stdin
            self.is_over = True
        elif text.startswith("!"):
            self._run_own(typed_input.typed_code(text), tell=not text.startswith("!!"))
        elif text:
            self.send(text)

    def _attempt(self, act: Callable[[], object]) -> None:
        """Run an action, and show its error without leaving the console."""
        try:
            act()
        except (KeyboardInterrupt, Cancelled):
            if not self.front.can_ask:
                raise
            self.say("Interrupted.", "warn")
        except BrokenPipeError:
            self.is_over = True
        except Exception as error:
            self.has_failed = True
            self.say(str(error) if isinstance(error, PeterError) else error_line(error), "bad")

    def _open(self, text: str, named: dict[str, Any], files: dict[str, str]) -> None:
        conversation = self.conversation
        notes = list(conversation.notes)
        call = Call(conversation.peter, self.session, text, (), {}, self._caller)
        call.named, call.files = named, files
        self._notes[call.open().record] = notes
        # The answer may rest on the user's code, so a cassette compares it as it does a result.
        conversation.replay_context.results += [
            {"printed": self._told[x]} for x in notes if x in self._told
        ]
        self.to_attach.clear()
        self.work(self.session.wait)

    def _run_own(self, code: str, *, tell: bool) -> None:
        if not code:
            raise UsageError("Put Python after the !, such as !len(df).")
        try:
            with self.front.released():
                ran = typed_input.run_own_code(code, self.session.workspace)
        except SystemExit:
            self.is_over = True
            return
        self.has_failed |= ran.error is not None
        if ran.finished:
            turns_before = len(self.conversation.history.records)
            self.own_code.setdefault(turns_before, []).append(ran.finished)
        if tell:
            is_private = self.conversation.options.context == "schema"
            workspace = self.conversation.workspace
            notice_secrets({name: workspace.get(name) for name in words(code)}, ran.output)
            told = typed_input.told_to_agent(code, ran, withhold=is_private)
            note = tagged("user_ran", ["\nIts output:\n".join(told)])
            self.conversation.notes.append(note)
            self._told[note] = "\n".join(told)

    def _save_figures(self) -> None:
        """Save the last turn's figures, which a terminal cannot show, and say where."""
        if not (figures := self.session.figures):
            return
        folder = Path(tempfile.mkdtemp(prefix="peterlite-"))
        for number, figure in enumerate(figures, 1):
            try:
                path = figure.save(folder / f"figure-{number}{figure.suffix}")
            except Exception as error:
                self.say(f"  Figure {number} cannot be saved. {error_line(error)}", "warn")
            else:
                self.front.tell(f"Figure saved: {path}", verbatim=True)

    def _save(self) -> None:
        if script := self.script:
            self.script = None  # after a failure, until /doc names another
            for caveat in script.update():
                self.say(caveat, "warn")
            self.script = script

    @contextlib.contextmanager
    def _warnings_shown(self) -> Iterator[None]:
        earlier = warnings.showwarning

        def show(message: Any, category: type[Warning], *rest: Any, **named: Any) -> None:
            if not issubclass(category, PeterWarning):
                earlier(message, category, *rest, **named)
            elif str(message) != self._last_notice:
                self.say(str(message), "warn")

        warnings.showwarning = show
        try:
            yield
        finally:
            warnings.showwarning = earlier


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
    if current_gate():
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
    console.run()
    keep_alive(console.session, caller)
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
    console.run()
    # A person has seen each failure; a program that pipes lines in has only this.
    return int(console.has_failed and not console.front.can_ask)


def _with_options(
    harness: Any, session: Session | None, given: Mapping[str, Any], caller: FrameType
) -> Session:
    """Return that session or a new one, with the options checked as for a call."""
    unmade = unmade_call(harness, session, "-", (), given, caller)
    unmade.prepare_prompt()
    opened = unmade.session
    conversation = Internals(opened).conversation
    if conversation.system and unmade.options.system != conversation.options.system:
        conversation.notes.append(f"New instructions:\n{unmade.options.system}")
    conversation.options = unmade.options
    return opened


def _variables(workspace: dict[str, Any]) -> list[str]:
    shell_names = IPYTHON_NAMES if "get_ipython" in workspace else ()
    return [
        str(name)
        for name, obj in list(workspace.items())
        if not (str(name).startswith("_") or name in shell_names)
        and not (isinstance(obj, _NOT_DATA) or is_peterlites(obj))
    ]
