"""The console's `/` commands, and the choice of a first model that `/login` offers."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from .._agent import store
from .._agent.conversation import Conversation
from .._agent.options import Options, lower_limits
from .._agent.prepared_prompt import PreparedPrompt
from .._agent.session import Internals, Session, alive
from .._agent.skills import available
from .._agent.templates import Command, Template, templates
from .._core import extensions
from .._core.errors import PeterError, UsageError, choose
from .._core.model import Model, Request
from .._core.tools import ToolSource
from .._features.scripts.saving import SessionScript, about_masks, export_session
from .._models import provider
from .._models.choose import DefaultModel, NoModelError, OnlyModel, name_if_chosen, resolve
from .._models.listing import providers
from .._permissions.approval import Allow, ask_person
from .._permissions.rules import permissions as change_rules
from .._system import settings, terminal
from .._system.settings_schema import CONTEXTS
from .._tools import Selection
from .._workspace.changes import counted
from .._workspace.undo.report import CONFLICT, LEFT_ALONE, Report
from .markdown import column_changes
from .rendering import shortened, wrapped
from .transcript import call_row, code_step, spending

if TYPE_CHECKING:
    from .console import Console

T = TypeVar("T")
_ROUTES = {
    "anthropic": "Claude, with an API key",
    "openai": "GPT, with an API key",
    "gemini": "Gemini, with an API key",
    "chatgpt": "a ChatGPT plan, signing in with a browser",
    "ollama": "a model that Ollama serves here",
    "address": "any server with OpenAI's chat API",
}
_LISTED_MODELS = 20


def resolved_model(console: Console, model: Model) -> Model | None:
    """Return the model that `model` resolves to, or None if none is set up. Send nothing."""
    if not isinstance(model, DefaultModel):
        return model
    try:
        return _run_steps(console, model.choose(Request(())))
    except NoModelError:
        return None


def set_up_model(console: Console) -> None:
    """Help the user choose a model, and offer to save it as their default."""
    while (route := _pick(console, _ROUTES, "Number or provider/id (Enter skips): ")) is not None:
        try:
            chosen = _prepare_provider(console, route)
            if chosen is None:
                continue
            console.set_options(model=chosen["model"])
        except PeterError as error:
            console.say(str(error), "bad")
            continue
        console.say(f"Using {console.model_name}.")
        if (terminal.ask("Keep it as your default? [y/N] ") or "").lower() in ("y", "yes"):
            settings.configure("user", **chosen)
            console.say("It is saved in your settings.", "dim")
        return
    console.say("/login comes back to this. !code works without a model.", "dim")


def _prepare_provider(console: Console, route: str) -> dict[str, Any] | None:
    """Ask for what a provider needs, and return the settings that select its model."""
    chosen: dict[str, Any] = {}
    if route == "address":
        console.say("Such as http://localhost:8080/v1. /login local stores a key for it.", "dim")
        if not (address := terminal.ask("Address: ")):
            return None
        route = "local"
        chosen["providers"] = {"local": {"api": "openai-chat", "base_url": address}}
        settings.configure(**chosen)
    model = resolve(route)
    name = route.partition("/")[0]
    if any(entry.name == name and not entry.ready for entry in providers()):
        console.sign_in(name)
    if isinstance(model, OnlyModel):
        from .._models.remote import served

        ids = _run_steps(console, served(provider.named(name), Request(())))
        choices = dict.fromkeys(ids[:_LISTED_MODELS], "")
        picked = ids[0] if len(ids) == 1 else _pick(console, choices, "Which model? ")
        if picked is None:
            return None
        route = f"{name}/{picked}"
    return {**chosen, "model": route}


def _pick(console: Console, choices: dict[str, str], question: str) -> str | None:
    names: Sequence[str] = list(choices)
    console.tabulate((f"{number} {name}", choices[name]) for number, name in enumerate(names, 1))
    while (answer := terminal.ask(question)) and answer.isdecimal():
        if 0 < int(answer) <= len(names):
            return names[int(answer) - 1]
    return answer or None


def _run_steps(console: Console, steps: Generator[Any, None, T]) -> T:
    """Run a generator to its result, showing its notices of where data will go."""
    while True:
        try:
            console.say(next(steps).text, "dim")
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]


def recap(console: Console) -> None:
    """Show the number of turns and the last prompt, if there is one."""
    if head := console.conversation.history.head:
        turns = counted(console.session.turns, "turn")
        console.say(f"Going on after {turns}. The last: {shortened(head.prompt, 60)}", "dim")


def _do_tools(console: Console, text: str) -> None:
    """List the model's tools."""
    tools = _next_request(console).tools
    console.tabulate((tool.name, tool.description.partition(". ")[0][:120]) for tool in tools)
    if not tools:
        console.say("The model has no tools.")


