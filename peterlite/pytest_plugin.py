"""The pytest plugin: a cassette per test, through a fixture or a marker.

Nothing else of peterlite is imported until a test uses one of them. Where several copies of
peterlite each load their plugin, they share the options, and a test's cassette covers them all.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from ._replay.cassette import Cassette

_NAME = "peter_cassette"
_OPTIONS = ("path", "replay", "drift", "approvals", "ignore")
_LONGEST_NAME = 100

_not_passed: set[str] = set()  # a fixture is never shown its test's exception


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    """Add the command-line options, unless another copy has."""
    if len(_copies(pluginmanager)) > 1:
        return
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
    """Register the marker."""
    usage = f"{_NAME}({', '.join(_OPTIONS)}): run the test under a peterlite cassette"
    if usage not in config.getini("markers"):
        config.addinivalue_line("markers", usage)


def pytest_itemcollected(item: pytest.Item) -> None:
    """Give a marked test the cassette fixture."""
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
    """Note that a test has passed, so that its new recording may replace the old one."""
    if report.when == "call" and report.passed:
        _not_passed.discard(report.nodeid)


@pytest.fixture
def peter_cassette(request: pytest.FixtureRequest) -> Iterator[Cassette]:
    """Open the test's cassette: cassettes/<module>/<test>.jsonl, beside the test file."""
    from ._core.errors import choose

    options: dict[str, Any] = {
        "approvals": True,
        "path": _default_path(request.node),
        "replay": _default_replay(),
    }
    for marker in reversed(list(request.node.iter_markers(_NAME))):
        given = {**dict(zip(_OPTIONS[:1], marker.args, strict=False)), **marker.kwargs}
        options.update({choose("marker option", k, _OPTIONS): v for k, v in given.items()})
    for name in ("replay", "drift"):
        if flag := request.config.getoption(f"--peter-{name}"):
            options[name] = flag
    path = request.path.parent / options.pop("path")
    with ExitStack() as stack:
        opened = [
            stack.enter_context(plugin.make_peter_cassette(path, **options))
            for plugin in _copies(request.config.pluginmanager)
        ]
        _not_passed.add(request.node.nodeid)
        yield opened[0]
        for each in opened:
            each.recorder.spoiled = request.node.nodeid in _not_passed


def make_peter_cassette(path: Path, **options: Any) -> Cassette:
    """Return a cassette of this copy of peterlite. The plugins of other copies call this too."""
    from ._replay.cassette import cassette

    return cassette(path, **options)


def _copies(manager: pytest.PytestPluginManager) -> list[ModuleType]:
    """Return the loaded plugin of each copy of peterlite, with the installed one last."""
    modules = (plugin for plugin in manager.get_plugins() if isinstance(plugin, ModuleType))
    ours = [module for module in modules if "make_peter_cassette" in vars(module)]
    return sorted(ours, key=lambda module: (module.__package__ == "peterlite", module.__name__))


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
