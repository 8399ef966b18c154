"""Compaction keeps what the user said, and never trades the history for a bad summary."""

import pytest
from support import call, py

from peterlite import (
    Deny,
    FakeModel,
    Image,
    PeterError,
    PeterWarning,
    ProviderError,
    Reply,
    Session,
    configure,
    peter,
)

UNUSABLE = [Reply(""), Reply("... \n"), Reply("", stop="length"), Reply("So far", stop="length")]
UNUSABLE += [Reply("<think>Hmm</think>")]


def summarising(summary, answer="word " * 300):
    return FakeModel(lambda request: answer if request.tools else summary)


def sent(model):
    return "\n".join(message.text for message in model.requests[-1].messages)


def test_prompts_and_steers_stay_whole_through_many_compactions():
    model = summarising("Notes.")
    prompt, steer = (" ".join(f"{word}{n}" for n in range(900)) for word in ("rule", "hint"))
    s = peter(prompt, model=model, run=False).steer(steer).wait()
    for n in range(3):
        s.ask(f"Part {n}.").compact()
    s.ask("Last.")
    assert prompt in sent(model) and steer in sent(model) and "word" not in sent(model)


def test_the_notes_of_one_summary_reach_the_next():
    notes = " ".join(f"fact{n}" for n in range(200))
    model = summarising(notes)
    s = peter("First.", model=model).compact()
    for n in range(30):
        s.ask(f"Part {n}.")
    s.compact()
    assert notes in sent(model)


@pytest.mark.parametrize("summary", [*UNUSABLE, Reply("No.", stop="refusal")])
def test_an_unusable_summary_replaces_nothing(summary):
    model = summarising(summary, "The mean is high.")
    s = peter("First.", model=model)
    with pytest.raises(PeterError, match="was not compacted"):
        s.compact()
    s.ask("Second.")
    assert "is high" in sent(model) and s.usage.requests == 3


def test_thinking_cannot_use_up_the_summary():
    model = summarising("Notes.")
    peter("First.", model=model).compact()
    assert (model.requests[-1].thinking, model.requests[-1].max_tokens) == ("off", None)


def test_a_run_goes_on_without_a_summary_only_while_the_history_fits():
    model = summarising(Reply("", stop="length"), "word " * 400)
    model.window = 8000
    s = peter("First.", model=model)
    with pytest.warns(PeterWarning, match="cut off"), pytest.raises(PeterError, match="too long"):
        for _ in range(30):
            s.ask("Next.")
    last = [request for request in model.requests if request.tools][-1]
    assert last.messages[0].text == "First." and len(last.messages) == 2 * s.turns - 3


@pytest.mark.parametrize("code", ["xs.append(1)", "open('a.txt', 'w')"])
def test_the_reason_for_a_refusal_outlives_a_summary(code):
    model = FakeModel([py(code), "I did not.", "Notes.", "Yes."])
    s = peter("Go.", model=model, workspace={"xs": []}, approve=lambda _: Deny("Not the controls."))
    Session.loads(s.dumps(), model=model).compact().ask("And now?")
    assert "Not the controls." in model.requests[-1].messages[0].text


def test_the_answer_to_a_question_outlives_a_summary(monkeypatch):
    monkeypatch.setattr("peterlite._system.terminal.is_present", lambda: True)
    monkeypatch.setattr("peterlite._system.terminal.ask", lambda *_: "Never use site 7.")
    model = FakeModel([call("ask", question="Which rows?"), "Done.", "Notes.", "Notes.", "Yes."])
    peter("Go.", model=model).compact().compact().ask("And now?")
    assert sent(model).count("Which rows? Answer: Never use site 7.") == 1


def test_a_summary_that_stopped_for_an_unknown_reason_replaces_nothing():
    s = peter("Hi.", model=FakeModel(["Hello.", Reply("The me", stop="other")]))
    with pytest.raises(PeterError, match="cut off"):
        s.compact()


def test_text_for_a_model_without_tools_stays_whole_while_it_fits():
    model = FakeModel(lambda request: "Notes.")
    model.window = 4000
    first, second = (" ".join(f"{word}{n}" for n in range(800)) for word in ("rule", "hint"))
    s = peter("Read it.", first, model=model, tools="none")
    s.compact().compact().ask("And now?")
    assert sent(model).count(first) == 1
    with pytest.warns(PeterWarning, match="attached as first no longer fits"):
        s.ask("Read this.", second)
    assert second in sent(model) and "as first no longer fits" in sent(model)


def test_attached_text_is_sent_once_however_often_a_run_is_compacted():
    def fetch(page: int) -> str:
        """Fetch a page."""
        return "word " * 1000

    pages = iter(range(7))

    def answer(request):
        page = next(pages, None) if request.tools else None
        return "Notes." if page is None else {"tool": "fetch", "input": {"page": page}}

    configure(compact_at=7000)
    model, text = FakeModel(answer), " ".join(f"rule{n}" for n in range(1500))
    peter("Read it.", text, model=model, tools=["-python", fetch], mode="auto")
    assert "replaced by this summary" in sent(model)
    assert sent(model).count("<attached_text>") == sent(model).count(text) == 1


@pytest.mark.parametrize("restart", [Session.compact, lambda s: Session.loads(s.dumps())])
def test_every_system_text_outlasts_the_messages_that_gave_it(restart):
    model = FakeModel(["One.", "Two.", "They talked of ages.", "Three."])
    s = peter("First.", system="An age of -9 means missing.", model=model)
    restart(s.ask("Second.", system="Answer in French.")).ask("Third.", model=model)
    assert model.requests[-1].system.endswith("-9 means missing.\n\nAnswer in French.")


def test_an_image_that_is_left_out_is_named_once():
    model = summarising("Notes.")
    model.takes_images = True
    s = peter("Look.", Image(b"\x89PNG", "image/png"), model=model)
    with pytest.warns(PeterWarning, match="an image"):
        s.compact()
    assert s.ask("More.") and "attached as an image" in sent(model)
    s.compact()


@pytest.mark.parametrize(
    "summary",
    [
        "## Notes",
        "## Notes for going on with the work",
        "Here they are:\n**Notes:**",
        "```markdown\n```",
        "<thinking>Hm.</thinking>",
        "<tool_call>{a}",
    ],
)
def test_a_summary_with_no_notes_in_it_replaces_nothing(summary):
    s = peter("Go.", model=summarising(summary))
    with pytest.raises(ProviderError, match="empty"):
        s.compact()


def test_a_second_summary_is_made_from_all_of_the_first():
    notes = " ".join(f"fact{n}" for n in range(500))
    model = summarising(notes, answer="Done.")
    s = peter("Go.", model=model)
    s.compact()
    s.ask("More.").compact()
    assert notes in sent(model)


def test_prompts_that_alone_exceed_the_window_are_not_sent():
    model = summarising("Notes.", answer="Done.")
    model.window = 8000
    s = peter("Read.", model=model)
    with pytest.raises(ProviderError, match="even after a summary"):
        for n in range(12):
            s.ask(f"Chapter {n}. " + "word " * 1500)
    assert len(sent(model)) < 4 * model.window
