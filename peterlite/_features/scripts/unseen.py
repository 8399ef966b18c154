"""Tell whether code may read something that is neither a variable nor a file seen to be opened.

No hash can cover such an input, so a block checks the output of that code instead.
"""

from __future__ import annotations

import ast
import re
import sys
from types import FunctionType, ModuleType
from typing import Any

from ..._analysis.names import names_read
from ..._permissions.assess import risk
from ..._workspace.libraries import is_library, module_of
from ..._workspace.reach import reached
from .layout import last_name
from .syntax import parse

_CLOCK = {"now", "today", "utcnow", "time", "localtime", "gmtime"}
# These ask about the environment, or about a file without opening it in Python.
_PROBES = {"environ", "getenv", "exists", "isfile", "isdir", "is_file", "is_dir", "stat"}
_PROBES |= {"getsize", "getmtime", "FileNotFoundError", "OSError", "LocalFileSystem"}
_BOUND_DATABASE = re.compile(r"\battach\s+(database\s+)?[?:]", re.IGNORECASE)
_READER = re.compile(r"(read|scan|load|open)(_\w+)?|imread|parse|connect|sql|File|[Dd]ataset")
# These open files in Python, or through one of the libraries below.
_SEEN = {"pandas", "numpy", "scipy", "sklearn", "matplotlib", "seaborn", "PIL", "openpyxl", "yaml"}
_SEEN |= {"joblib", "dask", "xarray", "geopandas", *sys.stdlib_module_names}
# Their readers are wrapped during a step, which does not reach one that was imported by name.
_WRAPPED = {"polars", "pyarrow", "duckdb", "h5py", "netCDF4", "sqlite3"}


def reads_unseen(code: str, workspace: dict[str, Any]) -> bool:
    """Tell whether code seems to read something other than variables and opened files.

    No hash can cover such an input, so a block checks the output of that code instead.
    """
    nodes = list(ast.walk(parse(code)))
    calls = [node.func for node in nodes if isinstance(node, ast.Call)]
    texts = {str(node.value) for node in nodes if isinstance(node, ast.Constant)}
    names = {last_name(node) for node in nodes if isinstance(node, ast.Name | ast.Attribute)}
    used = reached([*names_read([code]), *_imported(nodes)], workspace)
    return bool(
        _CLOCK.intersection(map(last_name, calls))
        or texts & {"now", "today"}
        or names & _PROBES
        or any(map(_BOUND_DATABASE.search, texts))
        or any(_is_native_reader(function, workspace) for function in calls)
        or any(_has_own_inputs(workspace.get(name), workspace) for name in used)
        or risk(code, workspace).categories & {"network", "process"}
    )


def _imported(nodes: list[ast.AST]) -> list[str]:
    aliases = (node for node in nodes if isinstance(node, ast.alias))
    return [alias.asname or alias.name.partition(".")[0] for alias in aliases]


def _is_native_reader(function: ast.expr, workspace: dict[str, Any]) -> bool:
    root = function
    while isinstance(root, ast.Attribute):
        root = root.value
    owner = workspace.get(getattr(root, "id", ""))
    if not _READER.fullmatch(last_name(function)):
        return False
    if isinstance(owner, ModuleType):
        return owner.__name__.partition(".")[0] not in _SEEN | _WRAPPED
    return callable(owner) and module_of(owner).partition(".")[0].lstrip("_") not in _SEEN


def _has_own_inputs(obj: object, workspace: dict[str, Any]) -> bool:
    """Tell whether it is or comes from a user's module, or reads the clock or system."""
    if isinstance(obj, ModuleType):
        return not is_library(obj.__name__)
    if not isinstance(obj, FunctionType):
        return False
    if obj.__globals__ is workspace:
        return not (_CLOCK | _PROBES).isdisjoint(obj.__code__.co_names)
    return not is_library(obj.__globals__.get("__name__"))
