"""Walk a new user through choosing a model."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from ..._core.errors import PeterError
from ..._core.model import Model, Request
from ..._models import provider
from ..._models.choose import DefaultModel, NoModelError, OnlyModel, resolve
from ..._models.listing import providers
from ..._system import settings, terminal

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
_LISTED = 20


def actual(console: Console, model: Model) -> Model | None:
    """Return the model that `model` resolves to, or None if none is set up. Send nothing."""
    if not isinstance(model, DefaultModel):
        return model
    try:
        return _finished(console, model.choose(Request(())))
    except NoModelError:
        return None


def walk_through(console: Console) -> None:
    """Help the user choose a model, and offer to save it as their default."""
    while (route := _pick(console, _ROUTES, "Number or provider/id (Enter skips): ")) is not None:
        try:
            chosen = _prepared(console, route)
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


def _prepared(console: Console, route: str) -> dict[str, Any] | None:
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
        from ..._models.remote import served

        ids = _finished(console, served(provider.named(name), Request(())))
        choices = dict.fromkeys(ids[:_LISTED], "")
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


def _finished(console: Console, steps: Generator[Any, None, T]) -> T:
    """Run a generator to its result, showing its notices of where data will go."""
    while True:
        try:
            console.say(next(steps).text, "dim")
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
