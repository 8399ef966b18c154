"""What the model is shown, and how it is helped out of a mistake."""

import datetime
import sqlite3

import pytest
from support import act, call, py, results, run_code, unreachable

from peterlite import (
    BudgetError,
    FakeModel,
    PeterError,
    PeterWarning,
    Reply,
    ToolCall,
    cassette,
    describe,
    peter,
)

pd = pytest.importorskip("pandas")


def sales():
    return pd.DataFrame({"Unit Price": [1.0, None], "shop": ["north", "south"]})


@pytest.mark.parametrize(
    ("code", "hint"),
    [
        ("sales['unit_price']", "Did you mean 'Unit Price'?"),
        ("sales.shops", "Did you mean 'shop'?"),
        ("sales[['shop', 'Price']]", "Did you mean 'Unit Price'?"),
        ("sales.groupby('region')", "sales has: 'Unit Price', 'shop'."),
        ("rows[0]['Total']", "Did you mean 'total'?"),
        ("db.execute('select amont from orders')", "Did you mean 'amount'?"),
        ("sales.query('Shop == 1')", "Did you mean 'shop'?"),
        ("sales['SHOP'.title()]", "Did you mean 'shop'?"),
        ("sales[2020] = 1; sales['2020']", "Did you mean 2020?"),
        ("math.sqrt(2)", "import math"),
        ("sale.head()", "Did you mean sales?"),
        ("shop.count()", "sales['shop']"),
        ("np.mean([1])", "import numpy as np"),
        ("open('sales.csv')", "already in memory: sales"),
    ],
)
def test_a_wrong_name_is_answered_with_the_nearest(code, hint):
    db = sqlite3.connect(":memory:")
    db.execute("create table orders (amount)")
    assert hint in run_code(code, {"sales": sales(), "rows": [{"total": 1}], "db": db})
    db.close()


def test_under_schema_no_label_made_from_data_is_suggested():
    steps = "by = sales.set_index('shop')['Unit Price']", "by['nort']"
    s = act(*steps, workspace={"sales": sales()}, context="schema")
    assert "north" not in str(s.messages)


@pytest.mark.parametrize("code", ["{}['k']", "print(6 * 7)"])
def test_a_model_that_repeats_itself_is_told_and_then_stopped_as_is_its_replay(code):
    for model in (FakeModel(lambda request: py(code)), unreachable()):
        with cassette("c.jsonl"), pytest.raises(BudgetError, match="repeated") as caught:
            peter("Go.", model=model)
        told = ["same result" in text for text in results(caught.value.session)]
        assert told == [False, True, True, True]


def test_another_comment_does_not_make_another_step():
    model = FakeModel(lambda request: py(f"print(7)  # attempt {len(request.messages)}"))
    with pytest.raises(BudgetError, match="repeated"):
        peter("Go.", model=model)


def test_a_repeat_that_gets_somewhere_goes_on():
    steps = ["xs.append(1); print('added')", "n += 1", "k = k + 1; print('ok')"]
    s = act(
        *[*steps, "with open('log', 'a') as f: f.write('x')"] * 6,
        workspace={"xs": [], "n": 0, "k": 0},
    )
    assert (s.status, s.workspace["n"], s.workspace["k"]) == ("idle", 6, 6)


@pytest.mark.parametrize("code", ["y = 5", "y = [5]", "print(object())"])
def test_a_step_that_is_silent_or_prints_an_address_is_a_repeat_too(code):
    with pytest.raises(BudgetError, match="repeated"):
        peter("Go.", model=FakeModel(lambda request: py(code)), mode="auto")


def test_a_result_from_a_step_that_then_failed_is_dropped():
    with pytest.warns(PeterWarning, match="There is no value"):
        assert act("peter.result(1)", "peter.result(2); assert False").value is None
    assert act("peter.result(1)", "1 / 0", returns=int).value == 1
    with pytest.raises(PeterError, match="did not return"):
        peter("Go.", model=FakeModel([py("peter.result(2); 1 / 0"), *"abc"]), returns=int)


