"""The page of `peterlite serve`, in headless Chromium. Screenshots go to $LIVE_FOLDER/page."""

import os
import re
import shlex
import signal
import socket
import sys
from pathlib import Path

import pandas as pd
import pytest
from support import call, mcp_server, py
from support.browser import browser as browser
from support.browser import expect
from support.standing import Hold, agent_model, calling, echo, said, until

from peterlite import Event, Org, ProviderError, Reply
from peterlite._features.looper.history import CANCELLED_NOTE

pytestmark = pytest.mark.live

SHOTS = Path(os.environ.get("LIVE_FOLDER", "."), "page")
MARKUP = "<img src=x onerror=\"document.title='run'\"><script>document.title='run'</script>"
REPORT = r"""rows = [f"{shop},{n}" for shop, n in sales.items()]
open("report.csv", "w").write("\n".join(rows))"""

MARKDOWN = """\
## Sales by shop

**North** leads. See `sales`, and [the notes](https://example.test/notes).

| Shop | Units | Share |
|---|--:|--:|
| North | 412 | 52.2% |
| South | 377 | 47.8% |

1. Check the returns.
2. Send the report.

```
Traceback (most recent call last):
  File "<agent>", line 1, in <module>
    sales["west"]
    ~~~~~^^^^^^^^
KeyError: 'west'
```"""


def answer(request):
    text = said(request)[-1]
    if text.startswith("Run "):
        codes = text.removeprefix("Run ").split(" && ")
        return "Done." if request.messages[-1].role == "tool" else [py(code) for code in codes]
    if text.startswith("Report"):
        return MARKDOWN
    if text.startswith("Crash"):
        return calling(call("calc__die"))(request)
    if text.startswith("Add"):
        return calling(call("calc__get_sum", a=2**53 + 1))(request)
    if text.startswith("Fail"):
        return ProviderError(f"The model's server answered 503. {text}")
    if text.startswith("Which"):
        told = "North sold the most: 412 units, against 377 in the south."
        return (
            told if request.messages[-1].role == "tool" else py("max(sales, key=sales.get), sales")
        )
    if text.startswith("Save"):
        return calling(py(REPORT + text.partition(".")[2]))(request)
    return echo(request)


class Slow:
    name = "slow"

    def __init__(self):
        self.hold, self.turns = Hold(), []

    def stream(self, request):
        if request.tools and request.tools[0].name == "route":
            yield Reply()
            return
        self.turns.append(request)
        if said(request)[-1] == "Hurry.":
            yield Event("retry", "Rate limit reached; trying again in 20.0 s")
            self.hold()
        yield from [Event("text", "Wrong start"), Event("retry"), Event("text", "Once upon")]
        self.hold()
        yield from [Event("text", " a time."), Reply("Once upon a time.")]


@pytest.fixture
def org():
    frame = pd.DataFrame({"shop": ["north", "south", "west"], "units": [412, 377, None]})
    slow, spaces = Slow(), {"shops": {"sales": {"north": 412, "south": 377}, "df": frame}}
    with Org("org", models={"demo": agent_model(answer), "slow": slow}, workspaces=spaces) as made:
        made.server, made.slow, made.hold = made.serve(), slow, slow.hold
        made.shops = spaces["shops"]
        yield made
        slow.hold.release()


DESKTOP = {"viewport": {"width": 1180, "height": 760}}
PHONE = {"viewport": {"width": 375, "height": 740}, "has_touch": True, "color_scheme": "dark"}
on_a_phone = pytest.mark.parametrize("page", [PHONE], ids=["phone"], indirect=True)


@pytest.fixture
def page(browser, org, request):
    with browser.new_context(**getattr(request, "param", DESKTOP)) as context:
        expect.set_options(timeout=20_000)
        made, errors, fetched = context.new_page(), [], []
        context.on("weberror", lambda found: errors.append(found.error))
        context.on(
            "console", lambda line: "Failed to load" in line.text or errors.append(line.text)
        )
        context.on("request", lambda request: fetched.append(request.url))
        made.goto(org.server.page)
        yield made
        assert errors == [] and all(url.startswith(org.server.url) for url in fetched)


