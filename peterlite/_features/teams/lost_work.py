"""Find what a child's own code may lose: changes to its copies, and its own random stream."""

from __future__ import annotations

import ast
import re
from types import FunctionType
from typing import Any

from ..._analysis.names import Names, tree_of, words
from ..._core.risk import Effect
from ..._tools.python import CodeStep
from ..._workspace.describe import brief
from ..._workspace.fingerprint_v1 import glance
from ..._workspace.introspection import is_library, reached, source_of
from ..._workspace.overlay import ANCESTORS
from ..._workspace.stateful_reads import holds_source
from .member import Member, is_remote

_SEEDING = ("seed", "default_rng", "RandomState", "Random", "SeedSequence", "PCG64")
_MAY_SEED = re.compile(rf"\b(?:{'|'.join(_SEEDING)}|random_state) ?[(=]")
_SELECTS = "query|filter|select|sample|sort|nlargest|nsmallest|top_k|head|tail"
_SELECTS += "|group|agg|pivot|resample|value_counts|describe|corr|count|sum|mean|median|min|max"
_CHECKS = "shape|info|columns|dtypes|isna|isnull"  # of a table, after changing it
_UNLIKELY_ALIKE = 5  # different round numbers in a result
_COMPARED = 2000  # characters of a child's result


def fixed_seeds(turn: Member) -> set[int]:
    """Return the numbers, in a child's code or a shared variable, that it seeded with."""
    codes = [step.code for step in turn.record.code_steps]
    codes += _seeding_functions("\n".join(codes), turn.workspace)
    if not any(map(_MAY_SEED.search, codes)):
        return set()
    trees = list(map(tree_of, codes))
    nodes = [node for tree in trees for node in ast.walk(tree)]
    assigned = {
        ast.unparse(node.targets[0]): node.value for node in nodes if isinstance(node, ast.Assign)
    }
    assigned |= _untouched_defaults(nodes)
    shared = turn.workspace[ANCESTORS][0] if ANCESTORS in turn.workspace else {}
    bound = {getattr(node, "arg", None) for node in nodes} | turn.inputs.keys()
    bound.update(name for tree in trees for name in Names(tree).bound)
    for name in set(words("\n".join(codes))) - bound:
        if type(shared.get(name)) is int:
            assigned[name] = ast.Constant(shared[name])
    for node in nodes:
        if isinstance(node, ast.AugAssign):
            assigned.pop(ast.unparse(node.target), None)
    seeds = set()
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
        function = ast.unparse(call.func).rpartition(".")[2]
        if function == "rvs":  # SciPy's draw, which unlike a split or a fit is nothing but noise
            arguments = [one.value for one in call.keywords if one.arg == "random_state"]
        if len(arguments) == 1 and function in (*_SEEDING, "rvs"):
            seed = assigned.get(ast.unparse(arguments[0]), arguments[0])
            if isinstance(seed, ast.Constant) and isinstance(seed.value, int):
                seeds.add(seed.value)
    return seeds


def _seeding_functions(code: str, workspace: dict[str, Any]) -> list[str]:
    """Return the source of each function of the user's that code uses, if it may set a seed."""
    sources = []
    for obj in map(workspace.get, reached(words(code), workspace)):
        if not isinstance(obj, FunctionType) or is_library(obj.__module__):
            continue
        if not set(_SEEDING).isdisjoint(obj.__code__.co_names) and (source := source_of(obj)):
            sources.append(source)
    return sources


def _untouched_defaults(nodes: list[ast.AST]) -> dict[str, ast.expr]:
    """Return the defaults of the parameters for which no call in the code gives a value."""
    found = {}
    for function in (node for node in nodes if isinstance(node, ast.FunctionDef)):
        calls = [
            n for n in nodes if isinstance(n, ast.Call) and ast.unparse(n.func) == function.name
        ]
        given = max((len(call.args) for call in calls), default=len(function.args.args))
        named = {keyword.arg for call in calls for keyword in call.keywords}
        is_starred = any(isinstance(one, ast.Starred) for call in calls for one in call.args)
        rest = reversed([] if is_starred else function.args.args[given:])
        for parameter, default in zip(rest, reversed(function.args.defaults), strict=False):
            if named.isdisjoint([parameter.arg, None]):
                found[parameter.arg] = default
    return found


def seeded_numbers(turn: Member) -> list[str]:
    """Return the numbers in a child's result or output, if a seed may have decided them.

    A seed such as `random_state=42` is common and mostly harmless, so only its effect can tell.
    """
    steps = [step for step in turn.record.code_steps if _may_seed(step, turn.workspace)]
    if not steps:
        return []
    if turn.record.value is None:
        shown = "\n".join(step.output for step in steps)
    else:
        shown = brief(turn.record.value, _COMPARED)
    numbers = re.findall(r"\b\d+(?:\.\d+)?", shown)
    if isinstance(item := turn.inputs.get("item"), int) and str(item) in numbers:
        numbers.remove(str(item))
    # Rounder numbers are often equal by chance.
    fractions = (number.replace(".", "") for number in numbers if "." in number)
    is_precise = any(len(digits.strip("0")) > 2 for digits in fractions)
    return numbers if is_precise or len(set(numbers)) >= _UNLIKELY_ALIKE else []


