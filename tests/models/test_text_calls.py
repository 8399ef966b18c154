"""A call that a server leaves in the reply's text is run, and goes back as text."""

import contextlib
import json
import sqlite3

import pytest
from support import results
from support.server import Raw, delta, sse

from peterlite import FakeModel, peter

CALL = '{"name": "python", "arguments": {"code": "xs.append(1)"}}'
TAGGED = f"<tool_call>\n{CALL}\n</tool_call>"
BLOCK = "```python\nxs.append(1)\n```"
XML = "<function=python>\n<parameter=code>\nxs.append(1)\n</parameter>\n{}</function>"


def run(server, *replies, prompt="Add 1."):
    server.script, xs = list(replies), []
    return peter(prompt, xs, model=server.model(), mode="auto"), xs


@pytest.mark.parametrize(
    "reply",
    [
        CALL,
        TAGGED,
        f"I will add it.\r\n{CALL}",
        f"I will add it. {TAGGED}",
        f"<tool_call>{CALL}",
        f"{TAGGED}\n{TAGGED}",
        f"```json\n{CALL}\n```",
        f"[TOOL_CALLS][{CALL}]",
        '[TOOL_CALLS]python[ARGS]{"code": "xs.append(1)"}',
        '<|python_tag|>{"type": "function", "name": "python", "parameters": {"code": "xs += [1]"}}',
        '<tool_call>{"name": "python", "arguments": {"code": "n = 1\nxs.append(n)"}}</tool_call>',
        "<tool_call>{'name': 'python', 'arguments': {'code': 'xs.append(1)'}}</tool_call>",
        '<tool_call>{"name": "python", "arguments": "{\\"code\\": \\"xs.append(1)\\"}"}',
        f"<tool_call>\n{XML.format('')}\n</tool_call>",
        XML.format("<parameter=timeout>\n5\n</parameter>\n"),
        '<function=python>{"code": "xs.append(1)"}</function>',
        f"<tool_call>\n{CALL[:-1]}\n</tool_call>",
        TAGGED.replace("append(1)", """append({'a b': 1}["a b"])"""),
        TAGGED.replace("append(1)", 'append(1); print("a:", xs, "b", "c")'),
        CALL[:-1],
        f"<tools>\n{str(json.loads(CALL))[:-1]}\n</tools>\nIt is done.",
        '{"arguments": {"code": "xs.append(1)"}, "name": "functions.python"}',
        '{"type": "tool_use", "name": "python", "input": {"code": "xs.append(1)"}}',
        f'{{"tool_calls": [{{"id": "a", "function": {CALL}}}]}}',
        f"<tool_call>\n```json\n{CALL}\n```\n</tool_call>",
        f"<TOOLCALL>[{CALL}]</TOOLCALL>",
        "<tool_call>python\n<arg_key>code</arg_key><arg_value>xs.append(1)</arg_value></tool_call>",
        '<invoke name="python"><parameter name="code">xs.append(1)</parameter></invoke>',
        '[python(code="xs.append(1)")]',
        '<|tool_call_start|>[python(code="xs.append(1)")]<|tool_call_end|>',
    ],
)
def test_a_call_in_the_text_runs_once(server, reply):
    s, xs = run(server, reply, "Done.")
    assert (xs, s.text, s.reason) == ([1], "Done.", None)


def test_words_and_calls_after_it_were_written_before_any_result_and_are_dropped(server):
    later = TAGGED.replace("(1)", "(2)")
    s, xs = run(server, f"First this.\n{TAGGED}\nThe sum is 99.\n{later}", "Done.")
    assert xs == [1]
    assert [m.text for m in s.messages if m.role == "assistant"] == ["First this.", "Done."]


@pytest.mark.parametrize(("call", "between"), [(TAGGED, "\n"), (CALL, "; "), (CALL, "")])
def test_calls_side_by_side_all_run(server, call, between):
    assert run(server, call + between + call.replace("(1)", "(2)"), "Done.")[1] == [1, 2]


def test_a_call_that_was_cut_off_is_not_repaired(server):
    cut = Raw(sse(delta(content=f"<tool_call>{CALL[:-2]}"), delta("length"), "[DONE]"))
    s, xs = run(server, cut, "Done.")
    assert (xs, "cut off" in results(s)[0]) == ([], True)


@pytest.mark.parametrize(
    "reply",
    [
        TAGGED,
        f"{BLOCK}\n```\n5\n```\nSo:\n```python\npeter.result(5)\n```",
        f"{BLOCK}\n**Expected output:**\n```python\nnorth\n```",
    ],
)
def test_without_tool_calling_the_call_runs_and_made_up_output_does_not(reply):
    xs = []
    s = peter("Add.", xs, model=FakeModel([reply, "Done."], tool_calling=False), mode="auto")
    assert (xs, s.value, results(s)) == ([1], None, ["[mutated: xs]\n[xs: 1 added]"])


