"""A model without tool calling works through fenced code."""

import pytest
from support import results
from support.server import Raw

from peterlite import FakeModel, Provider, ProviderError, peter

REFUSAL = Raw({"error": {"message": "library/m does not support tools"}}, 400)


def run(*replies, **options):
    xs, model = [], FakeModel(replies, tool_calling=False)
    return peter("Go.", xs, model=model, mode="auto", **options), xs, model


@pytest.mark.parametrize(
    "reply",
    [
        "```python\nxs.append(1)\n```",
        "Not this:\n```python\nxs.append(0)\n```\nbut:\n```py\nxs.append(1)\n```\nIt prints 7.",
        "Avoid `xs.append(0)`.\n  ```Python\r\n  xs.append(1)\r\n  ```\r\n",
        "````python\nxs.append(len('''\n```\n''') // 5)\n````",
        "```python\nxs.append(1)\n```\n```text\nxs.append(0)\n```",
    ],
)
def test_only_the_last_python_block_runs(reply):
    s, xs, model = run(reply, "Done.")
    assert (xs, s.text) == ([1], "Done.")
    request = model.requests[1]
    assert request.tools == ()
    assert "```python block" in request.system
    assert [m.role for m in request.messages] == ["user", "assistant", "user"]
    assert request.messages[1].text.endswith("```")
    assert request.messages[2].text == "Result:\n[mutated: xs]\n[xs: 1 added]"


@pytest.mark.parametrize(
    "reply",
    [
        "<think>\n```python\nxs.append(0)\n```\n</think>\nNo need.",
        "````markdown\n```python\nxs.append(0)\n```\n````",
        "```\nxs.append(0)\n```",
    ],
)
def test_what_is_only_thought_or_quoted_does_not_run(reply):
    s, xs, _ = run(reply)
    assert (xs, s.text) == ([], reply)


def test_an_answer_that_quotes_the_code_just_run_does_not_run_it_again():
    block = "```python\nxs.append(1)\n```"
    assert run(block, f"I ran:\n{block}")[1] == [1]


def test_a_block_that_never_closes_is_not_run():
    s, xs, _ = run("```python\nxs.append(1)", "Sorry.")
    assert xs == []
    assert "cut off" in results(s)[0]


def test_other_tools_go_through_a_tool_block():
    def double(n: int) -> int:
        return 2 * n

    good = '```tool\n{"name": "double", "arguments": {"n": 4}}\n```'
    s, xs, model = run(
        good, "```tool\n{oops\n```", "```python\nxs.append(0)\n```", tools=["none", double]
    )
    assert results(s)[0] == "8"
    assert "not JSON" in results(s)[1]
    assert '"name": "double"' in model.requests[0].system
    assert xs == []


def test_a_server_that_refuses_tools_is_asked_once(server):
    server.script, heard = [REFUSAL, "```python\n6 * 7\n```", "42."], []
    s = peter("Go.", model=server.model(), mode="auto", on_event=heard.append)
    assert results(s) == ["42"]
    assert ["tools" in seen.body for seen in server.requests] == [True, False, False]
    assert sum("no tool calling" in event.text for event in heard) == 1


def test_the_switch_can_be_forbidden_and_a_native_models_fences_never_run(server):
    server.script = [REFUSAL, "```python\nx = 1\n```"]
    model = Provider("ollama", base_url=server.url).model("m", tool_calling=True)
    with pytest.raises(ProviderError, match="does not support tools"):
        peter("Go.", model=model)
    assert results(peter("Go.", model=model, mode="auto")) == []


def test_code_quoted_from_an_earlier_step_does_not_run_again():
    add = "```python\nxs.append(1)\n```"
    s, xs, _ = run(add, "```python\nlen(xs)\n```", f"I used:\n{add}", add, "Two.")
    assert "has run before" in results(s)[2]
    assert xs == [1, 1]


@pytest.mark.parametrize(
    "made_up",
    [
        "The output is:\n```python\n99\n```",
        "```python\nmean = 3.5\n```\nThen:\n```python\nxs.append(0)\n```",
        "```python\nnp.float64(3.5)\n```",
        "```python\nnorth    12\ndtype: int64\n```",
        "Result:\n99\n```python\nxs.append(0)\n```",
    ],
)
def test_made_up_output_is_neither_run_nor_kept(made_up):
    s, xs, _ = run(f"```python\nxs.append(1)\n```\n{made_up}", "Done.")
    assert (xs, s.code) == ([1], "xs.append(1)")
    assert s.messages[1].text == ""


def test_a_block_that_only_quotes_a_value_is_the_answer():
    s, _, _ = run("They are:\n```python\n['north', 'south']\n```")
    assert (results(s), s.code) == ([], "")