def _do_mcp(console: Console, name: str) -> None:
    """List the MCP servers, or the tools of one."""
    offered = console.conversation.options.tools.offered(_active_extensions(console, ToolSource))
    servers: dict[str, Any] = {s.name: s for s in offered if hasattr(s, "list_tools")}
    if name:
        tools = servers[choose("server", name, servers)].list_tools()
        console.tabulate((tool.name, shortened(tool.description, 120)) for tool in tools)
    elif servers:
        console.tabulate((name, f"{s.state} {s.error or ''}") for name, s in servers.items())
    else:
        console.say("No MCP servers. `peterlite mcp add` adds one.")


def _do_calls(console: Console, number: str) -> None:
    """List the tool calls, or show one in full."""
    front = console.front
    made = [
        (call, result, code_step(record, call))
        for record in console.conversation.history.branch()
        for call, result in zip(
            (call for message in record.messages for call in message.tool_calls),
            (message for message in record.messages if message.role == "tool"),
            strict=False,
        )
    ]
    width = front.screen.width()
    if not number:
        for n, (call, result, step) in enumerate(made, 1):
            row = call_row(call, result.text, result.is_error, width - len(str(n)), step)
            front.show([[("dim", str(n)), *row]])
        console.say("/calls N shows one in full." if made else "No calls yet.", "dim")
        return
    if not (number.isdecimal() and 0 < int(number) <= len(made)):
        raise UsageError(f"There is no call {number}. /calls lists them.")
    call, result, _ = made[int(number) - 1]
    for name, value in call.arguments.items():
        console.say(f"{call.name} {name}:", "bold")
        console.say("\n".join(f"  | {line}" for line in str(value).split("\n")))
    console.say("Result:", "bold")
    front.show(wrapped(result.text, width, first=("", "  ")))


def _do_cost(console: Console, text: str) -> None:
    """Show what the session has spent."""
    rows = []
    for what in ("agent", "model"):
        spent = console.session.usage_by(what)
        if len(spent) > 1 or what == "model":
            rows += [(name, spending(usage)) for name, usage in spent.items()]
    total = console.session.usage
    tokens = f"{total.input_tokens:,} in ({total.cache_read_tokens:,} cached), "
    rows += [("Total", spending(total)), ("Tokens", f"{tokens}{total.output_tokens:,} out")]
    console.tabulate(rows)


def _do_context(console: Console, text: str) -> None:
    """Show the estimated size of the next request."""
    rows = [(part, f"{size:,}") for part, size in _next_request(console).tokens.items()]
    console.say("Tokens in the next request, estimated:")
    console.tabulate([*rows, ("compacts at", f"{console.conversation.threshold():,}")])


def _do_status(console: Console, text: str) -> None:
    """Show the session's model, mode, cost and files."""
    session = console.session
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
    console.tabulate(rows.items())


def _do_checkpoints(console: Console, text: str) -> None:
    """List the turns and what each changed."""
    entries, front = console.session.checkpoints, console.front
    for entry in entries:
        label = f"{entry.turn or '-'}  {entry.time:%H:%M}  "
        if entry.undone:
            label += "(undone) "
        width = front.screen.width()
        front.show([[("accent", label), ("", shortened(entry.prompt, width - len(label)))]])
        if entry.changes and not entry.undone:
            front.show(wrapped(repr(entry.changes), width, "dim", ("", "   ")))
    if not entries:
        console.say("No turns yet.")


def _do_diff(console: Console, number: str) -> None:
    """Show what the last turn, or turn N, did to the data."""
    turns = {str(entry.turn): entry for entry in console.session.checkpoints if entry.turn}
    if number and number not in turns:
        raise UsageError(f"There is no turn {number}. /checkpoints lists them.")
    changes = turns[number].changes if number else console.session.changes
    console.say(repr(changes) if changes else "No changes.")
    if changes:
        for name, diff in changes.tables.items():
            if columns := column_changes(diff):
                console.say(f"\nThe columns of {name}", "bold")
                console.tabulate(columns)


def _active_extensions(console: Console, kind: Any) -> list[Any]:
    """Return the session's active extensions of one kind."""
    with extensions.using(console.conversation.options.extensions):
        return list(extensions.active(kind))


def _next_request(console: Console) -> Request:
    conversation = console.conversation
    return PreparedPrompt(conversation, "", conversation.options).request()


