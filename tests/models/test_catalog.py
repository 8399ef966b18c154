"""Prices, and the catalog that holds them."""

import json

import pytest
from support.server import Raw, bedrock_stream, delta, sse

import peterlite
from peterlite import PeterWarning, Provider, ProviderError, Usage, UsageError, complete
from peterlite._frontends.cli import main
from peterlite._models import catalog
from peterlite._models.choose import resolve

TIER = {"input": 4, "output": 15, "cache_read": 0.4}


def entry(**fields):
    return {
        "family": "claude-opus",
        "release_date": "2099-01",
        "tool_call": True,
        "reasoning": True,
        "modalities": {"input": ["text"], "output": ["text"]},
        "limit": {"context": 1000, "output": 100},
        **fields,
    }


THEIRS = {
    "anthropic": {
        "models": {
            "claude-opus-9": entry(
                cost={
                    "input": 2,
                    "output": 10,
                    "tiers": [{**TIER, "tier": {"type": "context", "size": 272_000}}],
                    "context_over_200k": TIER,
                },
                reasoning_options=[{"type": "effort", "values": [None, "none", "high"]}],
            ),
            "claude-opus-9-20990101": entry(
                cost={"input": 2, "output": 9, "context_over_200k": TIER}
            ),
            "old": entry(status="deprecated"),
            "toolless": entry(tool_call=False),
            "broken": entry(limit=None),
        }
    },
    "togetherai": {
        "models": {
            "priceless": entry(
                structured_output=False,
                reasoning_options=[{"type": "toggle"}, {"type": "budget_tokens", "min": 5}],
            )
        }
    },
}


@pytest.fixture
def mirror(server, monkeypatch):
    monkeypatch.setenv("PETERLITE_CATALOG_URL", f"{server.url}/api.json")
    monkeypatch.setattr(catalog, "unsaved", {})
    monkeypatch.setitem(catalog._bundled(), "date", "2000-01-01")
    server.script = [Raw(THEIRS)]
    return server


def cost(model, server, answer):
    server.script = [answer]
    return complete("Hi", model=model).usage.cost


def test_cache_reads_and_writes_have_their_own_prices(server):
    price = {"input": 3, "output": 15, "cache_read": 0.3, "cache_write": 3.75}
    model = Provider("corp", api="bedrock-converse", base_url=server.url).model("m", price=price)
    answer = Raw(bedrock_stream("ok", cacheReadInputTokens=1000, cacheWriteInputTokens=200))
    assert cost(model, server, answer) == pytest.approx((300 + 150 + 300 + 750) / 1e6)


@pytest.mark.parametrize(("tokens", "dollars"), [(272_000, 0.544 + 0.01), (300_000, 1.2 + 0.015)])
def test_a_tier_prices_the_whole_request(tokens, dollars):
    usage = Usage(input_tokens=tokens, output_tokens=1000)
    assert catalog.cost(catalog.facts("openai", "gpt-6-sol"), usage, 0) == pytest.approx(dollars)


def test_an_unknown_price_is_none(server):
    billed = {**delta("stop"), "usage": {"prompt_tokens": 5, "cost": 0.25}}
    openai = Provider("openai", api="openai-chat", base_url=server.url)
    gateway = Provider("corp", api="openai-chat", base_url=server.url).model("gpt-6-sol-2026-09-22")
    assert cost(openai.model("gpt-6-sol"), server, "ok") == pytest.approx(0.0003)
    assert cost(openai.model("gpt-6-sol"), server, Raw(sse(delta("stop")))) is None
    assert cost(openai.model("unheard-of"), server, "ok") is None
    assert (cost(gateway, server, Raw(sse(billed))), gateway.window) == (None, 922_000)
    reseller = Provider("openrouter", base_url=server.url).model("x")
    assert cost(reseller, server, Raw(sse(billed))) == 0.25


