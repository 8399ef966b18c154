"""Our `systemone` requests beside those of the official packages, on loopback."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import python
from support.server import KEY, Raw

from peterlite import Provider, decide

pytestmark = pytest.mark.live

OUTSIDE = dict(os.environ)  # the installer needs the real proxy and certificate settings
CLIENTS = {
    "typesafe": "import typesafe_sdk as sdk\n"
    "sdk.TypeSafeClient(api_key={key!r}, base_url={url!r}).system_one(model='m', **{call!r})",
    "ollama": "import ollama\n"
    "ollama.Client({url!r}, headers={{'authorization': 'Bearer ' + {key!r}}})"
    ".systemone('m', **{call!r})",
}
LEVELS = {"probabilities": {"0": 0.5, "1": 0.5}, "legend": {"0": "low", "1": "high"}}
CASES = [
    ({}, {"type": "noul"}, {"noul": 0.5}),
    (
        {"choices": {"a": "the first", "b": None}},
        {"type": "choice", "criteria": {"a": "the first", "b": None}},
        {"choice": "a", "probabilities": {"a": 0.6, "b": 0.4}, "confidence": 0.2},
    ),
    (
        {"levels": ["low", "high"]},
        {"type": "score", "criteria": ["low", "high"]},
        {"score": 0.5, "confidence": 0, **LEVELS},
    ),
]


@pytest.fixture(scope="module")
def interpreter():
    folder = Path(OUTSIDE["LIVE_FOLDER"], "decision-sdks")
    if not list(folder.glob("lib/*/site-packages/typesafe_sdk")):
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        install = [folder / "bin/python", "-m", "pip", "install", "-q", "typesafe-sdk", "ollama"]
        subprocess.run(install, env=OUTSIDE, check=True)
    return folder / "bin/python"


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize(("options", "question", "answer"), CASES)
def test_the_same_request(interpreter, server, client, options, question, answer):
    answers = {"answer": {"type": question["type"], **answer}}
    usage = {"input_tokens": 5, "output_tokens": 0}
    server.script = lambda seen: Raw({"model": "m", "answers": answers, "usage": usage})
    call = {"state": {"text": "é"}, "questions": {"answer": {"instructions": "Is it?", **question}}}
    code = CLIENTS[client].format(key=KEY, url=server.url, call=call)
    assert python("-c", code, executable=interpreter).stderr == ""
    model = Provider(client, api="systemone", base_url=server.url, api_key=KEY).model("m")
    assert decide("Is it?", call["state"], model=model, **options).calibrated
    theirs, ours = ((r.path, r.headers["authorization"], r.body) for r in server.requests)
    assert ours == theirs