MODES = {
    "plan": "Looks, and changes nothing",
    "manual": "Asks before changing anything that exists",
    "edits": "Also writes the project's files unasked",
    "auto": "Asks only about what is critical or secret",
    "yolo": "Asks about almost nothing",
}
RULE_ACTIONS = ("allow", "ask", "deny", "remove")


def _do_model(console: Console, name: str) -> None:
    """Show or change the model."""
    console.set_options(model=name or None)
    console.say(f"Model: {console.model_name or 'none is set up'}")
    route = console.model_name.partition("/")[0]
    for entry in providers():
        if entry.name == route and not entry.ready:
            console.say(f"It is not ready ({entry.status}). Try /login {route}.", "warn")
    if not name:
        console.say("/model NAME takes an alias or provider/id. /login sets one up.", "dim")


def _do_login(console: Console, name: str) -> None:
    """Sign in to a provider, or help the user choose a model."""
    if not (name or console.front.can_ask):
        raise UsageError("Choosing a model needs a terminal. Use /model NAME.")
    if name:
        console.sign_in(name)
    else:
        set_up_model(console)
    console.set_options()


def _do_mode(console: Console, name: str) -> None:
    """Show or change the permission mode."""
    before = console.session.mode
    console.set_options(mode=name or None)
    now = console.session.mode
    if before != "plan":
        console.mode_before_plan = before
    if not name:
        console.tabulate((f"{'•' if m == now else ' '} {m}", does) for m, does in MODES.items())
    elif now != name:
        console.say(f"The administrator's policy allows at most {now} mode.", "warn")
    else:
        console.say(f"Mode: {now}. {MODES[now]}.")


def _do_plan(console: Console, prompt: str) -> None:
    """Enter or leave plan mode, and send the prompt if there is one."""
    is_leaving = console.session.mode == "plan" and not prompt
    _do_mode(console, console.mode_before_plan if is_leaving else "plan")
    if prompt:
        console.send(prompt)


def _do_approve(console: Console, text: str) -> None:
    """Ask the user about the pending call, and go on with their answer."""
    session = console.session
    if session.pending is None:
        raise UsageError("Nothing awaits approval.")
    if (answer := ask_person(session.pending)) is None:
        raise UsageError("There was no answer, so nothing ran.")
    if isinstance(answer, Allow):
        session.approve(answer.rules, code=answer.code)
    else:
        session.deny(answer.reason)
    if Internals(session).has_work:
        console.work(session.wait)


def _do_permissions(console: Console, text: str) -> None:
    """Show or change the permission rules."""
    granted = console.conversation.granted
    if text:
        effect, _, rule = text.partition(" ")
        rule = rule.strip()
        change: dict[str, Any] = {choose("change", effect, RULE_ACTIONS): rule}
        if effect == "remove" and any(r.text == rule for r in granted):  # by answering "always"
            granted[:] = [r for r in granted if r.text != rule]
        else:
            change_rules(**change)
    rules = [*settings.current().rules, *((r.action, r.text, r.origin) for r in granted)]
    remark = "" if rules else " There are no rules."
    console.say(f"Mode: {console.session.mode}.{remark}")
    console.tabulate((f"{effect} {rule}", str(origin)) for effect, rule, origin in rules)
    if not text:
        console.say("/permissions allow|ask|deny|remove RULE changes them.", "dim")


def _available_skills(console: Console) -> dict[str, Any]:
    """Return the skills that this session can use, by name."""
    with extensions.using(console.conversation.options.extensions):
        return available()


def _do_skills(console: Console, name: str) -> None:
    """List the skills, or open one for the next prompt."""
    found = _available_skills(console)
    if name:
        with extensions.using(console.conversation.options.extensions):
            console.set_options(skills=choose("skill", name, found))
        console.say(f"The skill {name} goes with your next prompt.")
    elif found:
        console.tabulate((name, shortened(x.description, 120)) for name, x in found.items())
    else:
        console.say("No skills. Each is a folder with a SKILL.md, in .peterlite/skills/.")


MOVES = ("force", "preview")
_PARTS = ("conversation", "workspace")
_LISTED_SESSIONS = 15


def _do_compact(console: Console, text: str) -> None:
    """Summarise the history."""
    console.work(console.session.compact)


def _do_undo(console: Console, text: str) -> None:
    """Undo the last turn."""
    _move(console, "undo", console.session.undo, text.split(), _PARTS)


def _do_redo(console: Console, text: str) -> None:
    """Redo the last turn that was undone."""
    _move(console, "redo", console.session.redo, text.split(), ())


