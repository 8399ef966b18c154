"""The pytest plugin: a cassette per test, through a fixture or a marker.

Nothing else of peterlite is imported until a test uses one of them.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from ._replay.cassette import Cassette

_NAME = "peter_cassette"
_OPTIONS = ("path", "replay", "drift", "approvals", "ignore")
_LONGEST_NAME = 100

_not_passed: set[str] = set()  # a fixture is never shown its test's exception


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("peterlite")
    group.addoption(
        "--peter-replay",
        choices=("auto", "replay", "record", "off"),
        help="how cassettes are used (default: replay when CI is set, else auto)",
    )
    group.addoption(
        "--peter-drift",
        choices=("error", "warn", "ignore"),
        help="what replay does when data or results differ (default: error)",
    )


def pytest_configure(config: pytest.Config) -> None:
    usage = f"{_NAME}({', '.join(_OPTIONS)}): run the test under a peterlite cassette"
    config.addinivalue_line("markers", usage)


def pytest_itemcollected(item: pytest.Item) -> None:
    fixtures = getattr(item, "fixturenames", None)
    if fixtures is not None and item.get_closest_marker(_NAME) and _NAME not in fixtures:
        # It covers the test's own fixtures, but none that other tests share: those would be
        # recorded by whichever test came first.
        definitions = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
        shared = [
            n for n in fixtures if n in definitions and definitions[n][-1].scope != "function"
        ]
        # A new list, because parametrized tests share theirs.
        vars(item)["fixturenames"] = list(dict.fromkeys([*shared, _NAME, *fixtures]))


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    if report.when == "call" and report.passed:
        _not_passed.discard(report.nodeid)


@pytest.fixture
def peter_cassette(request: pytest.FixtureRequest) -> Iterator[Cassette]:
    """The test's open cassette: cassettes/<module>/<test>.jsonl, beside the test file."""
    from ._core.errors import choose
    from ._replay.cassette import cassette

    options = {"approvals": True, "path": _default_path(request.node), "replay": _default_replay()}
    for marker in reversed(list(request.node.iter_markers(_NAME))):
        given = {**dict(zip(_OPTIONS[:1], marker.args, strict=False)), **marker.kwargs}
        options.update({choose("marker option", k, _OPTIONS): v for k, v in given.items()})
    for name in ("replay", "drift"):
        if flag := request.config.getoption(f"--peter-{name}"):
            options[name] = flag
    with cassette(request.path.parent / options.pop("path"), **options) as opened:  # type: ignore[arg-type,operator]
        _not_passed.add(request.node.nodeid)
        yield opened
        opened.recorder.spoiled = request.node.nodeid in _not_passed


def _default_replay() -> str | None:
    in_ci = os.environ.get("CI", "").lower() not in ("", "0", "false")
    return "replay" if in_ci and not os.environ.get("PETERLITE_REPLAY") else None


def _default_path(item: pytest.Item) -> Path:
    classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
    name = ".".join([*classes, item.name])
    safe = re.sub(r"[^A-Za-z0-9_.\[\]-]", "_", name)[:_LONGEST_NAME]
    # Keep apart names that differ only in what was replaced, cut, or a case-blind disk ignores.
    if safe != name or re.search(r"\[.*[A-Z]", name):
        import hashlib

        safe += "-" + hashlib.sha256(name.encode("utf-8", "replace")).hexdigest()[:8]
    return Path("cassettes", item.path.stem, f"{safe}.jsonl")
