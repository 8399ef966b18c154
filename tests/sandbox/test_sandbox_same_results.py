"""Code gives the same results in a sandbox as outside one, or is told why it cannot."""

import dataclasses
import enum
import functools
import itertools
import shutil
import time
from pathlib import Path
from typing import NamedTuple, TypedDict

import pytest
from support import py

from peterlite import FakeModel, PeterError, PeterWarning, Sandbox, peter

pytestmark = pytest.mark.usefixtures("enforced")
NUMBERS = itertools.count(1)


class Status(enum.Enum):
    OPEN = "open"
    SHUT = "shut"

    def __str__(self):
        return self.value.title()


class Colour(str, enum.Enum):
    RED = "red"


class Rank(enum.IntEnum):
    HIGH = 2


class Access(enum.Flag):
    READ = 1
    WRITE = 2


@dataclasses.dataclass(frozen=True, order=True)
class Ticket:
    id: int
    status: Status = Status.OPEN


class Point(NamedTuple):
    x: int
    y: int = 7


class Row(TypedDict):
    n: int


@dataclasses.dataclass
class Report:
    first: Ticket = Ticket(0)
    tags: list[str] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=lambda: ["new"])


TICKETS = [Ticket(1), Ticket(2, Status.SHUT)]
CLASSES = {
    "carried enum": (list[Ticket], TICKETS, "[t for t in given if t.status == Status.OPEN]"),
    "carried record": (Ticket | bool, TICKETS, "Ticket(1) in given and type(given[0]) is Ticket"),
    "carried method": (str, TICKETS, "str(given[0].status)"),
    "carried tuple": (list[Point], [Point(1, 2)], "given"),
    "str enum": (dict[Colour, int], ["red"], "{c: given.count(c) for c in Colour}"),
    "int enum": (Rank | int, None, "Rank.HIGH + 1"),
    "flag": (Access, None, "Access.READ | Access.WRITE"),
    "order": (list[Ticket], None, "sorted({Ticket(2), Ticket(1), Ticket(2)})"),
    "tuple": (list[Point], None, "[Point(*reversed(Point(1))), Point(Point(1).y)]"),
    "dict": (Row, None, "Row(n=len(Row(n=5)))"),
    "defaults": (
        Report,
        None,
        "[r := Report(), r.tags.append(r.first.status.name), r.notes.extend(Report().notes)][0]",
    ),
}


@pytest.mark.parametrize(("returns", "given", "code"), CLASSES.values(), ids=CLASSES)
def test_the_classes_of_returns_behave_the_same(run, returns, given, code):
    inside, outside = (
        run(f"peter.result({code})", returns=returns, workspace={"given": given}, **options).value
        for options in ({}, {"sandbox": False, "mode": "yolo"})
    )
    assert inside == outside and inside


def test_objects_of_a_later_turn_have_the_same_classes(run):
    s = run("wanted = Status.OPEN; peter.result([])", returns=list[Ticket])
    s.workspace["given"] = TICKETS
    code = "[t.id for t in given if t.status is wanted and type(t) is Ticket], str(wanted)"
    assert run(code, session=s).said == ["([1], 'Open')"]


def test_an_attached_class_keeps_its_methods_in_later_turns(run):
    @dataclasses.dataclass
    class Cart:
        owner: "Unknown"  # noqa: F821

        def total(self):
            return 3

    s = peter("Go.", Cart, model=FakeModel([py("n = 1"), "Done."]), sandbox=True)
    assert run("Cart(None).total()", session=s).said == ["3"]


def test_a_model_has_its_defaults_and_aliases(run):
    pydantic = pytest.importorskip("pydantic")

    class User(pydantic.BaseModel):
        user_name: str = pydantic.Field(alias="userName")
        age: int = 3
        boss: str = None
        tags: list[str] = pydantic.Field([])
        key: pydantic.SecretStr = pydantic.SecretStr("hidden")

    class Names(pydantic.RootModel[list[str]]): ...

    code = "u = User(userName='x'); u.tags.append(u.user_name * u.age); peter.result(u)"
    s = run(code, returns=User)
    assert s.value == User(userName="x", tags=["xxx"])
    assert "outside the sandbox" in s.said[0]
    assert run("peter.result(Names(['a']))", returns=Names).value == Names(["a"])