def _do_rewind(console: Console, text: str) -> None:
    """Keep the first N turns, or list the turns if no number is given."""
    turn, *words = text.split() or [""]
    if not turn.removeprefix("-").isdecimal():
        _do_checkpoints(console, "")
        console.say("/rewind N keeps the first N turns, and /rewind 0 none.", "dim")
        return
    _move(console, f"rewind {turn}", partial(console.session.rewind, int(turn)), words, _PARTS)


def _do_retry(console: Console, text: str) -> None:
    """Undo the last turn, and send its prompt again."""
    if text:
        choose("word", text.lstrip("-"), ("force",))
    console.send_again(force=bool(text))


def _do_fork(console: Console, text: str) -> None:
    """Switch to a fork of the session."""
    original = console.session
    own, notes = console.own_code, console.conversation.notes
    _switch_session(
        console, original.fork(), "Forked: what the agent changes now stays in the fork."
    )
    console.conversation.notes = list(notes)
    kept = [record.id for record in Internals(original).conversation.history.branch()]
    for number, code in sorted(own.items()):  # the fork has no undone turns
        turns_before = sum(id <= number for id in kept)
        console.own_code.setdefault(turns_before, []).extend(code)


def _do_clear(console: Console, text: str) -> None:
    """Start a new conversation on the same variables."""
    old = console.conversation
    new = Conversation(old.options, old.overlay or old.workspace, old.peter)
    new.schema_filter = old.schema_filter
    _switch_session(console, Session(new), "This is a new conversation. Your variables remain.")


def _do_resume(console: Console, id: str) -> None:
    """List the sessions, or switch to one."""
    if not id:
        found = store.sessions()[:_LISTED_SESSIONS]
        console.tabulate((x.id, f"{x.time:%d %b %H:%M}  {shortened(x.prompt, 45)}") for x in found)
        console.say("/resume ID switches to one." if found else "No sessions yet.", "dim")
        return
    if any(name.startswith(id) for name in list(alive)):
        session = store.resume(id)
    else:  # it is stored, and keeps its restrictions under what this console was given
        ours = console.conversation.options
        kept = {name: getattr(ours, name) for name in ("approve", "extensions")}
        session = store.resume(id, console.session.workspace, **kept)
        theirs = Internals(session).conversation.options
        theirs.mode = "plan" if theirs.mode == "plan" else ours.mode
        tools = Selection(theirs.tools.words, earlier=ours.tools)  # less those removed
        theirs.tools = tools.within(theirs.tools.limits)
        lowered = lower_limits(vars(theirs.budget), vars(Options().budget))
        theirs.budget = replace(ours.budget, **lower_limits(lowered, vars(ours.budget)))
        theirs.context = min(ours.context, theirs.context, key=CONTEXTS.index)
        if name_if_chosen(theirs.model) is None:
            theirs.model = ours.model
    _switch_session(console, session, f"Resumed {session.id}.")
    recap(console)


def _do_doc(console: Console, name: str) -> None:
    """Start or stop keeping the session in a script."""
    script = console.script
    if name and name != "off":
        script = console.script = SessionScript(
            name.strip("\"'"), console.session, console.own_code
        )
    if script is None:
        console.say("Nothing is being saved. /doc FILE.py keeps this session in a new script.")
    elif name == "off":
        console.script = None
        console.say(f"{script.path.name} is no longer updated.")
    else:
        console.say(f"{script.path.name} holds this session, and follows it until /doc off.")


def _do_export(console: Console, name: str) -> None:
    """Write the session's code as plain Python."""
    if not name:
        raise UsageError("Name a new file: /export analysis.py")
    path = export_session(console.session, name.strip("\"'"), console.own_code)
    console.say(f"Wrote {path}, which needs no peterlite.")
    for caveat in about_masks(path):
        console.say(caveat, "warn")


def _do_leave(console: Console, text: str) -> None:
    """Leave the console."""
    console.is_over = True


def _move(console: Console, name: str, move: Any, words: list[str], parts: tuple[str, ...]) -> None:
    """Undo, redo or rewind with the options that were typed, and show the report."""
    options: dict[str, Any] = {}
    for typed in words:
        word = choose("word", typed.lstrip("-"), (*MOVES, *parts))
        if word in parts:
            options["restore"] = word
        else:
            options[word] = True
    report = move(**options)
    console.say(repr(report), "" if report.complete else "warn")
    if needs_force(report):
        console.say(f"/{name} force overrides that.", "warn")
    if not report.preview:
        console.say(f"The conversation has {counted(console.session.turns, 'turn')}.", "dim")


def needs_force(report: Report) -> bool:
    """Tell whether an undo or a redo kept something that `force` would put back."""
    return any(item.outcome in (CONFLICT, LEFT_ALONE) for item in report.items)