@pytest.mark.parametrize(
    "options", [{"price": {"input": 1}}, {"price": {"input": 1, "output": -1}}, {"window": 0}]
)
def test_wrong_model_options(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        Provider("openai").model("m", **options)


@pytest.mark.parametrize(
    ("name", "like"),
    [
        ("anthropic/claude-sonnet-9", "sonnet"),
        ("anthropic/claude-haiku-9-1-20990101", "haiku"),
        ("bedrock/eu.anthropic.claude-opus-9-v1:0", "opus"),
        ("anthropic/claude-novel-9", "opus"),
        ("openai/gpt-9-sol", "gpt"),
        ("google/gemini-9-flash", "flash"),
        ("xai/grok-9", "xai"),
    ],
)
def test_an_unlisted_model_has_the_limits_of_its_family_and_no_price(name, like):
    [newest] = [model for model in peterlite.models() if like in model.aliases]
    facts = catalog.facts(*name.split("/"))
    assert (resolve(name).window, facts["output"]) == (newest.window, newest.max_tokens)
    assert "price" not in facts


@pytest.mark.parametrize("name", ["anthropic/claude-3-haiku", "openai/gpt-4", "openai/gpt-oss-20b"])
def test_an_older_or_unrelated_model_borrows_no_limits(name):
    assert resolve(name).window is None


def test_a_retired_model_is_not_offered_but_is_still_known():
    assert peterlite.models("anthropic/claude-sonnet-4-5") == []
    assert resolve("anthropic/claude-sonnet-4-5").window == 200_000


def test_refreshing(mirror):
    newest, dated = peterlite.models("OPUS-9 anthropic", refresh=True)
    assert (newest.aliases, newest.thinking, newest.window) == (("opus",), ("off", "high"), 1000)
    assert [m.tiers for m in (newest, dated)] == [
        ({"above": n, **TIER},) for n in (272_000, 200_000)
    ]
    assert resolve("opus").name == "anthropic/claude-opus-9"
    [priceless] = peterlite.models("together/priceless")
    assert (priceless.price, len(priceless.thinking)) == (None, 7)
    assert not any(peterlite.models(f"anthropic/{word}") for word in ("old", "toolless", "broken"))
    assert peterlite.models("anthropic/claude-haiku-4-5")
    assert [(seen.method, seen.path) for seen in mirror.requests] == [("GET", "/api.json")]


@pytest.mark.parametrize(
    "answer",
    [Raw(b"", 503), Raw(b"<html>"), Raw(b"[]"), Raw(b'{"a', then="drop"), Raw(then="hang up")],
)
def test_a_failed_refresh_loses_nothing(mirror, answer):
    peterlite.models(refresh=True)
    mirror.script = lambda seen: answer
    with pytest.raises(ProviderError, match="not refreshed"):
        peterlite.models(refresh=True)
    assert peterlite.models("opus-9")


def test_a_cache_that_cannot_be_written_or_read(mirror):
    catalog.path().mkdir(parents=True)
    with pytest.warns(PeterWarning, match="bundled catalog is used"):
        assert peterlite.models("sonnet")
    with pytest.warns(PeterWarning, match="this process only"):
        assert peterlite.models("opus-9", refresh=True)


def test_a_refresh_older_than_the_bundled_catalog_is_passed_over(mirror, monkeypatch):
    monkeypatch.setitem(catalog._bundled(), "date", "2999-01-01")
    assert peterlite.models("opus-9", refresh=True) == []


def test_the_command(mirror, capsys, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert main(["models", "--refresh", "--json", "opus-9"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert (printed["catalog"]["source"], printed["models"][0]["price"]["input"]) == (mirror.url, 2)
    assert main(["models"]) == main(["models", "no-such"]) == 0
    out, err = capsys.readouterr()
    assert ["anthropic/claude-opus-9", "1,000", "2+", "10+", "opus"] in map(
        str.split, out.split("\n")
    )
    assert ("set OPENAI_API_KEY" in out, "matches 'no-such'" in err) == (True, True)
