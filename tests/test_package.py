"""The ground rules: layers, a free import, and a suite that stays offline."""

import ast
import sys

import pytest
from support import ROOT, python, structure

import peterlite

PACKAGE = ROOT / "peterlite"
ROWS = [
    ["_core"],
    ["_system", "_analysis"],
    ["_replay"],
    ["_models", "_workspace", "_permissions"],
    ["_tools"],
    ["_agent"],
    ["_features"],
    ["_frontends"],
]
ROW = {folder: number for number, folders in enumerate(ROWS) for folder in folders}


def test_a_folder_imports_only_from_lower_rows():
    crossings = {
        (module[0], other[0])
        for module in structure.modules()
        for other in structure.imported(module)
        if module[0] != other[0] and module[0] in ROW and other[0] in ROW
    }
    assert ("_agent", "_core") in crossings
    assert [(one, other) for one, other in crossings if ROW[other] >= ROW[one]] == []


def test_no_folder_uses_the_private_names_of_another():
    assert structure.private_uses() == []


def test_no_files_import_each_other():
    assert structure.import_circles() == []


def test_class_names_are_unique():
    assert structure.repeated_class_names() == []


def test_each_module_class_and_public_function_has_a_docstring():
    assert structure.undocumented() == []


def test_it_imports_nothing_but_its_dependencies_and_never_its_own_name():
    nodes = [node for tree in structure.modules().values() for node in ast.walk(tree)]
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    absolute = {name.partition(".")[0] for name in names}
    standard = {*sys.stdlib_module_names, "annotationlib", "tomllib"}  # in later versions
    assert absolute - standard == {"urllib3", "pytest"}


def test_type_checkers_see_the_names_that_load():
    source = ast.parse((PACKAGE / "__init__.py").read_text("utf-8"))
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