def _switch_session(console: Console, session: Session, news: str) -> None:
    left = console.session
    console.switch_to(session)
    console.say(news)
    if left.turns and left is not session:
        console.say(f"/resume {left.id} goes back.", "dim")
    if console.script and console.script.session is not session:
        _do_doc(console, "off")


Handler = Callable[["Console", str], None]

_ALIASES = {"quit": "exit", "q": "exit", "": "help"}
_KEYS = {
    "@name, @file": "Attach a variable or a file",
    "!code": "Run Python and tell the agent; !!code does not tell it",
    "Alt-Enter": "A new line, as does \\ before Enter",
    "Tab": "Complete after @, ! and /",
    "While it works": "Enter steers, Tab queues, Up takes back, Ctrl-C pauses",
}


def known_commands(console: Console) -> dict[str, tuple[str, Handler, str]]:
    """Return every command by name. No template or extension replaces a built-in one."""
    found: dict[str, tuple[str, Handler, str]] = {
        name: ("", partial(_expand, template), template.help)
        for name, template in templates().items()
    }
    for command in _active_extensions(console, Command):
        found[command.name] = "", partial(_call, command), command.help
    return _BUILT_IN | {name: entry for name, entry in found.items() if name not in _BUILT_IN}


def command_arguments(console: Console, name: str) -> Iterable[str]:
    """Return the words that can follow a command, for completion."""
    if name == "skills":
        return _available_skills(console)
    words = {"mode": MODES, "permissions": RULE_ACTIONS, "retry": ["force"]}
    return MOVES if name in ("undo", "redo") else words.get(name, ())


def run_command(console: Console, name: str, text: str) -> None:
    """Run the named command with the text that follows it."""
    name = _ALIASES.get(name, name)
    # A broken template must not take /exit with it.
    commands = _BUILT_IN if name in _BUILT_IN else known_commands(console)
    choose("command", f"/{name}", [f"/{other}" for other in commands])
    takes, handler, _ = commands[name]
    if text and not takes and name in _BUILT_IN:
        raise UsageError(f"/{name} takes nothing after it.")
    handler(console, text)


def _expand(template: Template, console: Console, text: str) -> None:
    console.send(template.expand(text))


def _call(command: Command, console: Console, text: str) -> None:
    with console.front.released():
        result = command.function(console.session if console.session.turns else None, text)
    if result is not None:
        console.say(str(result))


def _do_help(console: Console, text: str) -> None:
    rows = [
        (f"/{name} {takes}", does) for name, (takes, _, does) in known_commands(console).items()
    ]
    console.tabulate([*((usage.strip(), does) for usage, does in rows), ("", ""), *_KEYS.items()])


# name: (what it takes, its function, what it does)
_BUILT_IN: dict[str, tuple[str, Handler, str]] = {
    "help": ("", _do_help, "List commands and keys"),
    "model": ("[NAME]", _do_model, "Show or change the model"),
    "login": ("[NAME]", _do_login, "Set up a model, or sign in"),
    "mode": ("[MODE]", _do_mode, "Show or change what runs unasked"),
    "plan": ("[PROMPT]", _do_plan, "Enter or leave plan mode"),
    "approve": ("", _do_approve, "Review held-back code"),
    "permissions": ("…", _do_permissions, "Show or change the rules"),
    "tools": ("", _do_tools, "List the model's tools"),
    "skills": ("[NAME]", _do_skills, "List skills, or open one"),
    "mcp": ("[NAME]", _do_mcp, "List MCP servers, or one's tools"),
    "calls": ("[N]", _do_calls, "List calls, or show one in full"),
    "cost": ("", _do_cost, "Show what was spent"),
    "context": ("", _do_context, "Size the next request"),
    "compact": ("", _do_compact, "Summarise the history"),
    "status": ("", _do_status, "Show the session"),
    "diff": ("[N]", _do_diff, "Show what a turn did to the data"),
    "undo": ("[force]", _do_undo, "Take back the last turn"),
    "redo": ("[force]", _do_redo, "Take back the last undo"),
    "rewind": ("N", _do_rewind, "Keep the first N turns"),
    "checkpoints": ("", _do_checkpoints, "List turns and changes"),
    "retry": ("[force]", _do_retry, "Undo, and send it again"),
    "fork": ("", _do_fork, "Go on in a copy"),
    "resume": ("[ID]", _do_resume, "List sessions, or switch to one"),
    "clear": ("", _do_clear, "Start afresh, keeping the variables"),
    "doc": ("[FILE]", _do_doc, "Keep the session in a script that replays"),
    "export": ("FILE", _do_export, "Write its code as plain Python"),
    "exit": ("", _do_leave, "Leave, as Ctrl-D does"),
}