def test_the_history_holds_the_call_and_its_result_as_text(server):
    run(server, TAGGED, "Done.")
    body = server.requests[1].body
    _, _, call, result = body["messages"]
    assert call == {"role": "assistant", "content": TAGGED}
    assert result["role"] == "user"
    assert result["content"].startswith("<tool_response>\n[mutated: xs]")
    assert body["tools"]


@pytest.mark.parametrize(
    "reply",
    [
        f"A call looks like this:\n```\n{TAGGED}\n```",
        f"A call looks like this:\n```json\n{CALL}\n```\nShall I make it?",
        f"Write `<tool_call>{CALL}</tool_call>` for that.",
        f"> <tool_call>{CALL}</tool_call>",
        f"Like this:\n~~~\n{TAGGED}\n~~~",
        f"Like `this`:\n\n    {CALL}\n\nShall I?",
        f'You would send "{TAGGED}" for that.',
        f"<pre>\n{TAGGED}\n</pre>",
        f"```\nfirst\n```\nor\n```json\n{CALL}\n```",
        f'{{"examples": [\n{CALL}\n]}}',
        f"The log holds {CALL} on one line.",
        "Calls begin with <tool_call> and end with its closing tag.",
        '{"name": "Ada", "arguments": {"for": "tea"}}',
        '{"name": "python", "users": "many"}',
    ],
)
def test_what_is_quoted_or_is_an_answer_does_not_run(server, reply):
    s, xs = run(server, reply)
    assert (xs, s.text, results(s)) == ([], reply, [])


@pytest.mark.parametrize("logged", [TAGGED, CALL.replace(" ", "")])
def test_a_call_repeated_from_the_prompt_does_not_run(server, logged):
    s, xs = run(server, f"It says:\n{TAGGED}", prompt=f"What does this log say?\n{logged}")
    assert (xs, results(s)) == ([], [])


def test_each_request_ends_with_what_comes_next_and_the_history_does_not(server):
    failing = TAGGED.replace("xs.append(1)", "1 / 0")
    s, _ = run(server, failing, TAGGED, "Done.", prompt="Add 1, and answer in French.")
    first, second, third = (seen.body["messages"] for seen in server.requests)
    assert "Use xs, already in memory" in first[-1]["content"]
    assert "avoids the error" in second[-1]["content"]
    assert "The request was: Add 1, and answer in French." in third[-1]["content"]
    for earlier in (str(third[:-1]), str(s.messages)):
        assert "already in memory" not in earlier and "fix it" not in earlier


@pytest.mark.parametrize(
    "broken",
    [f"<tool_call>{CALL[:-6]}", "{'name': 'python', 'arguments': {'code': 'f('a')'}}\nIt is so."],
)
def test_a_broken_call_is_told_so(server, broken):
    s, xs = run(server, broken, TAGGED, "Done.")
    assert "cut off" in results(s)[0]
    assert xs == [1]


ARGUMENTS = '{"code": "xs.append(1)"}'


@pytest.mark.parametrize(
    "form",
    [
        "@python[%s]",
        "I will add it.\r\n@python[%s]\r\nThe sum is 99.",
        "python(%s)",
        "python: %s",
        "/python %s",
        "functions.python(\n%s\n)",
        "<python>%s</python>",
        "<tool_call>@python[%s]</tool_call>",
    ],
)
def test_a_call_in_an_invented_syntax_runs(server, form):
    s, xs = run(server, form % ARGUMENTS, "Done.")
    assert (xs, s.text) == ([1], "Done.")


def test_a_broken_call_in_an_invented_syntax_is_told_so(server):
    s, xs = run(server, '@python[{"code": xs.append(2)}]', TAGGED, "Done.")
    assert (xs, "is not JSON" in results(s)[0]) == ([1], True)


@pytest.mark.parametrize(
    "reply",
    [
        f"@ruby[{ARGUMENTS}]",
        'python: {"users": "many"}',
        f"python({ARGUMENTS}) is how a call looks.",
        f"Write @python[{ARGUMENTS}]",
        f"`python({ARGUMENTS})`",
        f"Like this:\n```\n@python[{ARGUMENTS}]\n```",
    ],
)
def test_what_only_resembles_an_invented_call_is_prose(server, reply):
    s, xs = run(server, reply)
    assert (xs, s.text, results(s)) == ([], reply, [])


def test_the_reminder_names_a_connection_and_lasts_until_a_call_is_made(server):
    server.script = ["It is 7.", "I cannot tell."]
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        peter("Count the rows.", db, model=server.model())
    endings = [seen.body["messages"][-1]["content"] for seen in server.requests]
    assert ["Use db, already in memory" in text for text in endings] == [True, True]
