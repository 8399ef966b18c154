"""Commands that only look."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...._agent.opening import Opening
from ...._agent.session import Internals
from ...._core import extensions
from ...._core.errors import UsageError, choose
from ...._core.model import Request
from ...._core.tools import ToolSource
from ...rendering.text import counted, shortened, wrapped
from ...rendering.transcript import call_row, spending

if TYPE_CHECKING:
    from ..console import Console


def recap(console: Console) -> None:
    """Show the number of turns and the last prompt, if there is one."""
    if head := Internals(console.session).conversation.history.head:
        turns = counted(console.session.turns, "turn")
        console.say(f"Going on after {turns}. The last: {shortened(head.prompt, 60)}", "dim")


def tools(console: Console, text: str) -> None:
    """List the model's tools."""
    tools = _next_request(console).tools
    console.tabulate((tool.name, tool.description.partition(". ")[0][:120]) for tool in tools)
    if not tools:
        console.say("The model has no tools.")


def mcp(console: Console, name: str) -> None:
    """List the MCP servers, or the tools of one."""
    offered = console.conversation.options.tools.offered(active(console, ToolSource))
    servers: dict[str, Any] = {s.name: s for s in offered if hasattr(s, "list_tools")}
    if name:
        tools = servers[choose("server", name, servers)].list_tools()
        console.tabulate((tool.name, shortened(tool.description, 120)) for tool in tools)
    elif servers:
        console.tabulate((name, f"{s.state} {s.error or ''}") for name, s in servers.items())
    else:
        console.say("No MCP servers. `peterlite mcp add` adds one.")


def calls(console: Console, number: str) -> None:
    """List the tool calls, or show one in full."""
    messages, front = console.session.messages, console.front
    calls = [call for message in messages for call in message.tool_calls]
    made = list(zip(calls, (m for m in messages if m.role == "tool"), strict=False))
    width = front.screen.width()
    if not number:
        for n, (call, result) in enumerate(made, 1):
            row = call_row(call, result.text, result.is_error, width - len(str(n)))
            front.show([[("dim", str(n)), *row]])
        console.say("/calls N shows one in full." if made else "No calls yet.", "dim")
        return
    if not (number.isdecimal() and 0 < int(number) <= len(made)):
        raise UsageError(f"There is no call {number}. /calls lists them.")
    call, result = made[int(number) - 1]
    for name, value in call.arguments.items():
        console.say(f"{call.name} {name}:", "bold")
        console.say("\n".join(f"  | {line}" for line in str(value).split("\n")))
    console.say("Result:", "bold")
    front.show(wrapped(result.text, width, first=("", "  ")))


def cost(console: Console, text: str) -> None:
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


def context(console: Console, text: str) -> None:
    """Show the estimated size of the next request."""
    rows = [(part, f"{size:,}") for part, size in _next_request(console).tokens.items()]
    console.say("Tokens in the next request, estimated:")
    console.tabulate([*rows, ("compacts at", f"{console.conversation.threshold():,}")])


def status(console: Console, text: str) -> None:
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


def checkpoints(console: Console, text: str) -> None:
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


def active(console: Console, kind: Any) -> list[Any]:
    """Return the session's active extensions of one kind."""
    with extensions.using(console.conversation.options.extensions):
        return list(extensions.active(kind))


def _next_request(console: Console) -> Request:
    conversation = console.conversation
    return Opening(conversation, "", conversation.options).request()