def shot(page, name):
    page.screenshot(path=SHOTS / f"{name}.png")


def click(page, name):
    page.get_by_role("button", name=name, exact=True).locator("visible=true").click()


def field(page, label):
    return page.get_by_role("textbox", name=re.compile(f"^{label}")).locator("visible=true")


def send(page, text):
    expect(page.locator("dialog[open]")).to_have_count(0)
    page.get_by_label("Message", exact=True).fill(text)
    click(page, "Send")


def test_creating_changing_stopping_and_removing_an_agent(org, page):
    org.skills.add({"name": "tone", "description": "How we write.", "text": "Plainly."})
    org.connections.create("calc", command=mcp_server.command())
    expect(page.get_by_text("No agents yet")).to_be_visible()
    assert org.server.token not in page.url
    shot(page, "empty")
    click(page, "New agent")
    field(page, "Name").fill("Analyst")
    page.get_by_label("Model").fill("nonsense")
    field(page, "Instructions").fill("Answer from the data.")
    for name in ("calc", "tone"):
        page.get_by_role("checkbox", name=name).check()
    page.get_by_label("Python").select_option("On the workspace shops")
    click(page, "Create")
    expect(page.locator("#agent-refusal")).to_contain_text("nonsense")
    shot(page, "create")
    page.get_by_label("Model").fill("demo")
    click(page, "Create")
    expect(page.locator("#about")).to_have_text("demo · Python on shops (manual) · calc")
    expect(page.locator("#text")).to_be_focused()
    page.keyboard.type("Hello\n")
    expect(page.locator("#messages > *")).to_have_text(["Hello", "re: Hello"])
    agent = org.agents.get("Analyst")
    assert (agent.instructions, agent.skills) == ("Answer from the data.", ["tone"])
    click(page, "Settings")
    page.get_by_label("Model").fill("slow")
    page.get_by_role("checkbox", name="calc").uncheck()
    click(page, "Save")
    expect(page.locator("#about")).to_have_text("slow · Python on shops (manual)")
    click(page, "Stop")
    expect(page.get_by_placeholder("Analyst is stopped")).to_be_visible()
    shot(page, "stopped")
    click(page, "Start")
    expect(page.get_by_placeholder("Message Analyst")).to_be_visible()
    page.on("dialog", lambda dialog: dialog.accept())
    click(page, "Settings")
    click(page, "Remove")
    expect(page.get_by_text("No agents yet")).to_be_visible()
    assert org.agents.list() == []


def test_tools_approvals_and_problems(org, page):
    agent = org.agents.create("Analyst", model="demo", workspace="shops")
    org.agents.stop(org.agents.create("Night desk", model="demo"))
    send(page, "Fail, please.")
    expect(page.locator("#problem")).to_contain_text("answered 503")
    shot(page, "problem")
    click(page, "+ New chat")
    send(page, "Which shop sold the most?")
    page.get_by_text("python: done").click()
    expect(page.locator("#messages details pre").last).to_contain_text("'north': 412")
    expect(page.get_by_text("North sold the most")).to_be_visible()
    send(page, "Save that as a report.")
    expect(page.locator(".question")).to_contain_text("report.csv")
    expect(page.locator("#messages summary").last).to_have_text("python: waiting for approval")
    page.reload()
    expect(page.locator("#messages summary").last).to_have_text("python: waiting for approval")
    expect(page.get_by_role("button", name="Allow")).to_be_enabled()
    shot(page, "approval")
    page.get_by_label("Reason").fill("Not yet.")
    click(page, "Deny")
    expect(page.locator(".assistant").last).to_contain_text("Not yet.")
    assert not Path("report.csv").exists()
    send(page, "Save it now.")
    click(page, "Allow")
    expect(page.locator("#activity")).to_be_hidden()
    assert agent.settled(30) and Path("report.csv").read_text() == "north,412\nsouth,377"
    page.get_by_role("button", name="Fail, please.").click()
    expect(page.locator("#problem")).to_be_visible()
    page.get_by_role("button", name="Retry").dblclick()
    expect(page.locator("#messages > *")).to_contain_text(
        ["Fail, please.", "Trying again.", "re: "]
    )
    expect(page.locator("#problem")).to_be_hidden()
    expect(page.locator("#banner")).to_be_hidden()