@pytest.mark.parametrize("failing", ["assert False", "n = {}['Id']\npeter.result(n)"])
def test_a_result_does_not_outlast_a_failed_check_or_correction(failing):
    for replay in ("record", "replay"):
        with cassette("c.jsonl", replay=replay), pytest.warns(PeterWarning, match="no value"):
            assert act("peter.result(10)", failing, workspace={}).value is None
    assert act("peter.result(10)", failing, "peter.result(5)", returns=int).value == 5


@pytest.mark.parametrize("given", ["{'rows': state['rows']}", "state['rows']", "[state]"])
def test_a_result_that_a_failed_step_half_built_is_dropped(given):
    first = f"state, log = {{'rows': []}}, []\npeter.result({given})"
    with pytest.warns(PeterWarning, match="There is no value"):
        assert act(first, "state['rows'].append(1); 1 / 0", workspace={}).value is None
    assert act(first, "log.append(1); 1 / 0", workspace={}).value is not None


def test_a_result_stays_if_a_failed_step_changed_only_what_held_it():
    s = act("rows = [{'a': [1]}]\npeter.result(rows[0])", "rows.append(2); 1 / 0", workspace={})
    assert s.value == {"a": [1]}


def test_a_value_that_was_cut_off_is_not_accepted():
    model = FakeModel([Reply("12", stop="length"), "1234"])
    assert peter("Go.", model=model, returns=int, tools="none").value == 1234


def test_a_result_from_a_reply_that_was_cut_off_is_not_accepted():
    calls = (ToolCall("1", "python", {"code": "peter.result(12)"}),)
    cut = Reply("", tool_calls=calls, stop="length")
    model = FakeModel([cut, py("peter.result(1234)"), "Done."])
    s = peter("Go.", model=model, returns=int)
    assert s.value == 1234 and "cut off" in results(s)[0]
    with pytest.warns(PeterWarning, match="There is no value"):
        assert peter("Go.", model=FakeModel([cut, "Done."])).value is None


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_result_is_not_accepted_from_a_step_whose_thread_failed():
    code = """
import threading
shares = []
for n in (1, 0, 2):
    thread = threading.Thread(target=lambda: shares.append(1 / n))
    thread.start()
    thread.join()
peter.result(sum(shares))"""
    model = FakeModel([py(code), py("peter.result(-1)"), "Done."])
    s = peter("Go.", model=model, returns=float, mode="auto")
    assert s.value == -1 and "ZeroDivisionError" in results(s)[0] and "dropped" in results(s)[0]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_result_is_not_accepted_after_joining_an_earlier_steps_failed_thread():
    start = """
import threading
go, shares = threading.Event(), []
thread = threading.Thread(target=lambda: go.wait() and shares.append(1 / 0))
thread.start()"""
    join = "go.set(); thread.join(); peter.result(len(shares))"
    model = FakeModel([py(start), py(join), py("peter.result(-1)"), "Done."])
    s = peter("Go.", model=model, returns=int, mode="auto")
    assert s.value == -1 and "ZeroDivisionError" in results(s)[1]


@pytest.mark.parametrize(
    ("jobs", "fails"),
    [
        ("pool.map(share, [1, 0, 2])", True),
        ("wait([pool.submit(share, n) for n in (1, 0, 2)])", True),
        ("ThreadPoolExecutor().submit(share, 0).exception(); pool.submit(share, 0)", True),
        ("pool.submit(share, 1).result(); pool.submit(share, 0)", False),
        ("pool.submit(share, 1).result()", False),
        ("other.apply_async(share, [0]).wait()", True),
        ("other.map_async(share, [1, 0], 1).wait()", True),
        ("other.apply_async(share, [0], error_callback=str).wait()", False),
        ("job = other.starmap_async(share, [[0]]); job.wait(); job.successful()", False),
        ("[pool.submit(share, n).exception() for n in (1, 0, 2)]", False),
        ("pool.submit(share, 0).add_done_callback(lambda job: job.exception())", False),
        ("try: list(pool.map(share, [0, 0]))\n    except ZeroDivisionError: pass", False),
    ],
)
def test_a_pool_job_fails_its_step_unless_the_code_asks_after_its_pools_jobs(jobs, fails):
    code = f"""
from concurrent.futures import ThreadPoolExecutor, wait
from multiprocessing.pool import ThreadPool
shares = []
def share(n): shares.append(1 / n)
with ThreadPoolExecutor(2) as pool, ThreadPool(2) as other:
    {jobs}"""
    s = peter("Go.", model=FakeModel([py(code), "Done."]), mode="auto")
    assert ("ZeroDivisionError" in results(s)[0] and s.messages[2].is_error) == fails


