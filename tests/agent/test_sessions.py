"""Going back and forth over turns, forks, and long conversations."""

import gc
import weakref
from pathlib import Path

import pytest
from support import py, unreachable

from peterlite import (
    BlockedError,
    FakeModel,
    ProviderError,
    UsageError,
    cassette,
    configure,
    peter,
)


def echo(request):
    """Runs the prompt as code."""
    last = request.messages[-1]
    return (
        f"Ran m{len(request.messages)}." if last.role == "tool" else py(last.text.split("\n")[-1])
    )


def session(*codes, **names):
    s = peter(codes[0], model=FakeModel(echo), mode="auto", workspace=names)
    for code in codes[1:]:
        s.ask(code)
    return s


def test_rewind_counts_turns_and_redo_returns():
    xs = []
    s = session("xs.append(1); peter.result('one')", "xs.append(2)", "y = 3", xs=xs)
    assert s.rewind(1, preview=True).items and (xs, s.turns) == ([1, 2], 3)
    assert s.rewind(1).complete
    assert (xs, s.turns, s.value, s.text, len(s.messages)) == ([1], 1, "one", "Ran m3.", 4)
    s.rewind(0)
    assert (xs, s.code, s.text, s.value) == ([], "", "", None)
    s.redo(), s.redo()
    assert (xs, s.workspace["y"], s.turns) == ([1, 2], 3, 3)
    for wrong in (s.redo, lambda: s.rewind(4), lambda: s.rewind(-4), lambda: s.undo(restore="al")):
        with pytest.raises(UsageError):
            wrong()


def test_a_new_turn_ends_redo_and_the_branch_stays_on_record():
    s = session("x = 1", "x = 2")
    s.undo()
    s.ask("x = 3")
    with pytest.raises(UsageError, match="nothing to redo"):
        s.redo()
    assert [(c.turn, c.prompt, c.undone) for c in s.checkpoints] == [
        (1, "x = 1", False),
        (None, "x = 2", True),
        (2, "x = 3", False),
    ]
    assert s.code == "x = 1\n\nx = 3" and "x = 2" not in str(s.messages)


@pytest.mark.parametrize(
    ("part", "xs", "turns", "told"),
    [("conversation", [1], 0, "remains"), ("workspace", [], 1, "undid")],
)
def test_one_side_alone(part, xs, turns, told):
    s = session("xs.append(1)", xs=[])
    s.undo(restore=part)
    assert (s.workspace["xs"], s.turns, bool(s.code)) == (xs, turns, bool(xs))
    assert told in s.ask("1").messages[-4].text


def test_a_conflict_is_kept_until_forced():
    xs = []
    s = session("y = 0", "xs.append(1)", xs=xs)
    xs.append("mine")
    assert not s.undo().complete and xs == [1, "mine"]
    assert s.undo(force=True).complete
    assert (xs, s.turns, s.workspace["y"]) == ([], 1, 0)


def test_undo_of_a_blocked_turn_takes_back_what_ran():
    with pytest.raises(BlockedError) as raised:
        peter("Go.", model=FakeModel([py("x = 1"), py("y = 2")]), workspace={"y": 0})
    s = raised.value.session
    assert s.undo().complete
    assert ("x" in s.workspace, s.status, s.pending) == (False, "idle", None)


def test_a_turn_after_an_undo_replays():
    for model in (FakeModel(echo), unreachable()):
        with cassette("c.jsonl"):
            s = peter("x = 1", model=model, mode="auto", workspace={}).ask("x += 1")
            s.undo()
            assert s.ask("x += 5").workspace["x"] == 6


def test_a_fork_has_the_history_and_its_own_changes():
    xs = [1]
    s = session("y = 2", xs=xs)
    fork = s.fork().ask("xs.append(y); z = 1")
    assert (fork.workspace["xs"], xs, "z" in s.workspace) == ([1, 2], [1], False)
    assert (fork.turns, s.turns, fork.usage.requests) == (2, 1, 2)
    assert fork.undo().complete and not fork.undo().complete
    assert s.workspace["y"] == 2


def test_what_a_sub_agent_does_is_the_parents_to_undo():
    inner = py("xs.append(1); open('f', 'w').close()")
    model = FakeModel([py("child = peter('Inner.')"), inner, "Inner.", "Done."])
    s = peter("Go.", model=model, mode="auto", workspace={"xs": []})
    assert (s.workspace["xs"], s.workspace["child"].workspace["xs"]) == ([], [1])
    assert {name: usage.requests for name, usage in s.usage_by("agent").items()} == {
        "peter": 2,
        "peter > 'Inner.'": 2,
    }
    assert s.changes.files == ["f"] and s.undo().complete and not Path("f").exists()