def test_a_reply_streams_and_a_cancelled_one_is_marked_and_dropped(org, page):
    org.agents.create("Storyteller", model="slow")
    send(page, "A story.")
    expect(page.locator(".assistant")).to_have_text("Once upon")
    click(page, "Cancel")
    expect(page.locator(".assistant")).to_have_count(0)
    send(page, "Again.")
    expect(page.locator(".assistant")).to_have_text("Once upon")
    expect(page.locator("#doing")).to_have_text("Thinking…")
    shot(page, "streaming")
    org.hold.release()
    expect(page.locator("#messages > *")).to_have_text(
        ["A story.", "Cancelled.", "Again.", "Once upon a time."]
    )
    assert said(org.slow.turns[-1]) == ["A story.", CANCELLED_NOTE, "Again."]


def test_coming_back_in_mid_reply_shows_its_beginning(org, page):
    org.agents.create("Storyteller", model="slow")
    send(page, "A story.")
    expect(page.locator(".assistant")).to_have_text("Once upon")
    click(page, "+ New chat")
    expect(page.locator(".assistant")).to_have_count(0)
    page.get_by_role("button", name="A story.").click()
    expect(page.locator("#messages > *")).to_have_text(["A story.", "Once upon"])
    page.reload()
    expect(page.locator("#messages > *")).to_have_text(["A story.", "Once upon"])


def test_a_rate_limit_is_named(org, page):
    org.agents.create("Storyteller", model="slow")
    send(page, "Hurry.")
    expect(page.locator("#doing")).to_contain_text("Rate limit reached")
    page.reload()
    expect(page.locator("#doing")).to_contain_text("Rate limit reached")
    expect(page.locator(".user")).to_have_text("Hurry.")
    shot(page, "rate-limit")
    org.hold.release()
    expect(page.locator("#activity")).to_be_hidden()


def test_a_double_click_answers_one_question(org, page):
    agent = org.agents.create("Analyst", model="demo", workspace="shops")
    send(page, "Run sales['west'] = 1 && sales.clear()")
    allow = page.get_by_role("button", name="Allow")
    expect(allow).to_be_enabled()
    # Each question must appear unable to take an answer, however late a second click comes.
    page.evaluate(
        """() => new MutationObserver(() => {
          window.canAnswer = document.querySelector(".question button:enabled") !== null;
        }).observe(document.getElementById("approvals"), { childList: true })"""
    )
    allow.click()
    expect(page.locator(".question")).to_contain_text("sales.clear()")
    assert page.evaluate("window.canAnswer") is False
    expect(allow).to_be_enabled()
    allow.hover()
    page.mouse.down(click_count=2)  # the second half of a double-click
    page.mouse.up(click_count=2)
    click(page, "Deny")
    expect(page.locator("#messages summary")).to_have_text(["python: done", "python: refused"])
    assert agent.settled(30) and org.shops["sales"] == {"north": 412, "south": 377, "west": 1}


@pytest.mark.parametrize("button", ["Cancel", "Stop"])
def test_cancel_and_stop_interrupt_code(org, page, button):
    agent = org.agents.create("Analyst", model="demo", workspace="shops")
    loop = (
        "import time\nopen('begun', 'w')\nfor _ in range(400):\n    time.sleep(0.1)\nsales.clear()"
    )
    send(page, f"Run {loop}")
    click(page, "Allow")
    until(Path("begun").exists)
    expect(page.locator("#messages summary")).to_have_text("python: running")
    click(page, button)
    expect(page.locator("#messages summary")).to_have_text("python: cancelled")
    expect(page.locator("#activity")).to_be_hidden()
    assert agent.settled(30) and len(org.shops["sales"]) == 2
    page.locator("#messages summary").click()
    shot(page, "cancelled")


