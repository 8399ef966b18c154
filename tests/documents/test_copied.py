"""Values that the model copied from an output, and the steps that a block keeps for its reader."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from support import call, py
from support.documents import SCRIPT, change, plain, run, text, write

from peterlite import DriftError, PeterWarning, Reply, UsageError, export

TOTALS = "print(df.groupby('shop').amount.sum())"


def sales(*amounts, note="ok"):
    return pd.DataFrame({"shop": ["north", "south", "east"], "amount": amounts, "note": note})


def record(*steps, prompt="Go on."):
    """The model runs these steps and stops, and cannot be asked again."""
    write(f"s = peter({prompt!r}, df, ASK)")
    replies = [py(step) if isinstance(step, str) else step for step in steps]
    return run(*replies, "Done.", df=sales(947, -3, 25))


@pytest.mark.parametrize(
    ("look", "use", "value"),
    [
        (TOTALS, "peter.result('north')", "'north'"),
        (TOTALS, "best = 'north'\npeter.result(best)", "'north'"),
        (TOTALS, "peter.result(969)", "969"),
        (TOTALS, "peter.result(True)", "True"),
        (TOTALS, "peter.result({'best': 'north', 'n': len(df)})", "'north'"),
        ("print(df.amount.sum() > 900)", "peter.result({'met': True, 'n': len(df)})", "True"),
        (TOTALS, "top = df[df.shop == 'north']", "'north'"),
        (TOTALS, "top = df.query(\"shop == 'north'\")", "'north'"),
        (TOTALS, "top = df.set_index('shop').loc['north']", "'north'"),
        (TOTALS, "share = df.amount / 947", "947"),
        (TOTALS, "line = '''Sales:\nNorth sold most.'''", "'north'"),
        (TOTALS, call("write", path="r.md", content="The best had 947."), "947"),
        ("df[df.amount < 0]", "df = df.drop(index=[1])", "1"),
        ("df.amount.idxmin()", "df = df.drop(1)", "1"),
        ("print(df.amount.idxmin())", "df.loc[1, 'amount'] = 0", "1"),
        ("print(df.amount.std())", "z = df.amount / 540.58", "540.58"),
        ("low = df.amount.min()\nlow, 'x'", "peter.result(-3)", "-3"),
    ],
)
def test_a_copied_value_is_tied_to_its_output(look, use, value):
    record(look, use)
    plain(df=sales(947, -3, 25))
    with pytest.raises(DriftError, match=rf"holds {value}, which .* run --write job\.py"):
        plain(df=sales(-8, 600, 30))


def test_one_of_the_prompts_alternatives_is_a_copy_and_both_are_not():
    prompt = "Keep the rows of the better shop, North or South."
    record(TOTALS, "top = df[df.shop == 'north']", prompt=prompt)
    with pytest.raises(DriftError, match="holds 'north'"):
        plain(df=sales(1, 600, 30))
    record(TOTALS, "top = df[df.shop.isin(['north', 'south'])]", prompt="Keep north or south.")
    assert len(plain(df=sales(1, 600, 30))["top"]) == 2


@pytest.mark.parametrize(
    ("prompt", "use"),
    [
        ("Shops are north or south. Which rows are south?", "top = df[df.shop == 'south']"),
        ("Total the sales in north or south.", "top = df[df.shop == 'north']"),
        ("Drop the less useful one, shop or note.", "df = df.drop('note', axis=1)"),
        ("Go on.", "peter.result({'done': True, 'n': len(df)})"),
    ],
)
def test_an_or_in_the_prompt_or_a_flag_in_a_table_is_no_copy(prompt, use):
    record("print(df.assign(big=df.amount > 30))", use, prompt=prompt)
    assert "same_output" not in text()


def test_other_data_with_the_same_output_runs_and_the_user_can_lift_the_tie():
    record(TOTALS, "peter.result('north')")
    assert plain(df=sales(947, -3, 25, note="new"))["s"].value == "north"
    with pytest.raises(UsageError, match="same_output"):
        export(SCRIPT, "out.py")
    check = next(line for line in text().split("\n") if line.startswith("with "))
    change(f"{check}\n    ", "")
    assert plain(df=sales(1, 2, 3))["s"].value == "north"


def test_all_of_a_long_output_counts():
    record("print('-' * 30_000, df.amount.idxmax() + 777)", "peter.result(777)")
    with pytest.raises(DriftError, match="777"):
        plain(df=sales(1, 2, 3))


@pytest.mark.parametrize(
    "use",
    [
        "top = df.sort_values('amount').head(2).round(1)",
        "df['amount'] = df['amount'].fillna(0).astype('int64') * 2 + 1",
        "first = df.sort_values(by='amount').iloc[0]['shop']",
        "df = df.rename(columns={'note': 'remark'}).drop(columns=['remark'])",
        "stats = df.groupby('shop').amount.agg(['mean', 'max'])",
        "print(f'Total amount by shop: {df.amount.sum():.2f}', df.shape[1])",
        "share = 100 * df.amount / df.amount.sum(axis=0)\nq = share.quantile(0.25)",
        "df = df.loc[df.amount > 0, 'note']",
        "west = df[df.shop == 'south']",
        "df.to_csv('out.csv', index=False)\npeter.result('out.csv')",
    ],
)
def test_names_options_and_the_users_own_words_are_no_copies(use):
    record("print(df.head())\nprint(df.describe())\ndf.dtypes", use, prompt="South matters.")
    assert "same_output" not in text()
    plain(df=sales(1, 2, 3))


def test_a_value_typed_from_the_preview_or_an_earlier_turn_is_tied_to_the_data():
    record("peter.result('north')")
    with pytest.raises(DriftError, match=r"holds 'north', .* has changed: df"):
        plain(df=sales(1, 2, 3))
    change("## Copied: 'north'\n", "")
    assert plain(df=sales(1, 2, 3))["s"].value == "north"
    write("s = peter('Look.', df, ASK)\ns.ask('Keep the best.')")
    run(py(TOTALS), "Seen.", py("top = df[df.shop == 'north']"), "Kept.", df=sales(9, 1, 1))
    assert len(plain(df=sales(9, 1, 1))["top"]) == 1
    with pytest.raises(DriftError, match="holds 'north'"):
        plain(df=sales(1, 9, 1))


def test_a_released_block_with_a_typed_result_refuses_other_data():
    sample = Path(__file__).parents[1] / "compatibility/1/script.txt"
    SCRIPT.write_text(sample.read_text().partition("clock =")[0].replace("sum(ages)", "8"))
    assert plain()["s"].value == 8
    change("[3, 5]", "[30, 50]")
    with pytest.raises(DriftError, match="holds 8"):
        plain()


@pytest.mark.parametrize(
    ("code", "value"),
    [("ages.remove(5)", "5"), ("print(max(ages) * 101)\n#> 505\nlimit = len(ages) / 505", "505")],
)
def test_a_released_block_with_a_copied_value_refuses_other_data(code, value):
    sample = Path(__file__).parents[1] / "compatibility/1/script.txt"
    script = sample.read_text().partition("clock =")[0]
    SCRIPT.write_text(script.replace("peter.result(", f"{code}\npeter.result("))
    assert plain()["s"].replayed
    change("[3, 5]", "[30, 5]")
    with pytest.raises(DriftError, match=f"holds {value},"):
        plain()


BEST = "df.groupby('shop').amount.sum().idxmax()"


@pytest.mark.parametrize(
    ("copied", "derived"),
    [
        (py("peter.result('north')"), f"peter.result({BEST})"),
        (py("b = 'north'\nprint(b)\npeter.result(b)"), f"b = {BEST}\nprint(b)\npeter.result(b)"),
        (
            call("write", path="r.md", content="north"),
            f"with open('r.md', 'w') as f:\n    f.write({BEST})\npeter.result({BEST})",
        ),
    ],
)
def test_the_model_is_asked_to_derive_it_and_only_that_code_is_kept(copied, derived, monkeypatch):
    write("s = peter('Which sold most?', df, ASK)")
    unrecorded = text()
    names = run(py(TOTALS), copied, "North.", py(derived), "It is north.", df=sales(9, 1, 1))
    assert "holds 'north'" in names["model"].requests[3].messages[-1].text
    assert plain(df=sales(1, 9, 1))["s"].value == "south"
    recorded = text()
    SCRIPT.write_text(unrecorded)
    monkeypatch.setenv("PETERLITE_REPLAY", "replay")
    assert run(df=sales(9, 1, 1))["s"].text == "It is north."
    assert text().split("\n")[3:-2] == recorded.split("\n")[3:-2]


def test_the_model_is_asked_once_and_a_replay_adds_no_request(monkeypatch):
    write("s = peter('Which sold most?', df, ASK)")
    unrecorded, steps = text(), [py(TOTALS), py("peter.result('north')"), "North."]
    assert run(*steps, "Still north.", "Spare.", df=sales(9, 1, 1))["s"].text == "Still north."
    assert "same_output" in text()
    shutil.rmtree("cassettes")
    SCRIPT.write_text(unrecorded)
    run(*steps, df=sales(9, 1, 1))
    SCRIPT.write_text(unrecorded)
    assert run(df=sales(9, 1, 1))["s"].text == "North."


@pytest.mark.parametrize(
    ("prompt", "steps"),
    [
        ("Show the largest.", ["print(df.head())", "print(df.amount.nlargest(1).tolist())"]),
        ("Die größte Zahl.", ["df.amount.nlargest(1).tolist()", "n = len(df)"]),
        ("Show it, and count.", ["print(df.amount.head(1).tolist())", "n = len(df)"]),
        ("The largest.", ["top = df.amount.nlargest(1).tolist()\ntop", "df.info()\nn = 1"]),
        ("The largest.", ["top = [int(df.amount.max())]", "print(top)", "print(df.shape)\nn = 1"]),
    ],
)
def test_a_block_prints_what_the_user_asked_to_see(prompt, steps, capsys):
    record(*steps, prompt=prompt)
    capsys.readouterr()
    plain(df=sales(50, 6, 7))
    printed = capsys.readouterr().out
    assert (printed.split("\n")[0], "None" in printed) == ("[50]", False)


def test_an_inspection_stays_if_the_answer_quotes_it():
    write("s = peter('Clean.', df, ASK)")
    steps = ["print(df.dtypes)", "print(len(df))", "df = df.dropna()"]
    run(*map(py, steps), "There were 3 rows.", df=sales(1, 2, 4))
    assert ("dtypes" in text(), "print(len(df))" in text()) == (False, True)


@pytest.mark.parametrize(
    ("steps", "value"),
    [
        (["peter.result(int(df[df.shop == 'north'].amount.sum()))"], "'north'"),
        (["print(df.dtypes)", "peter.result(len(df.query(\"shop == 'north'\")))"], "'north'"),
        (["peter.result(len(df[df.amount >= 947]))"], "947"),
        ([TOTALS, "peter.result(df.iloc[1]['shop'])"], "1"),
        ([TOTALS, "peter.result(df.iloc[0, 0])"], "0"),
        ([TOTALS, "peter.result(df.loc[1, 'shop'])"], "1"),
        (["print(df)", "peter.result(df.shop.iat[1])"], "1"),
        (["peter.result(df.iloc[[1]].shop.tolist())"], "1"),
    ],
)
def test_a_label_from_the_preview_or_a_typed_position_refuses_other_data(steps, value):
    recorded = record(*steps, prompt="Which sold most?")["s"].value
    assert plain(df=sales(947, -3, 25))["s"].value == recorded
    with pytest.raises(DriftError, match=f"holds {value},"):
        plain(df=sales(-8, 600, 30))


@pytest.mark.parametrize(
    "steps",
    [
        ["peter.result(int(df[df.shop == 'south'].amount.sum()))"],
        ["gone = ['note']\ndf = df.drop(gone, axis=1)\npeter.result(int(df.amount.max()))"],
        [TOTALS, "top = df.nlargest(2, 'amount')\npeter.result(int(top.iloc[0]['amount']))"],
        [TOTALS, "peter.result(int(df.iloc[1]['amount']))"],
    ],
)
def test_columns_named_values_and_derived_positions_run_on_other_data(steps):
    record(*steps, prompt="South is the second shop.")
    assert plain(df=sales(-8, 600, 30))["s"].value == 600


def test_an_unverified_number_with_a_space_stays_one_entry():
    write("s = peter('Count.', df, ASK)")
    answer = "It is 1 234, or 5,678, or 41.7%."
    recorded = run(py("print(len(df))"), answer, df=sales(1, 2, 4))["s"].unverified
    assert "1 234" in recorded
    assert plain(df=sales(1, 2, 4))["s"].unverified == recorded


def test_a_typed_row_count_is_a_copy_however_small():
    record("peter.result(df.amount.sum() / 3)")
    with pytest.raises(DriftError, match="holds 3,"):
        plain(df=sales(1, 2, 3)[:2])


def test_an_answer_that_was_cut_off_warns_on_every_run():
    write("s = peter('Go on.', df, ASK)")
    with pytest.warns(PeterWarning, match="cut off"):
        run(py("n = len(df)"), Reply("First,", stop="length"), df=sales(1, 2, 3))
    with pytest.warns(PeterWarning, match="cut off"):
        plain(df=sales(1, 2, 3))


@pytest.mark.posix_only("needs links")
def test_a_link_that_leads_to_another_file_outdates_the_answer():
    Path("jan.txt").write_text("1")
    Path("feb.txt").write_text("2")
    Path("latest.txt").symlink_to("jan.txt")
    record("from pathlib import Path\ntext = Path('latest.txt').read_text()")
    Path("latest.txt").unlink()
    Path("latest.txt").symlink_to("feb.txt")
    with pytest.raises(DriftError, match=r"latest\.txt"):
        _ = plain(df=sales(947, -3, 25))["s"].text
