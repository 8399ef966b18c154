"""A wrong row label, or a wrong column of a frame in a dict, is answered with the nearest."""

import pytest
from support import act, results

pd = pytest.importorskip("pandas")


def answer(code, **options):
    sales = pd.DataFrame({"price": [1, 2]}, index=["north", "south"])
    workspace = {"sales": sales, "sheets": {"costs": pd.DataFrame({"amount": [1]})}}
    return results(act(code, workspace=workspace, **options))[0]


@pytest.mark.parametrize(
    ("code", "hint"),
    [
        ("sales.loc['North']", "sales.index has no 'North'. Did you mean 'north'?"),
        ("sales.loc['east', 'price']", "sales.index has: 'north', 'south'."),
        ("sheets['costs']['amont']", "sheets['costs'] has no 'amont'. Did you mean 'amount'?"),
        ("[t.amont for t in sheets.values()]", "Did you mean 'amount'?"),
    ],
)
def test_the_nearest_label_is_suggested(code, hint):
    assert hint in answer(code)


def test_under_schema_no_row_label_is_suggested():
    assert "north" not in answer("sales.loc['North']", context="schema")
