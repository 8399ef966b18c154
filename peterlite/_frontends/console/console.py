"""The console's loop: read a message, and run it as a prompt, a command or the user's own code."""

from __future__ import annotations

import contextlib
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import BuiltinFunctionType, FrameType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from ... import __version__
from ..._agent.call import Call, _last
from ..._agent.conversation import Conversation
from ..._agent.nesting import current_turn
from ..._agent.prompt import _IPYTHON_NAMES
from ..._agent.session import Session
from ..._core import registry
from ..._core.cancel import Cancelled
from ..._core.errors import BlockedError, PeterError, PeterWarning, UsageError
from ..._core.events import Event
from ..._workspace.attach import default_workspace, name_objects
from ..._workspace.execute import error_line
from ..._workspace.libraries import is_peterlites
from ..._workspace.timeouts import interruptible
from . import commands, mentions, own_code, setup
from .commands.showing import recap
from .lines import Lines
from .screen import Screen
from .text import shortened, table, wrapped
from .transcript import Transcript
from .typed import Typed

if TYPE_CHECKING:
    from .saving import OwnCode, Script

_COMMAND = re.compile(r"/([\w:-]*)(?:\s+(.*))?", re.S)
_NOT_DATA = (type, ModuleType, FunctionType, BuiltinFunctionType)
_NOT_FOR_A_CONSOLE = ("returns", "agents", "parallel", "backend", "background", "run")


def open_console(
    harness: Any,
    session: Session | None,
    objects: Sequence[object],
    given: Mapping[str, Any],
    caller: FrameType,
) -> Session:
    session = Console(harness, session, objects, given, caller).run().session
    if session.workspace is caller.f_globals:
        _last[:] = [session]
    return session