def test_what_cannot_be_interrupted_shows_as_running(org, page):
    ours, theirs = socket.socketpair()
    org.agents.create("Analyst", model="demo", workspace={"send": theirs.sendall}, mode="auto")
    with ours, theirs:
        send(page, "Run send(bytes(50_000_000))")
        ours.recv(1)
        click(page, "Cancel")
        expect(page.locator("#doing")).to_contain_text("still running")
        click(page, "Stop")
        expect(page.locator(".tag.stopping")).to_be_visible()
        page.reload()
        expect(page.locator("#messages summary")).to_contain_text("still running")
        expect(page.locator("#doing")).to_contain_text("still running")
        shot(page, "still-running")
    expect(page.locator(".tag.stopped")).to_be_visible()
    expect(page.locator("#activity")).to_be_hidden()


def test_cancelling_a_call_that_waits_is_no_refusal(org, page):
    org.agents.create("Analyst", model="demo", workspace="shops")
    send(page, "Save that.")
    expect(page.locator(".question")).to_be_visible()
    click(page, "Cancel")
    expect(page.locator("#messages summary")).to_have_text("python: cancelled")
    expect(page.locator(".question")).to_have_count(0)
    expect(page.locator("#messages")).not_to_contain_text("Refused")


def test_replies_are_rendered_and_calls_show_their_diffs_and_figures(org, page):
    org.agents.create("Analyst", model="demo", workspace="shops")
    send(page, "Report.")
    expect(page.locator(".assistant td")).to_contain_text(["North", "412", "52.2%"])
    expect(page.locator(".assistant pre")).to_contain_text("KeyError")
    expect(page.locator(".assistant pre")).to_have_css("font-family", "ui-monospace, monospace")
    shot(page, "markdown")
    click(page, "+ New chat")
    send(page, "Run df.loc[0, 'units'] = 500; df['units'] = df['units'].fillna(0)")
    expect(page.locator(".question .receipt")).to_contain_text("412")
    expect(page.get_by_role("button", name="Allow")).to_be_enabled()
    shot(page, "diff")
    assert org.shops["df"]["units"][0] == 412
    click(page, "Allow")
    expect(page.locator(".assistant")).to_have_text("Done.")
    pytest.importorskip("matplotlib").use("Agg")
    send(page, "Run df.plot.bar(x='shop', figsize=(5, 2.5))")
    expect(page.locator(".assistant")).to_have_count(2)
    page.reload()
    expect(page.locator("#messages .receipt").first).to_contain_text("500")
    expect(page.locator("#messages img")).to_be_visible()
    assert page.locator("#messages img").evaluate(
        "img => img.decode().then(() => img.naturalWidth)"
    )
    shot(page, "receipt-and-figure")


def test_two_windows_do_not_undo_each_others_settings(org, page):
    for name in ("tone", "units"):
        org.skills.add({"name": name, "description": "A skill.", "text": "Plainly."})
    agent = org.agents.create("Analyst", model="demo", instructions="Old.")
    other = page.context.new_page()
    other.goto(org.server.url)

    def save(window, button="Save"):
        click(window, button)
        expect(window.locator("#agent-dialog")).to_be_hidden()

    for window in (page, other):
        click(window, "Settings")
    other.get_by_role("checkbox", name="tone").check()
    field(page, "Instructions").fill("New.")
    page.get_by_role("checkbox", name="units").check()
    save(page)
    save(other)
    assert (agent.instructions, sorted(agent.skills)) == ("New.", ["tone", "units"])
    click(other, "Settings")
    field(other, "Instructions").fill("Mine.")
    org.agents.update("Analyst", instructions="Theirs.")
    click(other, "Save")
    expect(other.locator("#agent-warning")).to_contain_text("Theirs.")
    assert agent.instructions == "Theirs."
    shot(other, "conflict")
    save(other, "Save anyway")
    assert agent.instructions == "Mine."


