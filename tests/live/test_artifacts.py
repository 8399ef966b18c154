"""Artifacts in headless Chromium. Screenshots go to $LIVE_FOLDER/artifacts."""

import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import urljoin

import pytest
from support import act, results
from support.apps import fetch, token
from support.apps import no_apps_left as no_apps_left
from support.browser import browser as browser
from support.browser import expect

from peterlite import RefusedError, artifacts, peter
from peterlite._system.loopback import Server, ServerResponse

pytestmark = pytest.mark.live
pandas = pytest.importorskip("pandas")

LIVE = Path(os.environ.get("LIVE_FOLDER", ".")).absolute()
SAFARI = "Mozilla/5.0 (Macintosh) AppleWebKit/605.1.15 Version/18.0 Safari/605.1.15"
SALES = pandas.DataFrame({"shop": ["north", "south", "café"], "units": [412, 377, 120]})
PAGE = """<!doctype html><title>Sales</title><script src="data.js"></script>
<body style="font-family: sans-serif"><h1>Units by shop</h1><script>
for (const row of data.sales) {
  const bar = document.body.appendChild(document.createElement("p"));
  bar.textContent = `${row.shop}: ${row.units}`;
  bar.style = `width: ${row.units}px; background: lightblue; padding: 6px`;
}
fetch("data/sales.json").then(r => r.json()).then(rows => document.title = rows.length);
</script>"""
FLASK = """
from flask import Flask, request
app = Flask(__name__)
@app.route("/", methods=["GET", "POST"])
def index():
    total = sales.units[sales.units >= int(request.form.get("least", 0))].sum()
    form = "<form method=post action=/><input name=least><button>Sum</button></form>"
    return f"{form}<p>{total}</p>"
"""
CORE = """
from shiny import App, render, ui
def server(input, output, session):
    @render.text
    def units():
        return f"{sales.set_index('shop').units[input.shop()]} units"
page = ui.page_fluid(ui.input_select("shop", "Shop", list(sales.shop)), ui.output_text("units"))
app = App(page, server)
"""
EXPRESS = """
from shiny.express import input, render, ui
ui.input_select("shop", "Shop", list(sales.shop))
@render.text
def units():
    return f"{sales.set_index('shop').units[input.shop()]} units"
"""


@pytest.fixture
def frameworks(monkeypatch):
    folder = LIVE / "shiny"
    if not (folder / "flask").exists():
        install = [sys.executable, "-m", "pip", "install", "-q", "--target", folder]
        subprocess.run([*install, "shiny", "flask"], check=True, timeout=300)
    monkeypatch.setattr(sys, "path", [*sys.path, str(folder)])


@pytest.fixture(params=[None, SAFARI], ids=["chromium", "as safari"])
def page(browser, request):
    size = {"width": 640, "height": 300}
    with browser.new_context(viewport=size, user_agent=request.param) as context:
        expect.set_options(timeout=20_000)
        made, errors = context.new_page(), []
        made.on("pageerror", errors.append)
        yield made
        assert errors == []


def served(name, source):
    s = act(f"peter.app('sales', ['sales'], files={ {name: source} })", workspace={"sales": SALES})
    assert "running" in results(s)[0]
    return artifacts()["sales"].url


def test_a_page_gets_long_integers_and_infinity_unchanged(page):
    frame = pandas.DataFrame({"id": [9007199254740993], "ratio": [float("-inf")]})
    source = '<title>Rows</title><script src="data.js"></script><p>Loaded'
    page.goto(peter.app("a", {"t": frame}, files={"index.html": source}).url)
    expect(page.locator("p")).to_have_text("Loaded")
    for rows in ("data.t", "await (await fetch('data/t.json')).json()"):
        shown = page.evaluate(f"async () => Object.values(({rows})[0]).map(String)")
        assert shown == ["9007199254740993", "-Infinity"]


def test_a_page_draws_its_data_also_when_reached_by_a_link(page, browser):
    url = served("index.html", PAGE)
    page.set_content(f'<a href="{url}">Open</a>')
    page.get_by_text("Open").click()
    expect(page.locator("p")).to_have_text(["north: 412", "south: 377", "café: 120"])
    expect(page).to_have_title("3")
    assert "token" not in page.url and page.reload().status == 200
    page.screenshot(path=LIVE / "artifacts/page.png")
    with browser.new_context() as another:
        assert another.new_page().goto(urljoin(page.url, "/")).status == 401


def test_another_local_server_is_not_sent_the_token(page):
    heard = []

    def note(request):
        heard.append(request.headers)
        return ServerResponse(b"Another server", type="text/plain")

    url = served("index.html", PAGE)
    page.goto(url)
    expect(page).to_have_title("3")
    with Server(note, authenticate=lambda request: True) as other:
        for host in ("127.0.0.1", "localhost"):
            page.goto(f"http://{host}:{other.port}/")
    assert len(heard) >= 2 and token(url) not in str(heard)


def test_a_page_that_loosens_its_referrer_policy_works_and_sends_no_token(page):
    heard = []

    def note(request):
        heard.append(request.headers)
        return ServerResponse()

    with Server(note, authenticate=lambda request: True) as other:
        url = served("index.html", f'<meta name="referrer" content="unsafe-url">{PAGE}')
        page.goto(url)
        expect(page).to_have_title("3")
        page.evaluate("to => fetch(to, {mode: 'no-cors'}).then(() => 0)", other.url)
    assert heard and token(url) not in str(heard)
    page.evaluate("history.pushState({}, '', '/tab')")
    asked = "fetch('/data.js', {referrerPolicy: 'no-referrer'}).then(r => r.status)"
    assert page.evaluate(asked) == 200


def test_a_browser_that_cannot_reach_the_host_name_is_told_to_use_another(browser):
    with browser.new_context(user_agent=SAFARI) as context:
        context.route(lambda address: ".localhost:" in address, lambda route: route.abort())
        page = context.new_page()
        page.goto(served("index.html", PAGE))
        expect(page.locator("p")).to_contain_text("Chrome, Edge or Firefox")
        assert context.cookies() == []


def test_a_flask_form(frameworks, page):
    page.goto(served("app.py", FLASK))
    expect(page.locator("p")).to_have_text("909")
    page.locator("input").fill("200")
    page.get_by_role("button").click()
    expect(page.locator("p")).to_have_text("789")


@pytest.mark.parametrize("source", [CORE, EXPRESS], ids=["core", "express"])
def test_shiny_reacts(frameworks, page, source):
    page.goto(url := served("app.py", source))
    expect(page.locator("#units")).to_have_text("412 units")
    page.get_by_label("Shop").select_option("café")
    expect(page.locator("#units")).to_have_text("120 units")
    page.screenshot(path=LIVE / "artifacts/shiny.png")
    assert fetch(url, signed=False).status == 401
    assert fetch(url, Origin="http://127.0.0.1:1").status == 403


@pytest.mark.parametrize(
    ("source", "said"),
    [
        (
            CORE.replace("    @render.text", "    sales['unit']\n    @render.text"),
            "KeyError: 'unit'",
        ),
        (EXPRESS.replace("sales.shop", "sales.store"), "no attribute 'store'"),
        (FLASK.replace("sales.units[", "sales.unit["), "no attribute 'unit'"),
    ],
    ids=["core", "express", "flask"],
)
def test_a_frameworks_failure_is_explained(frameworks, source, said):
    with pytest.raises(RefusedError, match=said):
        peter.app("sales", {"sales": SALES}, files={"app.py": source})
