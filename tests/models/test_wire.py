"""Real providers' responses, read as their official SDKs read them."""

import base64
import json
import random
import re
from importlib import import_module

import pytest
from support import SHARED
from support.server import Raw

from peterlite import Message, ProviderError, Reply, Request, complete, tool
from peterlite._models import bedrock, faults
from peterlite._models.encoding import Target
from peterlite._models.endpoints import APIS

CODECS = {
    api: import_module(f"peterlite._models.{APIS[api][0]}") for api in APIS if api != "systemone"
}
TOO_LONG = ("too-long", "exceeds", "maximum", "the-model-returned")  # in the names of cases
SIGV4 = SHARED / "wire/sigv4.json"
FILES = sorted(path for api in CODECS for path in (SHARED / "wire" / api).glob("*.json"))
ABSENT = pytest.param(None, marks=pytest.mark.skip(reason="../shared/wire is not here"))


@pytest.fixture(params=FILES or [ABSENT], ids=lambda path: path and path.stem)
def case(request):
    case = json.loads(request.param.read_text("utf-8"))
    body = case["body"].encode() if "body" in case else base64.b64decode(case["body_base64"])
    return {**case, "body": body, "name": request.param.stem}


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


@pytest.mark.filterwarnings("ignore:The answer was cut off", "ignore:The model refused")
def test_over_http(case, server):
    server.script = lambda seen: Raw(case["body"], case["status"], case["headers"])
    expect = case["expect"]
    if "error" in expect:
        with pytest.raises(ProviderError) as raised:
            complete("Hi", model=server.model(case["api"]))
        assert expect["error"] in str(raised.value)
        assert case["status"] in (200, raised.value.status)
        assert raised.value.overflow == any(words in case["name"] for words in TOO_LONG)
        return
    reply = complete("Hi", model=server.model(case["api"]))
    if "think-tags" in case["name"]:  # the SDKs leave the reasoning in the text
        answer = re.sub(r"(?s).*?(</think(ing)?>\s*|\Z)", "", expect["text"], count=1)
        expect = {**expect, "text": answer}
    assert_as_expected(reply, expect)
    history = Request((Message("user", "Hi"), reply.message), tools=(tool(lambda: 0, name="f"),))
    sent_back = CODECS[case["api"]].encode(history, Target("corp/m")).decode()
    sent_to_another = CODECS[case["api"]].encode(history, Target("corp/other")).decode()
    for signature in expect.get("must_echo_alt") or expect["must_echo"]:
        assert signature in sent_back
        assert signature not in sent_to_another


def test_however_the_bytes_are_chunked(case):
    body, expect, seeded = case["body"], case["expect"], random.Random(0)
    cuts = sorted(seeded.choices(range(len(body)), k=len(body) // 40))
    for chunks in (
        [*(body[at : at + 1] for at in range(min(len(body), 4000))), body[4000:]],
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
    body, expect = case["body"], case["expect"]
    refused = 0
    for end in range(0, len(body), len(body) // 20 + 1):
        try:
            reply = decode(case["api"], [body[:end]])[-1]
        except faults.Fault:
            refused += 1
            continue
        assert isinstance(reply, Reply)
        # Gemini has no end marker, and this old fixture puts a finish reason on every event.
        if "error" not in expect and case["name"] != "google-fixture-recitation":
            assert reply.text == expect["text"]
            assert [c.arguments for c in reply.tool_calls] == [
                c["arguments"] for c in expect["tool_calls"]
            ]
    assert refused


@pytest.mark.skipif(not SIGV4.exists(), reason="../shared/wire is not here")
def test_amazons_signature_suite():
    suite = json.loads(SIGV4.read_text("utf-8"))
    who = bedrock.Credentials(suite["access_key_id"], suite["secret_access_key"])
    for case in suite["cases"]:
        head, _, body = case["request"].partition("\n\n")
        first, *lines = head.replace("\n ", " ").replace("\n\t", " ").strip().split("\n")
        method, target = first.removesuffix(" HTTP/1.1").split(" ", 1)
        headers = [line.split(":", 1) for line in lines]
        if "session_token" in case and "X-Amz-Security-Token" not in head:
            headers.append(("x-amz-security-token", case["session_token"]))
        request = bedrock.canonical(method, *target.partition("?")[::2], headers, body.encode())
        assert request == case["canonical_request"], case["name"]
        scope = suite["timestamp"], suite["region"], suite["service"]
        assert bedrock.authorization(request, who, *scope) == case["authorization"], case["name"]
