"""Our requests beside those of the official SDKs, for the same conversation on loopback."""

import base64
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import SHARED, python
from support import sdk_conversations as sdk
from support.server import Raw

from peterlite import Message, Provider, Request
from peterlite._core.messages import Image
from peterlite._models import bedrock

pytestmark = pytest.mark.live

OUTSIDE = dict(os.environ)  # the installer needs the real proxy and certificate settings
PACKAGES = ["openai", "anthropic", "google-genai", "boto3", "ollama"]
PROFILE = "arn:aws:bedrock:eu-west-1:1:inference-profile/eu.anthropic.claude-sonnet-5-5"
AWS = {
    "AWS_ACCESS_KEY_ID": "AKIDEXAMPLE",
    "AWS_SECRET_ACCESS_KEY": "example/secret+0123456789",
    "AWS_SESSION_TOKEN": "example-session-0123456789",
    "AWS_DEFAULT_REGION": "eu-west-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}
# api: (provider, model, the recorded reply, fields that only one side sends and that are optional)
CASES = {
    "openai-chat": ("openai", "gpt-6-sol", "openai-gpt-4o-mini-parallel", "index parsed_arguments"),
    "openai-responses": (
        "openai",
        "gpt-6-sol",
        "openai-gpt-5-5-thinking-text-and-call-signed",
        "id status",
    ),
    "anthropic": (
        "anthropic",
        "claude-opus-5",
        "anthropic-opus-5-thinking-text-and-call-signed",
        "caller",
    ),
    "gemini": ("google", "gemini-3.8-flash", "vertex-gemini-2-5-pro-parallel-signed", ""),
    "bedrock-converse": ("bedrock", PROFILE, "bedrock-3-sonnet-text-and-call", ""),
    "ollama": (
        "ollama",
        "gemma4",
        "ollama-gemma4-e2b-thinking-parallel",
        "id tool_call_id truncate shift",
    ),
}


@pytest.fixture(scope="module")
def interpreter():
    if not (SHARED / "wire").exists():
        pytest.skip("../shared/wire is not here")
    folder = Path(OUTSIDE["LIVE_FOLDER"], "sdks")
    if not list(folder.glob("lib/*/site-packages/ollama")):
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        install = [folder / "bin/python", "-m", "pip", "install", "-q", *PACKAGES]
        subprocess.run(install, env=OUTSIDE, check=True)
    return folder / "bin/python"


def essence(value, optional):
    """Less what is empty or optional, and the spellings that the APIs take either way."""
    if isinstance(value, list):
        return [essence(item, optional) for item in value]
    if not isinstance(value, dict):
        return value
    is_answer = value.get("role") == "assistant" and value.get("type") == "message"
    if is_answer and isinstance(value["content"], list):
        value = {**value, "content": "".join(part["text"] for part in value["content"])}
    kept = {}
    for name, item in value.items():
        if name in ("arguments", "schema") and isinstance(item, str):
            item = json.loads(item)
        elif name in ("thoughtSignature", "data"):  # Google's SDK writes base64 for URLs
            item = item.replace("-", "+").replace("_", "/")
        elif name == "systemInstruction":
            item = item["parts"]
        if name not in optional and item not in (None, "", []):
            kept[name.replace("_", "").lower() if "gemini" in optional else name] = essence(
                item, optional
            )
    return kept


@pytest.mark.parametrize("api", CASES)
def test_the_same_conversation_makes_the_same_request(api, server, interpreter, monkeypatch):
    name, model_id, recording, optional = CASES[api]
    case = json.loads((SHARED / "wire" / api / f"{recording}.json").read_text("utf-8"))
    body = case["body"].encode() if "body" in case else base64.b64decode(case["body_base64"])
    server.script = lambda seen: Raw(body, headers=case["headers"])
    for variable, value in AWS.items():
        monkeypatch.setenv(variable, value)
    done = python(sdk.__file__, api, server.url, model_id, executable=interpreter)
    assert done.returncode == 0, done.stderr

    key = None if name == "bedrock" else sdk.KEY
    model = Provider(name, api=api, base_url=server.url, api_key=key).model(model_id)
    messages = (Message("user", sdk.QUESTION, images=(Image(sdk.PICTURE),)),)
    tools = (SimpleNamespace(**sdk.TOOL, schema=sdk.TOOL),)
    options = {"tools": tools, "thinking": "high", "schema": sdk.SCHEMA, "max_tokens": 9000}
    for _ in range(2):
        *_, reply = model.stream(Request(messages, system=sdk.SYSTEM, **options))
        results = [Message("tool", sdk.RESULT, call_id=call.id) for call in reply.tool_calls]
        messages = (*messages, reply.message, *results)

    _, theirs, _, ours = server.requests
    optional = {api, *optional.split()}
    assert ours.path == theirs.path
    assert essence(ours.body, optional) == essence(theirs.body, optional)
    if name == "bedrock":
        for seen in (theirs, ours):
            assert seen.headers["authorization"] == signature_of(seen)
    elif name == "anthropic":
        # Its SDK has moved to a bearer token and version 2026-10-21, which drops `temperature`.
        # The recorded traffic, and the servers that copy this API, are of the version before.
        assert (ours.headers["x-api-key"], ours.headers["anthropic-version"]) == (
            sdk.KEY,
            "2023-06-01",
        )
    else:
        for header in ("authorization", "x-goog-api-key"):
            assert ours.headers[header] == theirs.headers[header]


def signature_of(seen):
    names = re.search("SignedHeaders=([^,]+)", seen.headers["authorization"])[1].split(";")
    assert "x-amz-security-token" in names
    request = bedrock.canonical(
        "POST", seen.path, "", [(n, seen.headers[n]) for n in names], seen.raw
    )
    who = bedrock.Credentials(AWS["AWS_ACCESS_KEY_ID"], AWS["AWS_SECRET_ACCESS_KEY"])
    return bedrock.authorization(request, who, seen.headers["x-amz-date"], "eu-west-1", "bedrock")
