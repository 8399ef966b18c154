"""An analysis of 300,000 orders in a real kernel, in the default mode.

The code is what a strong model writes. Only a change to the user's data may bring a question.
"""

from html import escape

import pytest
from support import py
from support.kernel import kernel as kernel

pytestmark = pytest.mark.live
for library in ("duckdb", "matplotlib", "pandas", "sklearn", "sqlalchemy"):
    pytest.importorskip(library)

DATA = """\
import numpy as np, pandas as pd, sqlalchemy

random, n = np.random.default_rng(0), 300_000
orders = pd.DataFrame({
    "order_id": np.arange(n),
    "day": random.choice(pd.date_range("2025-01-01", "2025-12-31").strftime("%Y-%m-%d"), n),
    "region": random.choice(["north", "south", "east", "west"], n),
    "channel": random.choice(["web", "shop", "phone"], n),
    "units": random.integers(1, 10, n),
    "price": random.lognormal(3, 0.4, n).round(2),
    "discount": random.choice([0.0, 0.1, 0.25], n),
})
orders["returned"] = random.random(n) < 0.05 + orders.discount / 2
orders.loc[:11_999, "discount"] = np.nan
orders.loc[20_000:24_499, "region"] = " North"
orders.loc[30_000:30_249, "units"] = -1
orders.loc[40_000:40_039, "price"] = 9999.0
engine = sqlalchemy.create_engine("sqlite:///targets.db")
targets = pd.DataFrame({"region": ["north", "south", "east", "west"], "target": 7.4e6})
targets.to_sql("targets", engine, index=False);"""

