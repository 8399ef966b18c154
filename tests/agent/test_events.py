"""Listening to a run, and stepping through one."""

import pytest
from support import py

from peterlite import FakeModel, PeterWarning, ProviderError, UsageError, peter

ORDER = "turn_start request reply tool_start tool_end request text reply turn_end"


def two_steps(**options):
    return peter("Go.", model=FakeModel([py("print(1)"), "Done.", "More."]), mode="auto", **options)


def test_each_step_is_stored_before_it_is_emitted():
    heard = []
    s = two_steps(on_event=lambda e: heard.append((e, e.session.messages[-1])))
    assert " ".join(event.type for event, _ in heard) == ORDER
    for event, last in heard:
        assert event.session is s
        if event.type in ("reply", "tool_end", "turn_start"):
            assert last.text == event.text
    assert heard[3][0].call.arguments == {"code": "print(1)"}


def test_on_filters_and_can_be_removed():
    s, texts = two_steps(run=False), []
    remove = s.on("text", lambda event: texts.append(event.text))
    s.wait()
    remove()
    s.ask("Again.")
    assert texts == ["Done."]
    with pytest.raises(UsageError, match="Did you mean 'tool_end'"):
        s.on("tool_ended", print)


def test_a_listener_that_raises_is_reported_and_changes_nothing():
    s = two_steps(run=False)
    s.on("tool_start", lambda event: 1 / 0)
    with pytest.warns(PeterWarning, match="ZeroDivisionError"):
        assert s.wait().text == "Done."


def test_events_drives_a_deferred_run():
    s = two_steps(run=False)
    assert s.usage.requests == 0
    assert " ".join(event.type for event in s.events()) == ORDER
    assert list(s.events()) == []


@pytest.mark.parametrize("stop_after", range(1, 9))
def test_a_run_left_at_any_event_goes_on_without_running_code_twice(stop_after):
    xs = []
    model = FakeModel(lambda r: "Done." if r.messages[-1].role == "tool" else py("xs.append(1)"))
    s = peter("Go.", xs, model=model, mode="auto", run=False)
    for count, _ in enumerate(s.events(), 1):
        if count == stop_after:
            break
    assert (s.wait().text, xs) == ("Done.", [1])


def test_a_failed_turn_ends_with_an_event_too():
    heard = []
    with pytest.raises(ProviderError):
        peter("Go.", model=FakeModel([ProviderError("Down.")]), on_event=heard.append)
    assert (heard[-1].type, heard[-1].text, heard[-1].is_error) == ("turn_end", "Down.", True)