def test_more_tabs_than_a_browser_has_connections_all_work(org, page):
    org.agents.create("Clerk", model="demo").send("chat", "Hello")
    expect(page.locator("#name")).to_have_text("Clerk")
    tabs = [page.context.new_page() for _ in range(6)]
    for tab in tabs:
        tab.goto(org.server.url)
        expect(tab.locator("#messages > *")).to_have_text(["Hello", "re: Hello"])
    page.close()  # it was the one that listened
    send(tabs[-1], "Again")
    expect(tabs[-1].locator("#messages > *").last).to_have_text("re: Again")


def test_skills_are_added_viewed_and_removed(org, page):
    page.on("dialog", lambda dialog: dialog.accept())
    click(page, "Skills")
    for label, text in {"Name": "tone", "When to use it": "Any letter.", "Text": MARKUP}.items():
        field(page, label).fill(text)
    click(page, "Add")
    page.locator("#skills summary").click()
    expect(page.locator("#skills pre")).to_have_text(MARKUP)
    org.agents.create("Clerk", model="demo", skills=["tone"])
    click(page, "Remove tone")
    expect(page.locator("#skills-refusal")).to_contain_text("Clerk")
    shot(page, "skills")
    org.agents.update("Clerk", skills=[])
    click(page, "Remove tone")
    expect(page.locator("#skills li")).to_have_count(0)
    assert org.skills.list() == []


def test_a_connection_is_added_shown_to_be_down_and_removed(org, page):
    Path("my server.py").write_text(
        "import os, subprocess, sys\n"
        "if os.path.exists('off'):\n    sys.exit('No licence.')\n"
        f"subprocess.call({mcp_server.command()})"
    )
    page.on("dialog", lambda dialog: dialog.accept())
    click(page, "Connections")
    field(page, "Name").fill("calc")
    field(page, "URL").fill(shlex.join([sys.executable, "my server.py"]))
    field(page, "Secrets").fill("nonsense")
    click(page, "Add")
    expect(page.locator("#connections-refusal")).to_contain_text("NAME=value")
    field(page, "Secrets").fill('\nCALC_KEY = "0123456789abcdef"\n')
    click(page, "Add")
    expect(page.locator("#connections .tag")).to_have_text("connected")
    assert org.connections.get("calc").secrets == ["CALC_KEY"]
    click(page, "Close")
    org.agents.create("Clerk", model="demo", connections=["calc"])
    Path("off").touch()
    send(page, "Crash it.")
    expect(page.locator("#outage")).to_contain_text("calc is down")
    expect(page.locator("#about")).to_contain_text("calc (down)")
    shot(page, "outage")
    click(page, "Connections")
    page.locator("#connections summary").click()
    expect(page.locator("#connections pre")).to_contain_text("No licence.")
    assert "0123456789abcdef" not in page.content()
    shot(page, "connections")
    click(page, "Remove calc")
    expect(page.locator("#connections li")).to_have_count(0)
    expect(page.locator("#outage")).to_be_hidden()


def test_a_server_that_dies_while_nobody_uses_it_shows_as_down(org, page):
    Path("once.py").write_text(
        "import os, sys\n"
        "if os.path.exists('pid'):\n    sys.exit('No licence.')\n"
        "open('pid', 'w').write(str(os.getpid()))\n"
        f"os.execv(sys.executable, {mcp_server.command()})"
    )
    org.connections.create("calc", command=[sys.executable, "once.py"])
    org.agents.create("Clerk", model="demo", connections=["calc"])
    expect(page.locator("#about")).to_have_text("demo · calc")
    os.kill(int(Path("pid").read_text()), signal.SIGTERM)
    expect(page.locator("#outage")).to_contain_text("No licence.")


