"""Commands that change how the session runs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...._agent.session import Internals
from ...._agent.skills import available
from ...._core import extensions
from ...._core.errors import UsageError, choose
from ...._models.listing import providers
from ...._permissions.approval import Allow, ask_person
from ...._permissions.rules import permissions as change_rules
from ...._system import settings
from ...rendering.text import shortened
from .. import setup

if TYPE_CHECKING:
    from ..console import Console

MODES = {
    "plan": "Looks, and changes nothing",
    "manual": "Asks before changing anything that exists",
    "edits": "Also writes the project's files unasked",
    "auto": "Asks only about what is critical or secret",
    "yolo": "Asks about almost nothing",
}
EFFECTS = ("allow", "ask", "deny", "remove")


def model(console: Console, name: str) -> None:
    """Show or change the model."""
    console.set_options(model=name or None)
    console.say(f"Model: {console.model_name or 'none is set up'}")
    route = console.model_name.partition("/")[0]
    for entry in providers():
        if entry.name == route and not entry.ready:
            console.say(f"It is not ready ({entry.status}). Try /login {route}.", "warn")
    if not name:
        console.say("/model NAME takes an alias or provider/id. /login sets one up.", "dim")


def login(console: Console, name: str) -> None:
    """Sign in to a provider, or help the user choose a model."""
    if not (name or console.front.can_ask):
        raise UsageError("Choosing a model needs a terminal. Use /model NAME.")
    if name:
        console.sign_in(name)
    else:
        setup.walk_through(console)
    console.set_options()


def mode(console: Console, name: str) -> None:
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


def plan(console: Console, prompt: str) -> None:
    """Enter or leave plan mode, and send the prompt if there is one."""
    is_leaving = console.session.mode == "plan" and not prompt
    mode(console, console.mode_before_plan if is_leaving else "plan")
    if prompt:
        console.send(prompt)


def approve(console: Console, text: str) -> None:
    """Ask the user about the pending call, and go on with their answer."""
    session = console.session
    if session.pending is None:
        raise UsageError("Nothing awaits approval.")
    if (answer := ask_person(session.pending)) is None:
        raise UsageError("There was no answer, so nothing ran.")
    if isinstance(answer, Allow):
        session.approve(answer.rules)
    else:
        session.deny(answer.reason)
    if Internals(session).has_work:
        console.work(session.wait)


def permissions(console: Console, text: str) -> None:
    """Show or change the permission rules."""
    granted = console.conversation.granted
    if text:
        effect, _, rule = text.partition(" ")
        rule = rule.strip()
        change: dict[str, Any] = {choose("change", effect, EFFECTS): rule}
        if effect == "remove" and any(r.text == rule for r in granted):  # by answering "always"
            granted[:] = [r for r in granted if r.text != rule]
        else:
            change_rules(**change)
    rules = [*settings.current().rules, *((r.effect, r.text, r.origin) for r in granted)]
    remark = "" if rules else " There are no rules."
    console.say(f"Mode: {console.session.mode}.{remark}")
    console.tabulate((f"{effect} {rule}", str(origin)) for effect, rule, origin in rules)
    if not text:
        console.say("/permissions allow|ask|deny|remove RULE changes them.", "dim")


def available_skills(console: Console) -> dict[str, Any]:
    """Return the skills that this session can use, by name."""
    with extensions.using(console.conversation.options.extensions):
        return available()


def skills(console: Console, name: str) -> None:
    """List the skills, or open one for the next prompt."""
    found = available_skills(console)
    if name:
        with extensions.using(console.conversation.options.extensions):
            console.set_options(skills=choose("skill", name, found))
        console.say(f"The skill {name} goes with your next prompt.")
    elif found:
        console.tabulate((name, shortened(x.description, 120)) for name, x in found.items())
    else:
        console.say("No skills. Each is a folder with a SKILL.md, in .peterlite/skills/.")