# Each has the prompt, the code of each step, and the answer.
TURNS = [
    (
        "What is in @orders, and what is wrong with it?",
        """\
print(orders.shape)
orders.info()
print(orders.describe(include="all").T)""",
        """\
for col in orders.columns:
    missing = orders[col].isna().sum()
    print(f"{col}: {missing:,} missing, {orders[col].nunique():,} distinct")
for col in ["region", "channel"]:
    print(orders[col].value_counts(dropna=False).to_dict())
bad = orders[orders["units"] <= 0]
print(len(bad), "with no units;", (orders["price"] > 1000).sum(), "priced over 1000")""",
        """\
## 300,000 orders, with four problems

| Column | Problem | Rows |
|---|---|--:|
| `discount` | missing | 12,000 |
| `region` | spelled ` North` | 4,500 |
| `units` | negative | 250 |
| `price` | $9999, against a usual price under $1000 | 40 |""",
    ),
    (
        "A missing discount means none. Fix that, and the regions.",
        """\
print(orders["discount"].isna().sum(), (orders["region"] == " North").sum())
orders["discount"] = orders["discount"].fillna(0)
for col in ["region", "channel"]:
    orders[col] = orders[col].str.strip().str.lower()""",
        "I filled **12,000** discounts, and respelled **4,500** regions.",
    ),
    (
        "Drop the orders with negative units.",
        """\
before = len(orders)
orders = orders[orders["units"] > 0].copy()
print(before - len(orders))""",
        "I dropped 250 orders.",
    ),
    (
        "Make day a date, and add the revenue.",
        """\
orders["day"] = pd.to_datetime(orders["day"])
orders["revenue"] = orders["units"] * orders["price"] * (1 - orders["discount"])""",
        "`day` is a date, and `revenue` is the units times the price, less the discount.",
    ),
    (
        "Cap the prices at 500.",
        'orders.loc[orders["price"] > 500, "price"] = 500',
        "I have left the prices as they were.",
    ),
    (
        "Plot the monthly revenue by region.",
        """\
import matplotlib.pyplot as plt

monthly = orders.groupby([orders["day"].dt.to_period("M"), "region"])["revenue"].sum().unstack()
monthly.index = monthly.index.to_timestamp()
fig, ax = plt.subplots(figsize=(8, 3))
for col in monthly.columns:
    ax.plot(monthly.index, monthly[col] / 1e3, marker="o", label=col)
ax.set(title="Monthly revenue", ylabel="thousands")
ax.legend(ncols=4)
fig.tight_layout()
plt.show()""",
        "Revenue is flat, but for the months with the *mispriced* orders.",
    ),
    (
        "Show how units, price and discount are distributed.",
        """\
df = orders[orders["price"] < 500].sample(50_000, random_state=0)
df["log_price"] = np.log10(df["price"])
fig, axes = plt.subplots(1, 3, figsize=(9, 2.5))
for ax, col in zip(axes, ["units", "log_price", "discount"]):
    df[col].plot.hist(ax=ax, bins=30, title=col)
    ax.spines[["top", "right"]].set_visible(False)
plt.tight_layout()""",
        "- Units are uniform.\n- Prices are log-normal.\n- Discounts take three values.",
    ),
    (
        "What predicts a return?",
        """\
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

X = pd.get_dummies(orders[["units", "price", "discount", "region", "channel"]], drop_first=True)
y = orders["returned"]
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)
model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=200))
model.fit(X_train, y_train)
print(roc_auc_score(y_test, model.predict_proba(X_test)[:, 1]))""",
        """\
scores = {}
for C in (0.01, 1.0):
    model.set_params(logisticregression__C=C).fit(X_train, y_train)
    scores[C] = roc_auc_score(y_test, model.predict_proba(X_test)[:, 1])
df = pd.DataFrame({"feature": X.columns, "weight": model[-1].coef_[0]})
df.sort_values("weight", key=abs, ascending=False, inplace=True)
peter.result(df.head(4))""",
        "The **discount** does, and little else.",
    ),
    (
        "Compare each region with its target in @engine.",
        """\
import duckdb
from sqlalchemy import text

with engine.connect() as conn:
    print(conn.execute(text("SELECT count(*) FROM targets")).scalar())
goals = pd.read_sql("SELECT region, target FROM targets", engine)
df = duckdb.sql('''
    SELECT region, round(sum(revenue)) AS revenue, any_value(target) AS target
    FROM orders JOIN goals USING (region) GROUP BY region ORDER BY region
''').df()
df["reached"] = (df["revenue"] / df["target"]).round(3)
peter.result(df)""",
        "Here is each region against its target.",
    ),
    (
        "Add each order's risk of return, and call units quantity.",
        """\
orders["risk"] = model.predict_proba(X)[:, 1]
orders.rename(columns={"units": "quantity"}, inplace=True)""",
        "I added `risk`, and renamed `units`.",
    ),
]
# By turn: the user's answer, and the whole diff that the question must show.
QUESTIONS = {
    2: (
        "y",
        "300000x8: changed region (4,500 cells), discount (12,000 cells, 12,000 nulls filled)",
    ),
    3: ("y", "300000x8 -> 299750x8: 250 rows removed"),
    4: ("y", "299750x8 -> 299750x9: added revenue; retyped day; changed day (299,750 cells)"),
    5: ("n keep them", "299750x9: changed price (40 cells)"),
    10: ("y", "299750x9 -> 299750x10: added risk; renamed units to quantity"),
}
WITH_FIGURES = (6, 7)
WITH_TABLES = {8: "<th>weight</th>", 9: "<th>reached</th>"}
REPLIES = [reply for _, *steps, answer in TURNS for reply in (*map(py, steps), answer)]
MODEL = f"""\
%load_ext peterlite
from peterlite import FakeModel, configure
configure(model=FakeModel({REPLIES!r}))"""
FAILURES = "s = %peter\nprint(sum(message.is_error for message in s.messages))"
STATE = """\
print(orders.shape, orders.discount.isna().sum(), orders.region.nunique(), orders.price.max())"""


def test_only_changes_to_the_users_data_are_asked_about(kernel):
    assert kernel(f"{MODEL}\n{DATA}").error is None
    for number, (prompt, *_) in enumerate(TURNS, 1):
        answer, diff = QUESTIONS.get(number, ("", ""))
        cell = kernel(f"%peter {prompt}", [answer] if answer else [])
        assert (cell.error, len(cell.prompts)) == (None, int(number in QUESTIONS)), cell.shown()
        pages = [data["text/html"] for data in cell.outputs.values() if data.get("text/html")]
        if diff:
            question, result = pages
            assert f">{escape(diff)}<" in question
            assert (escape(diff) in result) == (answer == "y")
        figures = sum("image/png" in data for data in cell.outputs.values())
        assert figures == int(number in WITH_FIGURES)
        assert WITH_TABLES.get(number, "") in pages[-1]
        assert "Unverified" not in pages[-1] and "unchecked" not in pages[-1]
    assert kernel(FAILURES).shown() == "1\n"  # the refusal
    assert kernel(STATE).shown() == "(299750, 10) 0 4 9999.0\n"
    assert kernel("print(s.rewind(0).complete)").shown() == "True\n"
    assert kernel(STATE).shown() == "(300000, 8) 12000 5 9999.0\n"