def test_a_chat_is_renamed_and_deleted(org, page):
    agent = org.agents.create("Clerk", model="demo")
    send(page, "Hello")
    expect(page.locator(".assistant")).to_have_text("re: Hello")
    click(page, "Rename")
    field(page, "Title").fill("Greetings")
    shot(page, "rename")
    page.keyboard.press("Enter")
    expect(page.locator("#agents .chat")).to_have_text("Greetings")
    page.on("dialog", lambda dialog: dialog.accept())
    click(page, "Delete")
    expect(page.get_by_text("Start a chat")).to_be_visible()
    expect(page.locator("#agents .chat")).to_have_count(0)
    assert agent.chats() == []


def test_models_are_suggested_and_a_missing_key_is_warned_of(org, page):
    click(page, "New agent")
    field(page, "Name").fill("Clerk")
    suggested = page.locator("#models option").evaluate_all("all => all.map((one) => one.value)")
    assert suggested[:2] == ["demo", "slow"]
    page.get_by_label("Model").fill(next(one for one in suggested if one.startswith("anthropic/")))
    click(page, "Create")
    expect(page.locator("#agent-warning")).to_contain_text("ANTHROPIC_API_KEY")
    assert org.agents.list() == []
    shot(page, "no-key")
    click(page, "Create anyway")
    expect(page.locator("#name")).to_have_text("Clerk")


