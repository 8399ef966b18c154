"""The ground rules: layers, a free import, and a suite that stays offline."""

import ast
import functools
import sys

import pytest
from support import ROOT, python

import peterlite

PACKAGE = ROOT / "peterlite"
ROWS = [
    ["_core"],
    ["_system", "_analysis", "_looper"],
    ["_models", "_replay", "_workspace", "_permissions"],
    ["_tools"],
    ["_agent"],
    ["_decisions", "_coaching", "_documents", "_org"],
    ["_frontends"],
]
ROW = {folder: number for number, folders in enumerate(ROWS) for folder in folders}


@functools.cache
def imports(path):
    return list(_imports(path))


def _imports(path):
    """(level, first part of the module's name) of each import in a file."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name.partition(".")[0]) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = [node.module] if node.module else [alias.name for alias in node.names]
            yield from ((node.level, name.partition(".")[0]) for name in names)


def test_a_folder_imports_only_from_lower_rows():
    crossings = {
        (parts[0], name)
        for path in PACKAGE.glob("*/**/*.py")
        for parts in [path.relative_to(PACKAGE).parts]
        for level, name in imports(path)
        if level == len(parts) and name != "__version__"
    }
    assert ("_agent", "_core") in crossings
    assert [(one, other) for one, other in crossings if ROW[other] >= ROW[one]] == []


def test_it_imports_nothing_but_its_dependencies_and_never_its_own_name():
    absolute = {name for p in PACKAGE.rglob("*.py") for level, name in imports(p) if not level}
    assert absolute - sys.stdlib_module_names == {"urllib3", "pytest"}


def test_type_checkers_see_the_names_that_load():
    source = ast.parse((PACKAGE / "__init__.py").read_text())
    block = next(node for node in source.body if isinstance(node, ast.If))
    assert sorted(line.names[0].name for line in block.body) == peterlite.__all__
    assert all(getattr(peterlite, name) for name in dir(peterlite))
    with pytest.raises(AttributeError, match="no attribute 'nothing'"):
        peterlite.nothing  # noqa: B018


def test_importing_does_no_work():
    code = """
import sys, _thread
state = lambda: (sys.stdin, sys.stdout, sys.stderr, sys.excepthook, _thread._count())
before, modules, opened = state(), set(sys.modules), []
sys.addaudithook(lambda event, args: event == "open" and opened.append(str(args[0])))
import peterlite
few = len(set(sys.modules) - modules) < 10
from peterlite import *
print(few, state() == before, [path for path in opened if ".py" not in path and path[0] == "/"])
"""
    assert python("-S", "-c", code).stdout == "True True []\n"


def test_the_suite_refuses_connections_off_loopback(off_loopback):
    # Only the event is raised: no socket is opened.
    event = ("socket.connect", None, ("192.0.2.1", 443))
    with pytest.raises(RuntimeError, match="not loopback"):
        sys.audit(*event)
    assert off_loopback.pop() == "192.0.2.1"
    assert "not loopback" in python("-c", f"import sys; sys.audit(*{event})").stderr
