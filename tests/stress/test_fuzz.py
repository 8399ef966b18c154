"""Every parser of ours, on mangled text: a result or a clear error, and nothing else."""

import contextlib
import importlib
import json
import os
import warnings
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import ROOT
from support.server import STREAMS

from peterlite import (
    FakeModel,
    Harness,
    PeterError,
    blocks,
    cassette,
    configure,
    peter,
    risk,
    sessions,
)
from peterlite._agent import discovery, store
from peterlite._analysis.classify import classify_shell
from peterlite._analysis.sql import sql_effects
from peterlite._core.risk import summed
from peterlite._features.mcp import config
from peterlite._models.faults import Fault
from peterlite._permissions import rules
from peterlite._permissions.policy import current_path_context
from peterlite._system import envfile, jsonrpc

SAMPLES = ROOT / "tests/compatibility/1"
CALL = {"tool": "python", "input": {"code": "x = 1"}}
PIECES = [
    *(bytes([byte]) for byte in b"\0\xff\xc3\r\n\t \"'\\{}[]():,#$`|&;<>*=-"),
    *(b"null", b"true", b"-1", b"1e999", b"[]", b"{}", b'""', b"\\ud800", b"\xef\xbb\xbf"),
    *(b"[" * 3000, b"$(" * 500, b"9" * 5000),
]
ODD_VALUES = [None, True, -1, 10**30, 1.5, "", "x", "DEEP", [], [None], [[]], {}, {"": None}]
DEEP = "[" * 600 + "]" * 600  # which json reads, and code that walks it cannot


def as_file(name, read):
    def parse(data):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(data)
        return read(Path(name))

    return parse


def as_text(read):
    return lambda data: read(data.decode("utf-8", "replace"))


def wire(module, path):
    def parse(data):
        decoder = importlib.import_module(f"peterlite._models.{module}").decoder("corp/m")
        with contextlib.suppress(Fault):  # which the transport turns into a ProviderError
            for start in range(0, len(data), 50):
                list(decoder.feed(data[start : start + 50]))
            list(decoder.close())

    return STREAMS[path](CALL), parse


def replayed(path):
    with cassette(path, replay="replay") as opened:
        return [entry.reply() for entry in opened.contents.entries if entry.id]


def reopened(path):
    sessions()
    session = store.resume(path.stem, {})
    del store.alive[session.id]
    return repr(session), session.code, session.checkpoints, session.rewind(0, preview=True)


def rpc(data):
    for line in filter(None, jsonrpc.LineSplitter().feed(data)):
        with contextlib.suppress(jsonrpc.RpcError):  # which goes back to the peer
            jsonrpc.decode(line)


def sample(name):
    return (SAMPLES / name).read_bytes()


def on_one_line(name):
    """So that its values are swapped for odd ones too."""
    return json.dumps(json.loads(sample(name))).encode()


def notebook():
    cell = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
    cells = [{**cell, "source": sample("script.txt").decode().splitlines(keepends=True)}]
    return json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4}).encode()


def fenced(text):
    model = FakeModel([text], tool_calling=False)
    return peter("Go.", model=model, mode="plan", run=False).step()


