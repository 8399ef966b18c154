"""Reasoning that a server leaves in the text is thinking, and talk of its tags is not."""

import pytest
from support.server import Raw, delta, sse

from peterlite import Message, Request

APIS = ["openai-chat", "openai-responses", "anthropic", "gemini", "bedrock-converse", "ollama"]


def heard(model, prompt="Hi"):
    """Return the answer, the thinking, and how often a listener had to start again."""
    *events, reply = model.stream(Request((Message("user", prompt),)))
    said, retries = {"text": "", "thinking": ""}, 0
    for event in events:
        if event.type == "retry":
            said, retries = dict.fromkeys(said, ""), retries + 1
        else:
            said[event.type] += event.text
    assert said["text"] == reply.text
    return reply.text, said["thinking"].strip(), retries


def in_pieces(text, size, finish="stop"):
    pieces = [delta(content=text[at : at + size]) for at in range(0, len(text), size)]
    return Raw(sse(*pieces, delta(finish)))


@pytest.mark.parametrize("api", APIS)
def test_on_every_api(server, api):
    server.script = ["<think>\nSouth?\n</think>\n\nNorth."]
    assert heard(server.model(api)) == ("North.", "South?", 0)


@pytest.mark.parametrize("size", [1, 3, 999])
@pytest.mark.parametrize(
    ("text", "answer", "thought"),
    [
        ("<think>a < b</think>yes", "yes", "a < b"),
        ("\n<think>\n\n</think>\n\n42", "42", ""),
        ("<think> hm. </think> north", "north", "hm."),
        ("<thinking> The user asks. </thinking>\nNorth.", "North.", "The user asks."),
        ("[THINK]Hm.[/THINK]North.", "North.", "Hm."),
        ("<think>\nHm.\n</think>\nIt ends at </think>.", "It ends at </think>.", "Hm."),
        ("<think>\nIs `</think>` it?\n</think>\nYes.", "Yes.", "Is `</think>` it?"),
        ("South? No.\n</think>\n\nNorth.", "North.", "South? No."),
        ("South? No.</think>north", "north", "South? No."),
        ("South? No. </think> North.", "North.", "South? No."),
        ("</think>\n\nNorth.", "North.", ""),
    ],
)
def test_reasoning_is_no_part_of_the_answer(server, size, text, answer, thought):
    server.script = [in_pieces(text, size)]
    assert heard(server.model())[:2] == (answer, thought)


@pytest.mark.parametrize("size", [1, 999])
@pytest.mark.parametrize(
    "text",
    [
        "Models reason between <think> and </think> tags.",
        "<think> and </think> enclose a model's reasoning.",
        "<think> opens the reasoning.",
        "Reasoning ends with </think>",
        "Split at `</think>`.",
        'Use text.split("</think>")[1]',
        "</think> ends the reasoning.",
        "It ends so:\n```\nHm.\n</think>\n```",
        "<thin",
        "  <b>Bold</b>",
    ],
)
def test_talk_of_tags_stays_whole(server, size, text):
    server.script = [in_pieces(text, size)]
    assert heard(server.model())[0] == text


@pytest.mark.parametrize(
    ("prompt", "text"),
    [
        ("Explain in <reasoning> tags.", "<reasoning>\nAs it is.\n</reasoning>\nYes."),
        ("Repeat: <think>a</think>b", "<think>a</think>b"),
        ("Repeat: a</think>b", "a</think>b"),
    ],
)
def test_tags_that_the_prompt_asks_for_stay(server, prompt, text):
    server.script = [text]
    assert heard(server.model(), prompt)[0] == text


def test_reasoning_that_is_cut_off_is_no_answer(server):
    server.script = [in_pieces("<think>Perhaps 12", 4, "length")]
    assert heard(server.model()) == ("", "Perhaps 12", 0)


def test_a_template_that_opens_the_tag_is_learned(server):
    model, server.script = server.model(), ["Hm.\n</think>\nYes."] * 2 + ["Plain."] * 2
    assert [heard(model) for _ in range(2)] == [("Yes.", "Hm.", 1), ("Yes.", "Hm.", 0)]
    assert heard(model)[0] == "Plain."
    assert heard(model) == ("Plain.", "", 0)
