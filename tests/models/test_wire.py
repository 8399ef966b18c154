"""Real providers' responses, read as their official SDKs read them."""

import json
import random

import pytest
from support import SHARED
from support.server import Raw

from peterlite import Message, ProviderError, Reply, Request, complete
from peterlite._models import anthropic, faults, openai_chat

CODECS = {"openai-chat": openai_chat, "anthropic": anthropic}
FILES = sorted(path for api in CODECS for path in (SHARED / "wire" / api).glob("*.json"))
ABSENT = pytest.param(None, marks=pytest.mark.skip(reason="../shared/wire is not here"))


@pytest.fixture(params=FILES or [ABSENT], ids=lambda path: path and path.stem)
def case(request):
    return json.loads(request.param.read_text("utf-8"))


def decode(api, chunks):
    decoder = CODECS[api].decoder("corp/m")
    return [*(event for chunk in chunks for event in decoder.feed(chunk)), *decoder.close()]


def assert_as_expected(reply, expect):
    assert reply.text == expect["text"]
    calls = [{"name": call.name, "arguments": call.arguments} for call in reply.tool_calls]
    assert calls == expect["tool_calls"]
    assert all(call.id and not call.error for call in reply.tool_calls)
    assert reply.stop == expect["stop"]
    for count in ("input_tokens", "output_tokens", "cache_read_tokens"):
        assert getattr(reply.usage, count) == (expect[count] or 0)


def test_over_http(case, server):
    server.script = [Raw(case["body"].encode(), case["status"], case["headers"])]
    expect = case["expect"]
    if "error" in expect:
        with pytest.raises(ProviderError) as raised:
            complete("Hi", model=server.model(case["api"]))
        assert expect["error"] in str(raised.value)
        assert case["status"] in (200, raised.value.status)
        return
    reply = complete("Hi", model=server.model(case["api"]))
    assert_as_expected(reply, expect)
    history = Request((Message("user", "Hi"), reply.message))
    sent_back = CODECS[case["api"]].encode(history, "corp/m", {}).decode()
    sent_to_another = CODECS[case["api"]].encode(history, "corp/other", {}).decode()
    for signature in expect["must_echo"]:
        assert signature in sent_back
        assert signature not in sent_to_another


def test_however_the_bytes_are_chunked(case):
    body, expect, seeded = case["body"].encode(), case["expect"], random.Random(0)
    cuts = sorted(seeded.choices(range(len(body)), k=len(body) // 40))
    for chunks in (
        [body[at : at + 1] for at in range(len(body))],
        [body[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)],
    ):
        if "error" in expect:
            with pytest.raises(faults.Fault) as raised:
                decode(case["api"], chunks)
            assert expect["error"] in str(raised.value)
        else:
            *events, reply = decode(case["api"], chunks)
            assert_as_expected(reply, expect)
            assert "".join(event.text for event in events if event.type == "text") == reply.text


def test_a_stream_cut_anywhere_gives_the_whole_answer_or_none(case):
    body, expect = case["body"].encode(), case["expect"]
    refused = 0
    for end in range(0, len(body), len(body) // 40 + 1):
        try:
            reply = decode(case["api"], [body[:end]])[-1]
        except faults.Fault:
            refused += 1
            continue
        assert isinstance(reply, Reply)
        if "error" not in expect:
            assert reply.text == expect["text"]
            assert [c.arguments for c in reply.tool_calls] == [
                c["arguments"] for c in expect["tool_calls"]
            ]
    assert refused
