"""What can follow a `/`. Each of ours is a thin layer over the session's public members."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

from ..._agent import skills, store
from ..._agent.commands import Command, templates
from ..._agent.conversation import Conversation
from ..._agent.opening import Opening
from ..._agent.session import Session, alive
from ..._core import extensions
from ..._core.errors import UsageError, choose, unknown
from ..._core.model import Request
from ..._core.tools import ToolSource
from ..._models.listing import providers
from ..._permissions.approval import Allow, ask_person
from ..._permissions.rules import permissions
from ..._system import settings
from . import setup
from .text import counted, shortened, wrapped
from .transcript import call_row, spending

if TYPE_CHECKING:
    from .console import Console

_HELP = {
    "help": "List commands and keys",
    "model [NAME]": "Show or change the model",
    "login [NAME]": "Set up a model, or sign in to a provider or an MCP server",
    "mode [MODE]": "Show or change what runs without asking",
    "plan [PROMPT]": "Enter or leave plan mode",
    "approve": "Be asked about code that was held back",
    "permissions [allow|ask|deny|remove RULE]": "Show or change the rules",
    "tools": "List the model's tools",
    "skills [NAME]": "List skills, or open one",
    "mcp [NAME]": "List MCP servers, or one's tools",
    "calls [N]": "List the tool calls, or show one in full",
    "cost": "Show what was spent",
    "context": "Show the size of the next request",
    "compact": "Summarise the conversation",
    "status": "Show the session",
    "undo [force|preview]": "Take back the last turn",
    "redo [force|preview]": "Take back the last undo",
    "rewind N": "Keep the first N turns",
    "checkpoints": "List the turns and their changes",
    "retry": "Undo the last turn and send it again",
    "fork": "Go on in a copy of the session",
    "resume [ID]": "List sessions, or switch to one",
    "clear": "Start a new conversation on the same variables",
    "doc [FILE|off]": "Keep the session in a script that replays",
    "export FILE": "Write its code as plain Python",
    "exit": "Leave, as Ctrl-D does",
}
_OURS = {usage.partition(" ")[0]: usage for usage in _HELP}
_ALIASES = {"quit": "exit", "q": "exit", "": "help"}
_KEYS = {
    "@name, @file": "Attach a variable or a file",
    "!code": "Run Python and tell the agent; !!code does not tell it",
    "Alt-Enter": "A new line, as does \\ before Enter",
    "Tab": "Complete after @, ! and /",
    "While it works": "Enter steers, Tab queues, Up takes back, Ctrl-C pauses",
}
_MODES = {
    "plan": "Looks, and changes nothing",
    "manual": "Asks before changing anything that exists",
    "edits": "Also writes the project's files unasked",
    "auto": "Asks only about what is critical or secret",
    "yolo": "Asks about almost nothing",
}
_EFFECTS = ("allow", "ask", "deny", "remove")
_MOVES = ("force", "preview")
_PARTS = ("conversation", "workspace")
_LISTED_SESSIONS = 15


class Commands:
    def __init__(self, console: Console) -> None:
        self._console, self._say, self._table = console, console.say, console.tabulate
        self._before_plan = "manual"

    @property
    def _session(self) -> Session:
        return self._console.session

    def all(self) -> dict[str, tuple[str, Callable[[str], object]]]:
        """By name: what it does, and the function. Nothing replaces one of ours."""
        found: dict[str, tuple[str, Callable[[str], object]]] = {
            name: (template.help, partial(self._expand, template.expand))
            for name, template in templates().items()
        }
        found |= {c.name: (c.help, partial(self._registered, c)) for c in self._active(Command)}
        return found | {name: (_HELP[x], getattr(self, f"_{name}")) for name, x in _OURS.items()}

    def arguments(self, name: str) -> Iterable[str]:
        """For completion."""
        if name == "skills":
            return self._available_skills()
        words = {"mode": _MODES, "permissions": _EFFECTS, "undo": _MOVES, "redo": _MOVES}
        return words.get(name, ())

    def run(self, name: str, text: str) -> None:
        name = _ALIASES.get(name, name)
        if name in _OURS:  # even when a template or an extension is broken
            if text and _OURS[name] == name:
                raise UsageError(f"/{name} takes nothing after it.")
            getattr(self, f"_{name}")(text)
        elif name in (known := self.all()):
            known[name][1](text)
        else:
            problem = unknown("command", f"/{name}", (f"/{other}" for other in known))
            raise UsageError(f"{problem.partition(' Choose from')[0]} /help lists them.")

    def recap(self) -> None:
        if head := self._session._conversation.history.head:
            turns = counted(self._session.turns, "turn")
            self._say(f"Going on after {turns}. The last: {shortened(head.prompt, 60)}", "dim")

    def _active(self, kind: Any) -> list[Any]:
        with extensions.using(self._console.conversation.options.extensions):
            return list(extensions.active(kind))

    def _expand(self, expand: Callable[[str], str], text: str) -> None:
        self._console.send(expand(text))

    def _registered(self, command: Command, text: str) -> None:
        with self._console.front.released():
            result = command.function(self._session if self._session.turns else None, text)
        if result is not None:
            self._say(str(result))

    def _help(self, text: str) -> None:
        short = {
            name: usage.replace("allow|ask|deny|remove RULE", "…") for name, usage in _OURS.items()
        }
        known = self.all()
        names = [*_OURS, *(name for name in known if name not in _OURS)]
        rows = [(f"/{short.get(name, name)}", known[name][0]) for name in names]
        self._table([*rows, ("", ""), *_KEYS.items()])

    def _model(self, name: str) -> None:
        self._console.set_options(model=name or None)
        self._say(f"Model: {self._console.model_name or 'none is set up'}")
        route = self._console.model_name.partition("/")[0]
        for entry in providers():
            if entry.name == route and not entry.ready:
                self._say(f"It is not ready ({entry.status}). Try /login {route}.", "warn")
        if not name:
            self._say("/model NAME takes an alias or provider/id. /login sets one up.", "dim")

    def _login(self, name: str) -> None:
        if not (name or self._console.front.can_ask):
            raise UsageError("Choosing a model needs a terminal. Use /model NAME.")
        self._console.sign_in(name) if name else setup.walk_through(self._console)
        self._console.set_options()

    def _mode(self, name: str) -> None:
        before = self._session.mode
        self._console.set_options(mode=name or None)
        now = self._session.mode
        self._before_plan = self._before_plan if before == "plan" else before
        if not name:
            self._table((f"{'•' if m == now else ' '} {m}", does) for m, does in _MODES.items())
        elif now != name:
            self._say(f"The administrator's policy allows at most {now} mode.", "warn")
        else:
            self._say(f"Mode: {now}. {_MODES[now]}.")

    def _plan(self, prompt: str) -> None:
        self._mode(self._before_plan if self._session.mode == "plan" and not prompt else "plan")
        if prompt:
            self._console.send(prompt)

    def _approve(self, text: str) -> None:
        session = self._session
        if session.pending is None:
            raise UsageError("Nothing awaits approval.")
        if (answer := ask_person(session.pending)) is None:
            raise UsageError("There was no answer, so nothing ran.")
        session.approve(answer._rules) if isinstance(answer, Allow) else session.deny(answer.reason)
        if session._has_work:
            self._console.work(session.wait)

    def _permissions(self, text: str) -> None:
        granted = self._console.conversation.granted
        if text:
            effect, _, rule = text.partition(" ")
            changes: dict[str, Any] = {choose("change", effect, _EFFECTS): rule.strip()}
            is_granted = effect == "remove" and any(r.text == rule.strip() for r in granted)
            granted[:] = [r for r in granted if not (is_granted and r.text == rule.strip())]
            permissions(**{} if is_granted else changes)
        rules = [*settings.current().rules, *((r.effect, r.text, r.origin) for r in granted)]
        self._say(f"Mode: {self._session.mode}." + " There are no rules." * (not rules))
        self._table((f"{effect} {rule}", str(origin)) for effect, rule, origin in rules)
        if not text:
            self._say("/permissions allow|ask|deny|remove RULE changes them.", "dim")

    def _next_request(self) -> Request:
        conversation = self._console.conversation
        return Opening(conversation, "", conversation.options).request()

    def _tools(self, text: str) -> None:
        tools = self._next_request().tools
        self._table((tool.name, tool.description.partition(". ")[0][:120]) for tool in tools)
        self._say("The model has no tools.") if not tools else None

    def _available_skills(self) -> dict[str, Any]:
        with extensions.using(self._console.conversation.options.extensions):
            return skills.available()

    def _skills(self, name: str) -> None:
        found = self._available_skills()
        if name:
            self._console.set_options(skills=choose("skill", name, found))
            self._say(f"The skill {name} goes with your next prompt.")
        elif found:
            self._table((name, shortened(x.description, 120)) for name, x in found.items())
        else:
            self._say("No skills. Each is a folder with a SKILL.md, in .peterlite/skills/.")

    def _mcp(self, name: str) -> None:
        offered = self._console.conversation.options.tools.offered(self._active(ToolSource))
        servers: dict[str, Any] = {s.name: s for s in offered if hasattr(s, "list_tools")}
        if name:
            tools = servers[choose("server", name, servers)].list_tools()
            self._table((tool.name, shortened(tool.description, 120)) for tool in tools)
        elif servers:
            self._table((name, f"{s.state} {s.error or ''}") for name, s in servers.items())
        else:
            self._say("No MCP servers. `peterlite mcp add` adds one.")

    def _calls(self, number: str) -> None:
        messages, front = self._session.messages, self._console.front
        calls = [call for message in messages for call in message.tool_calls]
        made = list(zip(calls, (m for m in messages if m.role == "tool"), strict=False))
        width = front.screen.width()
        if not number:
            for n, (call, result) in enumerate(made, 1):
                row = call_row(call, result.text, result.is_error, width - len(str(n)))
                front.show([[("dim", str(n)), *row]])
            self._say("/calls N shows one in full." if made else "No calls yet.", "dim")
            return
        if not (number.isdecimal() and 0 < int(number) <= len(made)):
            raise UsageError(f"There is no call {number}. /calls lists them.")
        call, result = made[int(number) - 1]
        for name, value in call.arguments.items():
            self._say(f"{call.name} {name}:", "bold")
            self._say("\n".join(f"  | {line}" for line in str(value).split("\n")))
        self._say("Result:", "bold")
        front.show(wrapped(result.text, width, first=("", "  ")))

    def _cost(self, text: str) -> None:
        rows = []
        for what in ("agent", "model"):
            spent = self._session.usage_by(what)
            if len(spent) > 1 or what == "model":
                rows += [(name, spending(usage)) for name, usage in spent.items()]
        total = self._session.usage
        tokens = f"{total.input_tokens:,} in ({total.cache_read_tokens:,} cached), "
        rows += [("Total", spending(total)), ("Tokens", f"{tokens}{total.output_tokens:,} out")]
        self._table(rows)

    def _context(self, text: str) -> None:
        rows = [(part, f"{size:,}") for part, size in self._next_request().tokens.items()]
        self._say("Tokens in the next request, estimated:")
        self._table([*rows, ("compacts at", f"{self._console.conversation.threshold():,}")])

    def _compact(self, text: str) -> None:
        self._console.work(self._session.compact)

    def _status(self, text: str) -> None:
        console, session = self._console, self._session
        journal = console.conversation.history.journal
        rows = {
            "Session": f"{session.id}, {counted(session.turns, 'turn')}, {session.status}",
            "Model": console.model_name or "none is set up",
            "Mode": session.mode,
            "Context": console.conversation.options.context,
            "Spent": spending(session.usage),
            "Project": str(console.conversation.project),
            "Stored": str(journal.path) if journal else "no",
            "Script": str(console.script.path) if console.script else "none; see /doc",
        }
        self._table(rows.items())

    def _undo(self, text: str) -> None:
        self._move("undo", self._session.undo, text.split(), _PARTS)

    def _redo(self, text: str) -> None:
        self._move("redo", self._session.redo, text.split(), ())

    def _rewind(self, text: str) -> None:
        turn, *words = text.split() or [""]
        if not turn.removeprefix("-").isdecimal():
            self._checkpoints("")
            self._say("/rewind N keeps the first N turns, and /rewind 0 none.", "dim")
            return
        self._move(f"rewind {turn}", partial(self._session.rewind, int(turn)), words, _PARTS)

    def _move(self, name: str, move: Any, words: list[str], parts: tuple[str, ...]) -> None:
        words = [choose("word", word.lstrip("-"), (*_MOVES, *parts)) for word in words]
        report = move(**{"restore" if w in parts else w: w if w in parts else True for w in words})
        told = repr(report).replace("force=True", f"/{name} force")
        self._say(told, "" if report.complete else "warn")
        if not report.preview:
            self._say(f"The conversation has {counted(self._session.turns, 'turn')}.", "dim")

    def _checkpoints(self, text: str) -> None:
        entries, front = self._session.checkpoints, self._console.front
        for entry in entries:
            label = f"{entry.turn or '-'}  {entry.time:%H:%M}  " + "(undone) " * entry.undone
            width = front.screen.width()
            front.show([[("accent", label), ("", shortened(entry.prompt, width - len(label)))]])
            if entry.changes and not entry.undone:
                front.show(wrapped(repr(entry.changes), width, "dim", ("", "   ")))
        self._say("No turns yet.") if not entries else None

    def _retry(self, text: str) -> None:
        self._console.send_again()

    def _fork(self, text: str) -> None:
        console, original = self._console, self._session
        own, notes = console.own_code, console.conversation.notes
        self._leave_for(original.fork(), "Forked: what the agent changes now stays in the fork.")
        console.conversation.notes = list(notes)
        kept = [0, *(record.id for record in original._conversation.history.branch())]
        for number, code in sorted(own.items()):  # the fork has no undone turns
            console.own_code.setdefault(sum(n <= number for n in kept) - 1, []).extend(code)

    def _clear(self, text: str) -> None:
        old = self._console.conversation
        new = Conversation(old.options, old.overlay or old.workspace, old.peter)
        new.veil = old.veil
        self._leave_for(Session(new), "This is a new conversation. Your variables remain.")

    def _resume(self, id: str) -> None:
        if not id:
            found = store.sessions()[:_LISTED_SESSIONS]
            self._table((x.id, f"{x.time:%d %b %H:%M}  {shortened(x.prompt, 45)}") for x in found)
            self._say("/resume ID switches to one." if found else "No sessions yet.", "dim")
            return
        if any(name.startswith(id) for name in list(alive)):
            session = store.resume(id)
        else:  # it is stored, and goes on under what this console was given
            ours = self._console.conversation.options
            kept = {name: getattr(ours, name) for name in ("mode", "approve", "extensions")}
            session = store.resume(id, self._session.workspace, **kept)
            theirs = session._conversation.options
            theirs.tools, theirs.budget = ours.tools, ours.budget
            theirs.context = "schema" if ours.context == "schema" else theirs.context
            theirs.model = theirs.model if theirs.model.name != "default" else ours.model
        self._leave_for(session, f"Resumed {session.id}.")
        self.recap()

    def _leave_for(self, session: Session, news: str) -> None:
        console, left = self._console, self._session
        console.switch_to(session)
        self._say(news)
        if left.turns and left is not session:
            self._say(f"/resume {left.id} goes back.", "dim")
        if console.script and console.script.session is not session:
            self._doc("off")

    def _doc(self, name: str) -> None:
        from .saving import Script

        console, script = self._console, self._console.script
        if name and name != "off":
            script = console.script = Script(name.strip("\"'"), self._session, console.own_code)
        if script is None:
            self._say("Nothing is being saved. /doc FILE.py keeps this session in a new script.")
        elif name == "off":
            console.script = None
            self._say(f"{script.path.name} is no longer updated.")
        else:
            self._say(f"{script.path.name} holds this session, and follows it until /doc off.")

    def _export(self, name: str) -> None:
        from .saving import export

        if not name:
            raise UsageError("Name a new file: /export analysis.py")
        path = export(name.strip("\"'"), self._session, self._console.own_code)
        self._say(f"Wrote {path}, which needs no peterlite.")

    def _exit(self, text: str) -> None:
        self._console.is_over = True
