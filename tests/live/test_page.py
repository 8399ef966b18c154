"""The page of `peterlite serve`, in headless Chromium. Screenshots go to $LIVE_FOLDER/page."""

import os
from pathlib import Path

import pytest
from support import mcp_server, py
from support.browser import browser as browser
from support.browser import expect
from support.standing import Hold, agent_model, calling, echo, said

from peterlite import Event, Org, ProviderError, Reply

pytestmark = pytest.mark.live

SHOTS = Path(os.environ.get("LIVE_FOLDER", "."), "page")
MARKUP = "<img src=x onerror=\"document.title='run'\"><script>document.title='run'</script>"
REPORT = r"""rows = [f"{shop},{n}" for shop, n in sales.items()]
open("report.csv", "w").write("\n".join(rows))"""


def answer(request):
    text = said(request)[-1]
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
        self.hold = Hold()

    def stream(self, request):
        if request.tools and request.tools[0].name == "route":
            yield Reply()
            return
        yield from [Event("text", "Wrong start"), Event("retry"), Event("text", "Once upon")]
        self.hold()
        yield from [Event("text", " a time."), Reply("Once upon a time.")]


@pytest.fixture
def org():
    slow, spaces = Slow(), {"shops": {"sales": {"north": 412, "south": 377}}}
    with Org("org", models={"demo": agent_model(answer), "slow": slow}, workspaces=spaces) as made:
        made.server, made.hold = made.serve(), slow.hold
        yield made
        slow.hold.release()


@pytest.fixture
def page(browser, org):
    with browser.new_context(viewport={"width": 1180, "height": 760}) as context:
        made, errors, fetched = context.new_page(), [], []
        made.on("pageerror", errors.append)
        made.on("console", lambda line: "Failed to load" in line.text or errors.append(line.text))
        made.on("request", lambda request: fetched.append(request.url))
        made.goto(org.server.page)
        yield made
        assert errors == [] and all(url.startswith(org.server.url) for url in fetched)


def shot(page, name):
    page.screenshot(path=SHOTS / f"{name}.png")


def click(page, name):
    page.get_by_role("button", name=name, exact=True).locator("visible=true").click()


def send(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")


def test_creating_changing_stopping_and_removing_an_agent(org, page):
    org.skills.add({"name": "tone", "description": "How we write.", "text": "Plainly."})
    org.connections.create("calc", command=mcp_server.command())
    expect(page.get_by_text("No agents yet")).to_be_visible()
    assert org.server.token not in page.url
    shot(page, "empty")
    click(page, "New agent")
    page.get_by_label("Name").fill("Analyst")
    page.get_by_label("Model").fill("nonsense")
    page.get_by_label("Instructions").fill("Answer from the data.")
    for label in ("calc", "tone", "May run Python"):
        page.get_by_label(label).check()
    click(page, "Create")
    expect(page.locator("#refusal")).to_contain_text("nonsense")
    shot(page, "create")
    page.get_by_label("Model").fill("demo")
    click(page, "Create")
    expect(page.locator("#about")).to_have_text("demo · Python (manual) · calc")
    send(page, "Hello")
    expect(page.locator("#messages > *")).to_have_text(["Hello", "re: Hello"])
    agent = org.agents.get("Analyst")
    assert (agent.instructions, agent.skills) == ("Answer from the data.", ["tone"])
    click(page, "Settings")
    page.get_by_label("Model").fill("slow")
    page.get_by_label("calc").uncheck()
    click(page, "Save")
    expect(page.locator("#about")).to_have_text("slow · Python (manual)")
    click(page, "Stop")
    expect(page.locator("#text")).to_be_disabled()
    click(page, "Start")
    expect(page.locator("#text")).to_be_enabled()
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
    expect(page.locator("details pre").last).to_contain_text("'north': 412")
    expect(page.get_by_text("North sold the most")).to_be_visible()
    send(page, "Save that as a report.")
    expect(page.locator(".question")).to_contain_text("report.csv")
    shot(page, "approval")
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 400, "height": 800})
    page.reload()
    expect(page.get_by_role("button", name="Allow")).to_be_in_viewport()
    shot(page, "narrow-dark")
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
    send(page, "Better now?")
    expect(page.get_by_text("re: Better now?")).to_be_visible()
    expect(page.locator("#problem")).to_be_hidden()


def test_a_reply_streams_and_a_cancelled_one_goes_away(org, page):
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
    expect(page.locator("#messages > *")).to_have_text(["A story.", "Again.", "Once upon a time."])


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
    send(page, "x" * 200_000)
    expect(page.locator("#banner")).to_contain_text("A message may have")
    expect(page.locator("#text")).to_have_value("x" * 200_000)


def test_a_server_that_goes_away_and_a_token_that_is_stale(org, page):
    expect(page.get_by_text("No agents yet")).to_be_visible()
    org.server.close()
    expect(page.locator("#banner")).to_contain_text("not answering")
    again = org.serve(port=org.server.port)
    expect(page.locator("#banner")).to_contain_text("no valid token")
    page.goto(again.page)
    expect(page.locator("#banner")).to_be_hidden()
    expect(page.get_by_role("button", name="New agent")).to_be_enabled()