PARSERS = {
    "openai-chat": wire("openai_chat", ""),
    "openai-responses": wire("openai_responses", "/responses"),
    "anthropic": wire("anthropic", "/messages"),
    "gemini": wire("gemini", ":streamGenerateContent"),
    "event stream": wire("bedrock", "/converse-stream"),
    "ollama": wire("ollama", "/api/chat"),
    "rules": (b"python(fn:to_csv,shutil.rmtree)", as_text(rules.parse)),
    "shell": (
        b"cd a && FOO=1 cat \"$(ls *.txt)\" <<EOF | sh -c 'rm -r ~/x' > out 2>&1\nhi\nEOF",
        as_text(lambda text: classify_shell(text, current_path_context())),
    ),
    "sql": (
        b"WITH a AS (SELECT 'x;') DELETE FROM t; -- no\nCOPY t TO 'f.csv' /* c */",
        as_text(lambda text: summed(sql_effects(text, current_path_context()))),
    ),
    "python": (
        b"import os\nfor x in xs:\n    with open(f'{x}', 'w') as f: f.write(str([*map(g, x)]))",
        as_text(lambda text: risk(text, {"xs": [[1]], "g": len})),
    ),
    "cassette": (sample("cassettes/script.jsonl"), as_file("c.jsonl", replayed)),
    "session": (sample("session.jsonl"), as_file(".peterlite/sessions/s.jsonl", reopened)),
    "blocks": (sample("script.txt"), as_file("script.py", blocks)),
    "notebook": (notebook(), as_file("n.ipynb", blocks)),
    "chunks": (b"Text\n```{python}\n%s```\n" % sample("script.txt"), as_file("n.qmd", blocks)),
    "settings": (
        sample("settings.toml"),
        as_file(".peterlite/settings.toml", lambda _: configure("project", mode="plan")),
    ),
    "mcp.json": (
        on_one_line("mcp.json"),
        as_file(".mcp.json", lambda _: config.servers(even_untrusted=True)),
    ),
    ".gitignore": (
        b"/a/**/*.[ch]\n!b\\ \n#c\nd?/\n",
        as_file(".gitignore", lambda _: peter.find()),
    ),
    "fenced code": (b"<think>a</think>So:\n```python\nlen('``')\n```\n", as_text(fenced)),
    "harness": (sample("harness.toml"), as_file("h.toml", Harness.load)),
    "front matter": (
        b"---\nname: a\ndescription: >-\n  b\n  c\ntools: [x, 'y']\nm:\n  k: \"v\\n\"\n---\nText",
        as_file("SKILL.md", discovery.read_markdown),
    ),
    ".env": (
        b"export A='b c' # d\nE=\"f\\n${A}\"\r\nG=\n",
        as_file(".env", envfile.read_env_file),
    ),
    "json-rpc": (b'{"jsonrpc": "2.0", "id": 1, "method": "m", "params": {}}\n', rpc),
}


@st.composite
def mangled(draw, data):
    for _ in range(draw(st.integers(1, 3))):
        lines = data.split(b"\n")
        at = draw(st.integers(0, len(lines) - 1))
        start, brace, rest = lines[at].partition(b"{")
        try:
            value = json.loads(brace + rest)
        except (ValueError, RecursionError):
            value = None
        if value and draw(st.booleans()):  # still JSON, but not of the right shape
            odd = json.dumps(with_odd_value(draw, value))
            lines[at] = start + odd.replace('"DEEP"', DEEP).encode()
            data = b"\n".join(lines)
        else:
            at = draw(st.integers(0, len(data)))
            piece = draw(st.sampled_from([b"", *PIECES]))
            data = data[:at] + piece + data[at + draw(st.sampled_from([0, 1, 5, 80, 10**6])) :]
    return data


def with_odd_value(draw, value):
    if not (isinstance(value, dict | list) and value and draw(st.integers(0, 4))):
        return draw(st.sampled_from(ODD_VALUES))
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    value[key] = with_odd_value(draw, value[key])
    return value


@pytest.mark.parametrize("name", PARSERS)
@settings(suppress_health_check=list(HealthCheck))
@given(st.data())
def test_fuzz(name, data):
    valid, parse = PARSERS[name]
    before = os.getcwd(), dict(os.environ)
    with contextlib.suppress(PeterError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        parse(data.draw(mangled(valid)))
    assert (os.getcwd(), dict(os.environ)) == before


def test_sql_that_is_one_string():
    assert summed(sql_effects("'abc'", current_path_context())).level == 3


@pytest.mark.parametrize("name", PARSERS)
@pytest.mark.filterwarnings("ignore:Not applied from")
def test_what_the_fuzz_starts_from_is_valid(name):
    valid, parse = PARSERS[name]
    parse(valid)
