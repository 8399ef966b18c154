"""Find the variables, imports and library objects that a piece of code can get at."""

from __future__ import annotations

import ast
import contextlib
import functools
import re
import sys
from collections import defaultdict
from collections.abc import Iterable
from types import FunctionType, ModuleType
from typing import Any

from ..._analysis.names import parsed, tree_of, words
from ..._core.risk import Risk, reads_only
from ..changes import is_hidden
from ..introspection import MACHINERY, is_a, is_library, reached
from .checkpointer import SCALARS

_ANY_NAME = frozenset({"globals", "locals", "exec", "__main__", "f_globals", "get_ipython"})


def is_variable(name: Any) -> bool:
    """Tell whether a name is the user's, and not Python's own or IPython's history."""
    if is_hidden(name) or name in ("In", "Out"):
        return False
    return name[:1] != "_" or not re.fullmatch(r"_+\d*|_i+\d*|_[iod]h", name)


def _changes_when_read(obj: object) -> bool:
    kind = type(obj)
    if kind in SCALARS:
        return False
    is_random = is_a(obj, "random", "Random") or is_a(
        obj, "numpy.random", "Generator", "RandomState"
    )
    return is_random or hasattr(kind, "__next__") or issubclass(kind, defaultdict)


def exposed_by_reading(workspace: dict[str, Any], code: str, near: list[str]) -> list[str]:
    """List the variables that change by being read, such as iterators.

    `near` has at least the names that the code reaches, and usually spares parsing it.
    """
    touchy = {name for name in near if _changes_when_read(workspace.get(name))}
    return [n for n in reached(parsed(code).read, workspace) if n in touchy] if touchy else []


def exposed(workspace: dict[str, Any], code: str, risk: Risk | None) -> list[str]:
    """List the variables whose objects the code is predicted to be able to change."""
    if reads_only(risk):
        return exposed_by_reading(workspace, code, reached(words(code), workspace))
    return within_reach(workspace, code, risk)


def within_reach(workspace: dict[str, Any], code: str, risk: Risk | None) -> list[str]:
    """List the variables whose objects the code can get at. Those that it names come first."""
    is_dynamic = uses_any_name(code, risk)
    if not is_dynamic and all(type(workspace.get(word)) in SCALARS for word in words(code)):
        return []
    names = reached(parsed(code).read, workspace)
    if is_dynamic:
        names += filter(is_variable, list(workspace))
    return [
        name
        for name in dict.fromkeys(names)
        if type(workspace.get(name)) not in SCALARS and not is_hidden(name)
    ]


def uses_any_name(code: str, risk: Risk | None) -> bool:
    """Tell whether the code can get at variables that it does not name."""
    return bool(risk and "dynamic" in risk.categories) or not _ANY_NAME.isdisjoint(words(code))


def imported_names(code: str) -> set[str]:
    """Return the names that the code's import statements bind."""
    return {a.asname or a.name.partition(".")[0] for node in _imports(code) for a in node.names}


def imported_objects(code: str) -> dict[str, Any]:
    """Return what the code imports from the user's loaded modules, by a name for the receipt."""
    found = {}
    for node in _imports(code):
        for alias in node.names:
            source = alias.name if isinstance(node, ast.Import) else node.module or ""
            module = sys.modules.get(source)
            if module is None or is_library(source):
                continue
            if isinstance(node, ast.ImportFrom) and alias.name in vars(module):
                found[f"{source}.{alias.name}"] = vars(module)[alias.name]
            else:
                found[f"module {source}"] = module
    return found


def assigned_in_libraries(workspace: dict[str, Any], code: str) -> dict[str, Any]:
    """Return the loaded libraries' modules, classes and plain containers that code assigns into.

    Each is under a name for the receipt.
    """
    has_module = any(isinstance(workspace.get(word), ModuleType) for word in words(code))
    may_assign = "=" in code or "del" in code or "setattr" in code
    if not (may_assign and (has_module or "import" in code)):
        return {}
    found = {}
    for path in _assignment_owners(code):
        for module, rest in _modules_behind(path, workspace, code):
            owner: Any = module
            for name in rest:  # without running a property or a lazy import
                owner = vars(owner).get(name) if isinstance(owner, ModuleType | type) else None
            can_save = isinstance(owner, type) or type(owner) in (dict, list, set)
            if isinstance(owner, ModuleType) and is_library(owner.__name__):
                found[f"module {owner.__name__}"] = owner
            # sys.path is restored with the process, and imports keep changing sys.modules.
            elif can_save and is_library(module.__name__) and module is not sys:
                found[".".join([module.__name__, *rest])] = owner
    return found