class Console:
    def __init__(
        self,
        harness: Any,
        session: Session | None,
        objects: Sequence[object],
        given: Mapping[str, Any],
        caller: FrameType,
    ) -> None:
        if current_turn():
            raise UsageError("Inside a run peter needs a prompt: it cannot open the console.")
        if session and session._is_running:
            raise UsageError("This session is running. Call wait() or cancel() first.")
        if wrong := [name for name in _NOT_FOR_A_CONSOLE if given.get(name) is not None]:
            raise UsageError(
                f"With {wrong[0]}=, peter needs a prompt. The console does not take it."
            )
        # A call that is never made checks the options, and finds the workspace.
        unmade = harness._call(session or "-", ("-",) if session else (), given, caller)
        unmade.opening()
        self.session: Session = unmade.session
        if self.conversation.system and unmade.options.system != self.conversation.options.system:
            self.conversation.notes.append(f"New instructions:\n{unmade.options.system}")
        self.conversation.options, self._caller = unmade.options, caller
        workspace, private = self.session.workspace, self.conversation.is_private
        attached = name_objects(objects, caller, workspace, private=private)
        if private and not (session or objects) and default_workspace(caller) is None:
            workspace.update(caller.f_locals)
        workspace.update(attached)
        self._to_attach = list(attached)
        self.has_failed = self.is_over = False
        self.script: Script | None = None
        self._own: dict[Session, OwnCode] = {}  # which also keeps sessions alive for /resume
        self._notes: dict[object, list[str]] = {}  # that each turn was sent with
        self._last_notice = ""
        self.model_name = ""
        self.mode_before_plan = "manual"
        self.front = self._front()

    @property
    def conversation(self) -> Conversation:
        return self.session._conversation

    @property
    def own_code(self) -> OwnCode:
        return self._own.setdefault(self.session, {})

    def run(self) -> Console:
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
                self._attempt(lambda: self._handle(text.strip()))  # noqa: B023
                self._attempt(self._save)
            if self.session.turns and self.conversation.history.journal:
                self.say(f"/resume {self.session.id} opens this session again.", "dim")
        return self

    def say(self, text: str, style: str = "") -> None:
        self.front.show(wrapped(text, self.front.screen.width(), style))

    def tabulate(self, rows: Iterable[tuple[str, str]]) -> None:
        self.front.show(table(rows, self.front.screen.width()))

    def switch_to(self, session: Session) -> None:
        self._own.setdefault(self.session, {})
        self.session = session
        self.conversation.has_person = self.front.can_ask
        self.set_options()

    def set_options(self, **given: Any) -> None:
        self.conversation.options = self.conversation.options.updated(given)
        model = setup.actual(self, self.conversation.options.model)
        self.model_name = model.name if model else ""

    def sign_in(self, name: str) -> None:
        from ..._tools.login import login

        with self.front.released():
            done = login(name)
        self.say(done, "dim")

    def send(self, text: str) -> None:
        if not (self.model_name or registry.service("open_cassettes")()):
            self.set_options()  # it may have been set up since
            if not self.model_name and self.front.can_ask:
                raise UsageError("No model is set up. /login helps you choose one.")
        workspace = self.session.workspace
        named = {name: workspace[name] for name in self._to_attach if name in workspace}
        objects, files = mentions.attached(text, workspace, self.conversation.options)
        if missing := mentions.unknown(text, workspace):
            self.say(missing, "warn")
        self._open(text, named | objects, [*self.conversation.notes, *files])

    def send_again(self, *, force: bool) -> None:
        """Undo the last turn, and send what it was sent."""
        record, workspace = self.conversation.history.head, self.session.workspace
        if record is None:
            raise UsageError("There is no turn to retry.")
        if not force and "force=True" in (held := repr(self.session.rewind(preview=True))):
            raise UsageError(held.replace("force=True", "/retry force"))  # or it would run twice
        report = self.session.rewind(force=force)
        self.say(repr(report), "dim") if report.items else None
        named = {n: workspace[n] for n in record.facts.get("objects", ()) if n in workspace}
        self._open(record.prompt, named, [*self._notes.get(record, ()), *self.conversation.notes])

    def work(self, run: Callable[[], object]) -> None:
        """Run the agent on this thread, showing what it does."""
        session, screen, ends = self.session, self.front.screen, list[Event]()
        transcript = Transcript(session, self.front.show, screen.width, styled=screen.styled)
        listeners = {"*": transcript, "turn_end": ends.append}
        listeners["notice"] = lambda event: setattr(self, "_last_notice", event.text)
        removers = [session.on(kind, listener) for kind, listener in listeners.items()]  # type: ignore[arg-type]
        self.front.show([[]])
        try:
            with self.front.working(session, transcript):
                run()
        except BlockedError:
            self.has_failed = True
        except (Exception, KeyboardInterrupt) as error:
            if not (ends and ends[-1].is_error):  # or else the receipt has said it
                raise
            if isinstance(error, KeyboardInterrupt) and not self.front.can_ask:
                raise
            self.has_failed = True
        finally:
            for remove in removers:
                remove()
            transcript.finish()
        self._show_pending()

    def _front(self) -> Lines:
        if sys.stdin is None or sys.stdout is None:
            raise UsageError("There is no terminal for the console, so peter needs a prompt.")
        screen = Screen(sys.stdout)
        try:  # a kernel's stream is no terminal, but can have the descriptor of Jupyter's
            if os.name != "posix" or not (sys.stdout.isatty() and os.isatty(sys.stdout.fileno())):
                return Lines(screen)
        except (OSError, ValueError):  # such as IDLE's stream, which only claims to be a terminal
            screen.can_redraw = screen.styled = False
            return Lines(screen)
        if not (screen.can_redraw and sys.stdin.isatty()):
            from .relayed import Relayed

            return Relayed()
        from .live import Live

        return Live(Typed(self))

    def _greet(self) -> None:
        session = self.session
        self.front.show([[("bold", f"peterlite {__version__}")]])
        names = [
            name
            for name, obj in list(session.workspace.items())
            if not (str(name).startswith("_") or isinstance(obj, _NOT_DATA) or is_peterlites(obj))
        ]
        if "get_ipython" in session.workspace:
            names = [name for name in names if name not in _IPYTHON_NAMES]
        if names:
            listed = ", ".join(map(str, dict.fromkeys([*self._to_attach, *reversed(names)])))
            self.say(shortened(f"Variables: {listed}", min(self.front.screen.width(), 160)), "dim")
        self.say("Type a request, @name to attach, !code for Python, or /help.", "dim")
        self.switch_to(session)
        recap(self)
        if not (self.model_name or registry.service("open_cassettes")()) and self.front.can_ask:
            self.say("\nNo model is set up yet. Choose one:")
            setup.walk_through(self)
        self._show_pending()

    def _handle(self, text: str) -> None:
        if command := _COMMAND.fullmatch(text):
            commands.run(self, command[1], command[2] or "")
        elif text.lstrip("!") in ("exit", "quit", "exit()", "quit()"):  # Python's closes stdin
            self.is_over = True
        elif text.startswith("!"):
            self._run_own(own_code.source(text), tell=not text.startswith("!!"))
        elif text:
            self.send(text)

    def _attempt(self, act: Callable[[], object]) -> None:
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

    def _open(self, text: str, named: dict[str, Any], notes: Sequence[str]) -> None:
        call = Call(self.conversation.peter, self.session, text, (), {}, self._caller)
        self._notes[call.open(opening=mentions.opening(call, named, notes)).record] = [*notes]
        self._to_attach.clear()
        self.work(self.session.wait)

    def _run_own(self, code: str, *, tell: bool) -> None:
        if not code:
            raise UsageError("Put Python after the !, such as !len(df).")
        try:
            with self.front.released():
                ran = own_code.run(code, self.session.workspace)
        except SystemExit:
            self.is_over = True
            return
        self.has_failed |= ran.error is not None
        if ran.finished:
            self.own_code.setdefault(len(self.conversation.history.records), []).append(
                ran.finished
            )
        if tell:
            is_private = self.conversation.options.context == "schema"
            self.conversation.notes.append(own_code.note(code, ran, withhold=is_private))

    def _show_pending(self) -> None:
        if not (pending := self.session.pending):
            return
        if self.session.status != "blocked":
            self.say(
                "  Code was held back. /approve shows it and asks; /plan leaves plan mode.", "dim"
            )
            return
        ways = "/approve asks you." if self.front.can_ask else "Piped input cannot answer."
        rules = "".join(f", or /permissions allow {rule}" for rule in pending.rules)
        self.say(str(pending))
        self.say(f"Not run: it needs approval. {ways} Or use /mode{rules}, then /retry.", "warn")

    def _save(self) -> None:
        if script := self.script:
            self.script = None  # after a failure, until /doc names another
            caveat = script.update()
            self.script = script
            self.say(caveat, "warn") if caveat else None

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