def _may_seed(step: CodeStep, workspace: dict[str, Any]) -> bool:
    """Tell whether a step draws, or its code or a function that it uses may set a seed."""
    if step.drew or _MAY_SEED.search(step.code):
        return True
    used = map(workspace.get, reached(words(step.code), workspace))
    functions = (obj for obj in used if isinstance(obj, FunctionType))
    return any(name in _SEEDING for one in functions for name in one.__code__.co_names)


def discarded_inputs(turn: Member) -> list[str]:
    """List the inputs that a child changed, and neither exported nor handed back."""
    if turn.export is None or not turn.overlay or turn.policy.mode == "plan":
        return []
    given, steps, has_acted = _given(turn), turn.record.code_steps, _has_acted(turn)
    only_read = turn.copies_only_read()
    changed: dict[str, object] = {}
    for number, step in enumerate(steps):
        for name in step.changes.get("mutated", ()):
            if name not in given or name in only_read:
                continue
            # A sandbox's copies are out of sight, so there a draw cannot be told from work.
            if not (turn.options.sandbox and holds_source(given[name])):
                changed[name] = given[name]
        for name in step.changes.get("rebound", ()):
            if name in given:
                original = given.pop(name)  # from here on, the name is the child's own
                has_outcome = has_acted or _shows_result(steps[number:], name)
                if _is_update(step, name, original, has_outcome=has_outcome):
                    changed[name] = original
    code = "\n".join(turn.record.code)
    return [
        name
        for name, original in changed.items()
        if name not in turn.export
        and not re.search(rf"\.result\(\s*{name}\s*\)", code)
        and not _reached_the_parent(turn, name, original)
    ]


def _shows_result(steps: list[CodeStep], name: str) -> bool:
    """Tell whether these steps show something of a variable, other than a check on it."""
    if not any(step.output or step.nested for step in steps):
        return False
    checks = rf"\b{name}\.(?:{_CHECKS})\b"
    # The count or the top of a selection or a summary may be the answer to a question.
    if not re.search(
        rf"\b{name} = (?:{name}(?:\.i?loc)?\[|[^;\n]*\.(?:{_SELECTS})\w*\()", steps[0].code
    ):
        checks += rf"|\blen\({name}\)|\b{name}\.(?:head|tail)\b"
    statements = (one for step in steps for one in tree_of(step.code).body)
    others = (ast.unparse(one) for one in statements if name not in Names(one).bound)
    return any(name in words(re.sub(checks, "", code)) for code in others)


class _Assignments(Names):
    """Also collects the names that code first binds with an operator, as in `total += 1`."""

    def __init__(self, code: str) -> None:
        self.augmented: set[str] = set()
        super().__init__(tree_of(code))

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        if isinstance(node.target, ast.Name) and node.target.id not in self.bound:
            self.augmented.add(node.target.id)
        super().visit_AugAssign(node)


def _is_update(step: CodeStep, name: str, original: object, *, has_outcome: bool) -> bool:
    """Tell whether a step that rebound a name meant to change the parent's variable."""
    names = _Assignments(f"{step.code}\n{step.rest}")
    if names.bound.isdisjoint([name, "*"]):  # a function did, through `global`, and no import
        is_blank = type(original) in (type(None), bool, list, dict) and not original
        return not is_blank  # to fill a blank is to load something on first use
    adds = re.search(rf"(?m)^ *{name} = {name} ?\+", step.code)
    if adds and type(original) in (int, float):  # as `+=` does
        return True
    is_copy = f"{name} = {name}.copy(" in step.code  # which is meant to be private
    return name in names.augmented or (name in names.read and not (has_outcome or is_copy))


def _has_acted(turn: Member) -> bool:
    """Tell whether a child's code has done anything besides binding names and printing."""
    has_effects = any(
        e.in_place or e.category not in ("read", "object_write") for e in _effects(turn)
    )
    return turn.has_handed_back or bool(turn.exports()) or has_effects


def _reached_the_parent(turn: Member, name: str, original: object) -> bool:
    """Tell whether the change was to something that is shared, such as a connection or a class."""
    if is_remote(turn.backend):
        return False
    copy = turn.workspace.get(name)
    content, is_sampled = glance(original)
    return copy is original or (not is_sampled and glance(copy)[0] == content)


def _given(turn: Member) -> dict[str, Any]:
    return {**turn.workspace[ANCESTORS][0], **turn.inputs}


def _effects(turn: Member) -> list[Effect]:
    return [effect for act in turn.acts for effect in act.effects]