@pytest.mark.parametrize(
    ("check", "fails"), [("# exitcode", True), ("print(worker.exitcode)", False)]
)
def test_a_failed_process_fails_its_step_unless_the_code_looks_at_its_status(check, fails):
    code = f"""
import multiprocessing, os
worker = multiprocessing.get_context("spawn").Process(target=os._exit, args=[3])
worker.start(); worker.join()
{check}"""
    s = peter("Go.", model=FakeModel([py(code), "Done."]), mode="auto")
    assert ("status 3" in results(s)[0] and s.messages[2].is_error) == fails


def test_a_process_that_the_code_has_ended_fails_no_later_step():
    start = """
import multiprocessing, time
worker = multiprocessing.get_context("spawn").Process(target=time.sleep, args=[60])
worker.start()"""
    steps = [py(start), py("worker.terminate()"), py("worker.join(); peter.result(1)"), "Done."]
    assert peter("Go.", model=FakeModel(steps), mode="auto").value == 1


def ticket(words: int) -> str:
    """Get the ticket."""
    return "word " * words + "REFUND" + " word" * words


def test_a_tools_result_for_a_model_without_python_is_sent_whole_or_not_at_all():
    s = peter("Go.", tools=["none", ticket], model=FakeModel([call("ticket", words=4000), "Ok."]))
    assert results(s) == [ticket(4000)]
    model = FakeModel([call("ticket", words=10**6), "Ok."])
    with pytest.warns(PeterWarning, match="was not sent"):
        s = peter("Go.", tools=["none", ticket], model=model)
    assert "word" not in results(s)[0]


def test_results_that_fit_only_one_at_a_time_are_not_summarised_unread():
    calls = [ToolCall(f"c{n}", "ticket", {"words": 20_000 + n}) for n in range(3)]
    replies = [Reply("", tool_calls=calls), call("ticket", words=20_003), "Notes.", "Ok."]
    model = FakeModel(replies)
    model.window = 128_000
    with pytest.warns(PeterWarning, match="was not sent"):
        s = peter("Go.", tools=["none", ticket], model=model)
    assert s.text == "Ok." and model.requests[1].messages[2].text == ticket(20_000)
    summary, _, result = model.requests[-1].messages
    assert "Notes." in summary.text and result.text == ticket(20_003)


def test_the_system_prompt_and_tools_are_small():
    request = peter.preview("Go.", model=FakeModel([]))
    assert request.tokens["system"] + request.tokens["tools"] < 785  # `ask` adds 65
    assert "pandas" in request.system and "decide" in request.system


def test_a_wide_table_shows_its_rows_and_missing_values():
    wide = pd.DataFrame({f"measurement_{n}": [n + 0.25, None] for n in range(40)})
    text = peter.preview("Go.", wide, model=FakeModel([])).messages[0].text
    assert "39.25" in text and "missing: 'measurement_0' 1" in text


def test_lazy_frames_and_engines_show_their_columns():
    polars, sqlalchemy = pytest.importorskip("polars"), pytest.importorskip("sqlalchemy")
    assert "'units' Int64" in describe(polars.LazyFrame({"units": [1]}))
    engine = sqlalchemy.create_engine("sqlite:///shop.db")
    pd.DataFrame({"units": [1]}).to_sql("orders", engine, index=False)
    assert "orders(units BIGINT)" in describe(engine)
    engine.dispose()