def test_the_list_is_one_tab_stop_and_keeps_the_focus(org, page):
    agent = org.agents.create("Storyteller", model="slow")
    org.hold.release()
    for chat in ("one", "two", "three"):
        agent.send(chat, chat)
        assert agent.settled(30)
    expect(page.locator("#agents .chat")).to_have_text(["three", "two", "one"])
    page.get_by_role("button", name="New agent").focus()
    for key in ("Tab", "End"):
        page.keyboard.press(key)
    one = page.get_by_role("button", name="one", exact=True)
    expect(one).to_be_focused()
    agent.send("one", "More.")  # the status changes, and the chat moves to the top
    expect(page.locator("#agents .chat")).to_have_text(["one", "three", "two"])
    expect(one).to_be_focused()
    page.keyboard.press("Tab")
    expect(page.get_by_role("button", name="Skills")).to_be_focused()
    for key in ("Shift+Tab", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#title")).to_have_text("three")
    org.agents.stop("Storyteller")
    expect(page.locator(".tag.stopped")).to_be_visible()
    expect(page.locator("#text")).to_be_focused()


@on_a_phone
def test_on_a_phone_the_list_folds_and_the_buttons_are_large_and_apart(org, page):
    expect(page.get_by_role("button", name="New agent")).to_be_visible()
    shot(page, "phone-empty")
    org.agents.create("Analyst", model="demo", workspace="shops")
    send(page, "Report.")
    expect(page.locator(".assistant table")).to_be_visible()
    shot(page, "phone-reply")
    send(page, "Save that.")
    expect(page.get_by_role("button", name="Allow")).to_be_enabled()
    expect(page.get_by_role("button", name="Allow")).to_be_in_viewport()
    expect(page.locator("nav")).to_be_hidden()
    deny, allow = (
        page.get_by_role("button", name=name).bounding_box() for name in ("Deny", "Allow")
    )
    assert allow["x"] - deny["x"] - deny["width"] >= 60
    assert page.evaluate("document.documentElement.scrollWidth") == 375

    def check_buttons(name):
        shot(page, name)
        buttons = page.locator("button:visible").all()
        assert min(button.bounding_box()["height"] for button in buttons) >= 44

    check_buttons("phone-approval")
    click(page, "Agents")
    check_buttons("phone-list")
    click(page, "+ New chat")
    expect(page.locator("nav")).to_be_hidden()
    click(page, "Settings")
    expect(page.locator("#agent-dialog")).to_be_visible()
    check_buttons("phone-settings")
    click(page, "Cancel")
    page.set_viewport_size({"width": 812, "height": 375})
    expect(page.locator("nav")).to_be_hidden()
    check_buttons("phone-landscape")


@on_a_phone
def test_on_a_phone_enter_begins_a_line_and_the_list_tells_of_a_lost_server(org, page):
    org.agents.create("Storyteller", model="slow")
    expect(page.locator("#text")).to_be_visible()
    page.locator("#text").press_sequentially("One\ntwo")
    click(page, "Send")
    org.hold.reached()
    assert said(org.slow.turns[0]) == ["One\ntwo"]
    click(page, "Agents")
    expect(page.locator(".chat .tag")).to_have_text("working")
    org.server.close()
    expect(page.get_by_text("not answering")).to_be_visible()
    expect(page.locator(".chat .tag")).to_be_hidden()
    shot(page, "phone-offline")


def test_a_question_lists_its_code_whole_and_a_call_keeps_its_digits(org, page):
    org.connections.create("calc", command=mcp_server.command())
    org.agents.create("Analyst", model="demo", workspace="shops", connections=["calc"])
    send(page, "Add it.")
    expect(page.locator(".question")).to_be_visible()
    other = page.context.new_page()
    other.goto(org.server.url)
    click(other, "Allow")
    for window in (page, other):
        expect(window.locator("#messages summary")).to_have_text("calc__get_sum: done")
        expect(window.locator("#messages details pre").first).to_have_text(f"a: {2**53 + 1}")
    code = ["if sales:", "", "    open('out', 'w').write('''", "    | x", "  code:''')"]
    send(page, "Run " + "\n".join(code))
    expect(page.locator(".question p").last).to_have_text("It writes out.")
    assert page.locator(".question li").all_text_contents() == code
    shot(page, "listing")


def test_text_stays_text(org, page):
    org.agents.create(MARKUP[:80], model="demo", workspace="shops", instructions=MARKUP)
    send(page, MARKUP)
    expect(page.locator("#messages > *")).to_have_text([MARKUP, f"re: {MARKUP}"])
    send(page, f"Fail {MARKUP}")
    expect(page.locator("#problem")).to_contain_text(MARKUP)
    send(page, f"Save. # {MARKUP}")
    expect(page.locator(".question")).to_contain_text(MARKUP)
    assert page.locator("body img, body script").count() == 0 and page.title() != "run"


def test_a_long_chat_is_paged_and_a_refused_message_is_not_lost(org, page):
    agent = org.agents.create("Clerk", model="demo")
    for number in range(30):
        agent.send("long", f"Message {number}")
        assert agent.settled(30)
    page.get_by_role("button", name="Message 0").click()
    expect(page.locator("#messages > *")).to_have_count(50)
    expect(page.get_by_text("re: Message 29")).to_be_in_viewport()
    click(page, "Show earlier messages")
    expect(page.locator("#messages > *")).to_have_count(60)
    expect(page.locator("#earlier")).to_be_hidden()
    page.locator("#scroll").evaluate("box => box.scrollTo(0, 0)")
    expect(page.locator("#latest")).to_be_visible()
    shot(page, "scrolled-up")
    send(page, "From up here")
    expect(page.get_by_text("re: From up here")).to_be_in_viewport()
    send(page, "x" * 200_000)
    expect(page.locator("#banner")).to_contain_text("A message may have")
    expect(page.locator("#text")).to_have_value("x" * 200_000)


def test_a_server_that_goes_away_and_a_token_that_is_stale(org, page):
    expect(page.get_by_text("No agents yet")).to_be_visible()
    org.server.close()
    expect(page.locator("#banner")).to_contain_text("not answering")
    shot(page, "offline")
    again = org.serve(port=org.server.port)
    expect(page.locator("#banner")).to_contain_text("no valid token")
    page.goto(again.page)
    expect(page.locator("#banner")).to_be_hidden()
    expect(page.get_by_text("No agents yet")).to_be_visible()
    bookmarked = page.context.new_page()
    bookmarked.goto(org.server.page)  # its old token must not replace the good one
    expect(bookmarked.get_by_text("No agents yet")).to_be_visible()