def test_a_default_that_needs_the_applications_state_is_made_in_the_host(run):
    @dataclasses.dataclass
    class Invoice:
        number: int = dataclasses.field(default_factory=lambda: next(NUMBERS))

    s = run("Invoice().number or 0", "peter.result([Invoice(), Invoice()])", returns=list[Invoice])
    assert "Give the field a value" in s.said[0]
    assert [invoice.number + 1 for invoice in s.value] == [s.value[1].number, next(NUMBERS)]


def test_a_set_of_records_is_asked_for_as_a_list(run):
    s = run("peter.result({Ticket(1)})", "peter.result([Ticket(1)])", returns=set[Ticket])
    assert "use a list" in s.said[0]
    assert s.value == {Ticket(1)}


@pytest.mark.parametrize("returns", [None, list])
@pytest.mark.parametrize("later", ["r.append(2)", "r.append(2); r = []"])
def test_a_result_follows_later_changes(run, later, returns):
    assert run("r = [1]; peter.result(r)", later, "n = 1", returns=returns).value == [1, 2]


def test_a_result_that_a_failed_step_has_changed_is_dropped(run):
    assert run("r = [1]; peter.result(r)", "1 / 0").value == [1]
    with pytest.warns(PeterWarning, match="There is no value"):
        assert run("r = [1]; peter.result(r)", "r.append(2); 1 / 0").value is None


@pytest.mark.filterwarnings("ignore:There is no value")
def test_a_dropped_result_does_not_come_back(run):
    s = run("r = [1]; peter.result(r); 1 / 0", "r.append(2)")
    assert s.value is None
    run("peter.result(r)", session=s)
    assert run("r.append(3)", session=s).value is None


@pytest.mark.parametrize(
    "later",
    [
        "peter.result([open])",
        "r.append(open)",
        "import os; peter.result([2]); os.kill(os.getpid(), 9)",
    ],
)
@pytest.mark.filterwarnings("ignore:There is no value")
def test_a_result_that_cannot_leave_drops_the_earlier_one(run, later):
    s = run("r = [1]; peter.result(r)", later)
    assert s.value is None and "dropped" in s.said[1]
    steps = [py(code) for code in ("r = peter.result([1])", later)]
    with pytest.raises(PeterError, match="did not return list"):
        peter("Go.", model=FakeModel([*steps, *["Done."] * 3]), returns=list, sandbox=True)


def test_an_async_tool_runs_once_when_it_is_awaited(run):
    paid = []

    async def pay(amount: int) -> int:
        paid.append(amount)
        return amount

    @functools.wraps(pay)
    def logged(**arguments):
        return pay(**arguments)

    logged.__name__ = "logged"
    steps = ["await pay(5)", "import asyncio\nawait asyncio.gather(pay(6), logged(7))"]
    s = run(*steps, tools=[pay, logged])
    assert (s.said[0], paid) == ("5", [5, 6, 7])
    assert s.said[1].startswith("[6, 7]")
    assert (
        "need await: pay, logged" in peter.preview("Go.", tools=[pay, logged], sandbox=True).system
    )


def test_files_can_be_copied(run, project):
    code = """import shutil
shutil.copy('data/raw/a.csv', 'one.csv')
shutil.copy2('one.csv', 'data/raw/two.csv')
shutil.copytree('data/raw', 'data/again')
"""
    s = run(code, sandbox=Sandbox(write="data"))
    assert "Error" not in s.said[0] and "mode or times" in s.said[0]
    assert Path("data/again/two.csv").read_text() == Path("data/raw/a.csv").read_text()


@pytest.mark.parametrize("zone", ["JST-9", "Asia/Tokyo", "file"])
def test_the_time_zone_is_the_hosts(run, zone):
    if zone != "JST-9" and not (tokyo := Path("/usr/share/zoneinfo/Asia/Tokyo")).exists():
        pytest.skip("the system has no time zones")
    if zone == "file":
        zone = f":{shutil.copy(tokyo, Path('zone').absolute())}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", zone)
        s = run("from datetime import datetime; peter.result(datetime.fromtimestamp(0).hour)")
    time.tzset()
    assert s.value == 9