def modules_assigned_into(workspace: dict[str, Any], code: str) -> list[str]:
    """Name the loaded modules from which the targets of the code's assignments start."""
    starts = (_modules_behind(path, workspace, code) for path in _assignment_owners(code))
    return [module.__name__ for found in starts for module, _ in found]


@functools.lru_cache(maxsize=8)
def _assignment_owners(code: str) -> list[list[str]]:
    """List the dotted names whose attributes or items the code assigns or deletes."""
    owners, aliases = [], {}
    for node in _nodes(code):
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            owners.append(_dotted(node.value))
        elif isinstance(node, ast.Call) and _dotted(node.func) in (["setattr"], ["delattr"]):
            owners += map(_dotted, node.args[:1])
        elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            aliases[node.targets[0].id] = _dotted(node.value)
    return [[*(aliases.get(path[0]) or path[:1]), *path[1:]] for path in owners if path]


def _dotted(node: ast.expr) -> list[str]:
    """Split an expression such as `a.b.c` into its names. Any other kind has none."""
    names: list[str] = []
    while isinstance(node, ast.Attribute):
        names.insert(0, node.attr)
        node = node.value
    return [node.id, *names] if isinstance(node, ast.Name) else []


def _modules_behind(
    path: list[str], workspace: dict[str, Any], code: str
) -> list[tuple[ModuleType, list[str]]]:
    """List the modules that a dotted name may start from, each with the rest of the name."""
    starts = [(workspace.get(path[0]), path[1:])]
    for node in _imports(code):
        for alias in node.names:
            package = alias.name.partition(".")[0]
            if (alias.asname or package) != path[0]:
                continue
            if isinstance(node, ast.ImportFrom):
                starts.append((sys.modules.get(node.module or ""), [alias.name, *path[1:]]))
            else:
                starts.append((sys.modules.get(alias.name if alias.asname else package), path[1:]))
    return [(start, rest) for start, rest in starts if isinstance(start, ModuleType)]


def _imports(code: str) -> list[ast.Import | ast.ImportFrom]:
    nodes = _nodes(code) if "import" in code else []
    return [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]


@functools.lru_cache(maxsize=2)
def _nodes(code: str) -> list[ast.AST]:
    return list(ast.walk(tree_of(code)))


_DEPTH = 2  # a global, what it holds, and what that holds
_MOST_ITEMS = 1000  # of a larger container, only the length is compared
# These are restored as part of the process, or change by merely being used.
_IGNORED = MACHINERY | {
    "builtins",
    "importlib",
    "os",
    "random",
    "re",
    "sys",
    "threading",
    "warnings",
}


class LibraryState:
    """Notes the globals of some loaded packages, to compare them later."""

    def __init__(self, packages: Iterable[str]) -> None:
        wanted = {name for name in packages if name not in _IGNORED and is_library(name)}
        modules = sys.modules.copy().items() if wanted else ()
        self._modules = {n: m for n, m in modules if n.partition(".")[0] in wanted}
        self._before = {name: _globals(module) for name, module in self._modules.items()}

    def changed(self) -> list[str]:
        """List the globals that are no longer as they were, by their dotted names."""
        found = []
        for name, module in self._modules.items():
            before, now = self._before[name], _globals(module)
            found += [f"{name}.{key}" for key in before if now.get(key) != before[key]]
        return found


def _globals(module: object) -> dict[str, object]:
    names = getattr(module, "__dict__", {}).copy().items()
    # A cache changes by being read, and holds nothing of its own.
    return {
        n: _outline(obj, _DEPTH) for n, obj in names if n[:2] != "__" and "cache" not in n.lower()
    }


def _outline(obj: Any, depth: int) -> object:
    """Return a value that differs if the object, or one of its nearer parts, does."""
    kind = type(obj)
    if kind in SCALARS:
        return kind, obj if obj == obj else None  # NaN
    if not depth or issubclass(kind, ModuleType | FunctionType | type):
        return object.__hash__(obj)
    parts: list[Any] = []
    for base in (dict, list, set):
        if issubclass(kind, base):
            if (size := base.__len__(obj)) > _MOST_ITEMS:
                return size
            parts += base.__iter__(obj)
    if issubclass(kind, dict):
        parts += dict.values(obj)
    with contextlib.suppress(AttributeError, TypeError):
        attributes = object.__getattribute__(obj, "__dict__").copy().items()
        parts += (part for name, part in attributes if "cache" not in name.lower())
    return object.__hash__(obj), [_outline(part, depth - 1) for part in parts]
