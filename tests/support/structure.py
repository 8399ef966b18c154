"""Read the package's source for what breaks the rules of its structure."""

import ast
import collections
import functools
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[2] / "peterlite"


@functools.cache
def modules():
    """Map each module's path below the package, without `.py`, to its syntax tree."""
    paths = sorted(PACKAGE.rglob("*.py"))
    return {
        path.relative_to(PACKAGE).with_suffix("").parts: ast.parse(path.read_text("utf-8"))
        for path in paths
    }


def folder_of(module):
    """Name the folder that a module belongs to. Each optional feature counts as one."""
    return "/".join(module[:2] if module[0] == "_features" else module[:1])


@functools.cache
def imported(module, *, types=False):
    """List the package's modules that this one imports, at any depth of its code."""
    found, pending = set(), [modules()[module]]
    for node in pending:
        is_for_types = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
        pending += node.orelse if is_for_types and not types else ast.iter_child_nodes(node)
        if isinstance(node, ast.ImportFrom) and node.level:
            source = module[: -node.level] + tuple(node.module.split(".") if node.module else ())
            for alias in node.names:
                inner = (*source, alias.name)
                candidates = (inner, (*inner, "__init__"), source, (*source, "__init__"))
                found.add(next(each for each in candidates if each in modules()))
    return found - {module, ("__init__",)}


def import_circles():
    """List the groups of files that import each other."""
    # The features import the core, which calls them back through this one file.
    graph = {module: imported(module) - {("_optional",)} for module in modules()}
    reach = {}
    for module in graph:
        seen, pending = set(), list(graph[module])
        while pending:
            if (each := pending.pop()) not in seen:
                seen.add(each)
                pending += graph[each]
        reach[module] = seen
    groups = {frozenset(m for m in reach[module] if module in reach[m]) for module in graph}
    return sorted(sorted("/".join(module) for module in group) for group in groups if group)


def private_uses():
    """List the uses of a private name that only another folder defines."""
    owners, uses = collections.defaultdict(set), []
    for module, tree in modules().items():
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                owners[node.name].add(folder_of(module))
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                owners[node.id].add(folder_of(module))
            elif isinstance(node, ast.Attribute) and ast.unparse(node.value) in ("self", "cls"):
                if isinstance(node.ctx, ast.Store):
                    owners[node.attr].add(folder_of(module))
            elif isinstance(node, ast.Attribute):
                uses.append((module, node.lineno, node.attr))
            elif isinstance(node, ast.ImportFrom) and node.level and node.module:
                uses += [(module, node.lineno, alias.name) for alias in node.names]
    of_tuples = ("_replace", "_fields", "_asdict", "_make")
    return [
        f"{'/'.join(module)}:{line} {name}"
        for module, line, name in uses
        if name[0] == "_" and name[:2] != "__" and name not in of_tuples
        if not name.endswith("_")  # a protocol, such as IPython's _repr_html_
        if owners[name] and folder_of(module) not in owners[name]
    ]


def repeated_class_names():
    homes = collections.defaultdict(list)
    for module, tree in modules().items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef):
                homes[node.name.lstrip("_")].append("/".join(module))
    return [f"{name}: {' '.join(places)}" for name, places in homes.items() if len(places) > 1]


def undocumented():
    """List the modules, classes and public functions that have no docstring."""
    missing = []
    for module, tree in modules().items():
        classes = [node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]
        functions = [
            node
            for node in tree.body
            if isinstance(node, ast.FunctionDef) and node.name[0] != "_"
            if "overload" not in map(ast.unparse, node.decorator_list)
        ]
        for node in (tree, *classes, *functions):
            if not ast.get_docstring(node):
                missing.append(f"{'/'.join(module)} {getattr(node, 'name', '')}")
    return missing