def test_a_dropped_session_releases_the_users_objects():
    class Data:
        pass

    data = Data()
    ref, s = weakref.ref(data), session("d.x = 1; open('f', 'w').close()", d=data)
    del s, data
    gc.collect()
    assert ref() is None


def test_a_call_inside_a_function_holds_none_of_its_variables():
    attached, other = {1}, {2}
    refs = weakref.ref(attached), weakref.ref(other)
    peter("attached.add(3)", attached, model=FakeModel(echo), mode="auto")
    del attached, other
    gc.collect()
    left = [ref() for ref in refs]  # outside the assert, since a failing one reads the locals
    assert left == [None, None]


def test_a_functions_own_locals_can_be_the_workspace():
    xs, n = [], 2
    peter("xs.append(n)", xs, model=FakeModel(echo), mode="auto", workspace=locals())
    assert xs == [n]


class Talker(FakeModel):
    """Prints much at each of six steps, and refuses a request that is over its limit."""

    def __init__(self, limit=None, window=None):
        super().__init__(self.answer)
        self.limit, self.window, self.steps = limit, window, 0

    def answer(self, request):
        if self.limit and request.tokens["total"] > self.limit:
            error = ProviderError("too long")
            error.overflow = True
            return error
        if not request.tools:
            return "NOTES"
        self.steps += 1
        code = f"v{self.steps} = 1; print('x' * 4000)"
        return py(code, note=f"chose {self.steps}") if self.steps <= 6 else "Done."


@pytest.mark.parametrize("limits", [{"window": 5000}, {"limit": 4000}], ids=str)
def test_compaction_keeps_requests_decisions_and_names_and_replays(limits):
    model = Talker(**limits)
    with cassette("c.jsonl"):
        s = peter("Count the ducks.", model=model, mode="auto", workspace={})
    sent = model.requests[-1]
    assert s.text == "Done." and sent.tokens["total"] < 4000
    assert all(part in sent.messages[0].text for part in ("NOTES", "ducks", "chose 1", "v1, v2"))
    assert len(s.messages) == 14
    with cassette("c.jsonl", replay="replay") as opened:
        again = peter("Count the ducks.", model=unreachable(), mode="auto", workspace={})
    assert again.usage.requests == s.usage.requests == opened.replayed > 7


def test_an_overflow_that_compaction_cannot_mend_is_raised():
    def refuse(request):
        error = ProviderError("too long")
        error.overflow = True
        return (
            error if len(request.messages) > 1 or "summary" in request.messages[0].text else py("1")
        )

    with pytest.raises(ProviderError, match="too long") as raised:
        peter("Go.", model=FakeModel(refuse), mode="auto")
    assert raised.value.session.usage.requests == 2


def test_compact_now_and_before_a_new_prompt():
    model = FakeModel(lambda request: "word " * 300 if request.tools else "NOTES")
    s = peter("First.", model=model).compact().ask("Second.")
    assert [m.text[-7:] for m in model.requests[-1].messages] == [" First.", "Second."]
    configure(compact_at=1000)
    s.ask("Third.")
    summary, prompt = model.requests[-1].messages
    assert ("- Second." in summary.text, prompt.text) == (True, "Third.")
    s.undo()
    configure(compact_at=None)
    assert len(s.ask("Other.").messages) == 6 and len(model.requests[-1].messages) == 4


def test_a_fork_does_not_see_what_its_parent_does_or_undoes_later():
    xs, log = [1], {"rows": []}
    s = session("log['rows'].append(1)", xs=xs, log=log)
    fork = s.fork()
    grandchild = fork.fork()
    s.ask("xs.append(2)")
    assert s.rewind(0).complete and (xs, log) == ([1], {"rows": []})
    s.ask("xs.append(3)")
    for one in (fork, grandchild):
        assert one.ask("peter.result([xs, log])").value == [[1], {"rows": [1]}]


@pytest.mark.parametrize("alias", ["part = log['rows']", "part = [log][0]['rows']"])
def test_a_fork_does_not_see_a_change_through_a_later_name(alias):
    s = session("n = 1", log={"rows": []})
    fork = s.fork().ask("best = log")
    s.ask(alias).ask("part.append(1)")
    assert s.workspace["log"] == {"rows": [1]} and fork.workspace["best"] == {"rows": []}
    assert fork.undo().complete and "best" not in fork.workspace


def test_a_fork_copies_nothing_that_its_parent_only_saves():
    rows = [{"n": 1}]
    s = session("import json", rows=rows)
    fork = s.fork()
    s.ask("with open('rows.json', 'w') as file: json.dump(rows, file)")
    assert fork.workspace["rows"] is rows
