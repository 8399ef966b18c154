"""The `ask` tool: one question to the person at the terminal."""

from __future__ import annotations

from .._core.tools import Outcome, Tool, failure
from .._system import terminal
from .._workspace.capture import as_host
from .files import TEXT, parameters


def ask(question: str) -> str | Outcome:
    """Put a question to the person at the terminal, and return the answer."""
    with as_host():
        answer = terminal.ask(f"\n{question}\n> ") if terminal.is_present() else None
    if answer is None:
        return failure("unanswered", "Nobody is there. Choose sensibly, and say what you assumed.")
    return answer or "(The user gave no answer.)"


ASK = Tool(
    "ask",
    "Ask the user a question, only when the data cannot answer it and a wrong guess would matter.",
    parameters({"question": TEXT}),
    ask,
    recorded=True,
)