def test_the_users_tables_come_before_the_agents_scratch_names():
    workspace = {"sales": sales()}
    act("\n".join(f"tmp{n} = [{n}]" for n in range(30)), workspace=workspace)
    text = peter.preview("Go.", model=FakeModel([]), workspace=workspace).messages[0].text
    assert text.startswith("<other_variables>\nsales:")


def test_what_the_user_changed_between_turns_is_told():
    workspace = {"rate": 5, "same": [1], "gone": 1}
    s = act("print(rate, same, gone)", workspace=workspace)
    workspace["rate"] = 7
    del workspace["gone"]
    text = peter.preview(s, "Again.").messages[-1].text
    assert "rate: int: 7" in text and "gone: deleted" in text and "same" not in text


def test_a_progress_bar_shows_its_last_state_and_makes_no_drift():
    code = "for n in range(9): print(f'\\r{n}/8 [{speed}it/s]', end='')\nprint('\\ntotal 36')"
    for speed, model in ((12, FakeModel([py(code), "Done."])), (97, unreachable())):
        with cassette("c.jsonl"):
            s = peter(
                "Go.", model=model, workspace={"__builtins__": builtins(speed=speed)}, mode="auto"
            )
        assert results(s)[0].startswith(f"8/8 [{speed}it/s]\ntotal 36")


def builtins(**more):
    return {**vars(__import__("builtins")), **more}


def test_a_tools_table_is_not_cut():
    def notes():
        return pd.DataFrame({"text": [f"{'long ' * 30}end {n}" for n in range(80)]})

    assert "end 40\n" in results(act(call("notes"), tools=[notes]))[0]


def test_a_pydantic_field_is_a_default():
    pydantic = pytest.importorskip("pydantic")

    def top(shop: str = pydantic.Field(), count: int = pydantic.Field(3, gt=0)):
        return [shop, count]

    s = act(call("top", shop="a"), call("top"), call("top", shop="a", count=0), tools=[top])
    assert results(s)[0] == '["a", 3]'
    assert "lacks 'shop'" in results(s)[1] and "exclusiveMinimum" in results(s)[2]


def test_a_result_is_dropped_if_the_call_before_it_failed():
    codes = ["out = []\nfor n in (1, 2, 0, 4): out.append(1 / n)", "peter.result(out)"]
    calls = tuple(ToolCall(str(n), "python", {"code": code}) for n, code in enumerate(codes))
    model = FakeModel([Reply("", tool_calls=calls), "Done."])
    with pytest.warns(PeterWarning, match="There is no value"):
        assert peter("Go.", model=model, workspace={}).value is None


def test_a_sum_of_hundreds_of_terms_is_asked_about():
    model = FakeModel([py(f"rows.append({'+'.join(['1'] * 600)})")])
    with pytest.raises(PeterError, match="needs approval"):
        peter("Go.", model=model, workspace={"rows": []})


def test_a_preview_shows_an_index_of_years_and_the_cents_of_an_amount():
    df = pd.DataFrame({"sales": [1234567.89, 5.0]}, index=pd.RangeIndex(2020, 2022, name="year"))
    assert "2021" in describe(df) and "1234567.89" in describe(df)


def test_a_timestamp_becomes_the_date_that_was_asked_for():
    wanted = list[datetime.date | None]
    s = act(
        "peter.result([pd.Timestamp('2024-03-01'), pd.NaT])", workspace={"pd": pd}, returns=wanted
    )
    assert s.value == [datetime.date(2024, 3, 1), None]


def test_times_of_one_day_do_not_become_one_key():
    hours = {datetime.datetime(2024, 3, 1, hour): hour for hour in (1, 2)}
    steps = ("peter.result(hours)", Reply("Done."), "peter.result({})")
    s = act(*steps, workspace={"hours": hours}, returns=dict[datetime.date, int])
    assert s.value == {} and any("keys that are equal" in m.text for m in s.messages)
