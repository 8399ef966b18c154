"""Calls whose arguments are names, strings to work out, or code. outside.py has the others."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from itertools import islice, product
from typing import TYPE_CHECKING

from .._core.risk import Effect
from . import access, helpers, outside
from .paths import named_effect, resolve
from .tables import find
from .values import (
    LONGEST_TEXT,
    NOBODY,
    SCALAR,
    UNKNOWN,
    Call,
    Thing,
    Value,
    is_surely,
    join,
    texts,
)

if TYPE_CHECKING:
    from .walk import Walker

_FORMULA_WORDS = "C I Q bs cr cc te center standardize scale Treatment Sum Poly Diff Helmert"
_FOLDS: dict[str, Callable[..., str]] = {
    **dict.fromkeys(("join", "joinpath", "Path", "PurePath"), lambda _, *p: os.path.join("", *p)),
    **dict.fromkeys(("str", "fspath", "as_posix", "expanduser"), lambda _, path: path),
    **dict.fromkeys(("abspath", "absolute", "realpath", "resolve"), lambda s, p: resolve(p, s)),
    **dict.fromkeys(("getcwd", "cwd"), lambda scene: scene.cwd),
    **dict.fromkeys(("dirname", "parent"), lambda s, p: os.path.dirname(resolve(p, s))),
    "home": lambda scene: scene.home,
    "with_name": lambda _, path, name: os.path.join(os.path.dirname(path), name),
    "with_suffix": lambda _, path, suffix: os.path.splitext(path)[0] + suffix,
    "format": lambda _, text, *parts: _formatted(text, parts),
}


def follow(run: Walker, traits: dict[str, str], given: Call) -> Value | None:
    """Return a special call's result, or None if the rest of its entry applies as usual."""
    return READERS[traits["special"]](run, traits, given)


def fold(run: Walker, parts: Iterable[Value], how: Callable[..., str], kind: str) -> Value | None:
    """Work out a string from constants, if that is what all the parts are."""
    parts = list(parts)
    if any(one.const is UNKNOWN or one.secret or _is_long(one) for one in join(parts)):
        return None
    choices = list(islice(product(*parts), 17))
    try:
        return run.computed([how(*(str(one.const) for one in row)) for row in choices], kind)
    except (TypeError, ValueError):
        return None


def _is_long(thing: Thing) -> bool:
    return isinstance(thing.const, str | bytes) and len(thing.const) > LONGEST_TEXT


def _formatted(text: str, parts: tuple[str, ...]) -> str:
    if text.count("{") != text.count("{}") or text.count("{}") != len(parts):
        raise ValueError(text)
    return text.format(*parts)


def _fold(run: Walker, traits: dict[str, str], given: Call) -> Value | None:
    if given.keywords or given.spread:
        return None
    how = _FOLDS[given.name.rpartition(".")[2]]
    return fold(run, given.args, lambda *parts: how(run.scene, *parts), traits["gives"])


def _split(run: Walker, traits: dict[str, str], given: Call) -> Value | None:
    import shlex

    found = texts(given.at(0))
    if not found or len(found) > 1 or len(given.given()) > 1 or given.args[0][0].secret:
        return None
    if _is_long(given.args[0][0]):
        return None
    try:
        words = shlex.split(found[0]) if given.name == "shlex.split" else found[0].split()
    except ValueError:
        return None
    if len(words) > 64:
        return None
    return run.container("list", {at: (run.constant(word),) for at, word in enumerate(words)})


def _record(run: Walker, traits: dict[str, str], given: Call) -> Value | None:
    """Treat dict(a=1) like {"a": 1}."""
    return None if given.args or given.spread else run.container("dict", dict(given.keywords))


def _columns(run: Walker, traits: dict[str, str], given: Call) -> Value | None:
    """Follow zip() or enumerate(), which keep each input at its own position in their tuples."""
    if given.spread or not given.args:
        return None
    access.use(run, run.reach(given.given()), given.name)
    run.expect_late_use()
    inputs = (SCALAR, given.args[0]) if given.name == "enumerate" else given.args
    row = {place: run.elements(value) or SCALAR for place, value in enumerate(inputs)}
    return (run.new("list", run.container("tuple", row)),)


def _copy_flag(run: Walker, traits: dict[str, str], given: Call) -> None:
    """Note a change in place when the second argument is false, as in nan_to_num(a, False)."""
    if not is_surely(given.at(1), True):
        run.change(given.at(0), given.name)


def _vague(run: Walker, traits: dict[str, str], given: Call) -> Value:
    """Follow groupby.obj or AttributeError.obj, which lead back to an untracked object."""
    owners = NOBODY.union(*(thing.sources for thing in given.given()))
    return (run.new("foreign", given.given(), owners=owners),)


def _aggregation(run: Walker, traits: dict[str, str], given: Call) -> Value:
    return run.container("tuple", {0: given.at(0, "column"), 1: given.at(1, "aggfunc")})


def _getattr(run: Walker, traits: dict[str, str], given: Call) -> Value:
    if names := texts(given.at(1)):
        found = join([access.attribute(run, given.at(0), name or "_") for name in names])
        return SCALAR if given.name == "hasattr" else join((found, given.at(2)))
    if any(map(access.is_peterlites, given.at(0))):
        return access.control(run, given.name)
    if given.name == "getattr" and any(thing.kind == "ref" for thing in given.at(0)):
        run.note(Effect(3, "dynamic", "picks a function by a computed name", given.name))
    return run.call_unlisted(given.name, given, "takes an attribute by a computed name")


def _setattr(run: Walker, traits: dict[str, str], given: Call) -> Value:
    for name in texts(given.at(1)) or ["__any__"]:
        access.set_attribute(run, given.at(0), name, given.at(2))
    return SCALAR


def _vars(run: Walker, traits: dict[str, str], given: Call) -> Value:
    if given.given():
        return access.attribute(run, given.given(), "__dict__")
    return (run.new("namespace"),)


def _import(run: Walker, traits: dict[str, str], given: Call) -> Value:
    if not (names := texts(given.at(0, "name"))):
        run.note(Effect(3, "dynamic", "imports a module by a computed name", given.name))
        return (run.new("foreign"),)
    if given.name == "__import__":
        names += [name.partition(".")[0] for name in names]
    return join([access.load_module(run, name) for name in names])


def _help(run: Walker, traits: dict[str, str], given: Call) -> None:
    """Follow help(), which waits for input with no argument, and imports a module named as text."""
    if not given.given():
        run.note(Effect(3, "interactive", "waits for a person (help)", given.name))
    run.note(named_effect("read", None, run.scene))  # so that the guard sees a pager start
    for thing in given.given():
        if type(thing.const) is str:
            name = thing.const
            access.load_module(run, (name.rpartition(".")[0] or "builtins") if find(name) else name)
        elif thing.kind == "scalar" and thing.const is UNKNOWN:
            run.call_unlisted(given.name, given, "may import a module by a computed name (help)")


def _exec(run: Walker, traits: dict[str, str], given: Call) -> Value:
    for text in texts(given.at(0)) or ():
        run.follow_text(text.strip(), {})
    return run.call_unlisted(given.name, given)


def _query(run: Walker, traits: dict[str, str], given: Call) -> None:
    """Follow the expressions that pandas and patsy evaluate from strings, including their calls."""
    at = int(traits["code"])
    found = texts(given.at(at, "expr", "formula", "formula_like"))
    if not found or not given.keywords.keys().isdisjoint(("local_dict", "resolvers", "eval_env")):
        run.call_unlisted(given.name, given, f"evaluates a computed expression ({given.name})")
    for text in found or ():
        run.spend(len(text) // 16)
        columns = run.elements(given.given())
        text = re.sub(r"`[^`]*`", "column", text)
        if "formula" in traits:
            text = re.sub(r"[~:]", "+", text)
            called = set(re.findall(r"(\w+)\s*[.(]", text))
            names = {word: columns for word in re.findall(r"\w+", text) if word not in called}
            names |= dict.fromkeys(_FORMULA_WORDS.split(), (run.new("formula"),))
        else:
            own = re.findall(r"@(\w+)" if at else r"\w+", text)
            names = {word: columns for word in re.findall(r"\w+", text) if word not in own}
            for word in re.findall(r"(?<![.@\w])(\w+)\s*\(", text):  # sqrt(), abs() and so on
                if word not in own:
                    names[word] = (run.new("formula"),)
            text = re.sub(r"@(?=\w)", "", text)
        lines = "\n".join(line.strip() for line in text.splitlines())
        if not run.follow_text(lines, names, apart=True):
            run.call_unlisted(given.name, given, f"evaluates what cannot be read ({given.name})")


def _named(run: Walker, traits: dict[str, str], given: Call) -> None:
    """Follow a method that pandas is given by name, as in df.agg("to_csv", 0, "x")."""
    receiver = given.at(0, "data")
    if not any(thing.kind in ("frame", "data") for thing in receiver):
        return
    at = int(traits["named"])
    chosen = given.at(at, "func", "aggfunc", "arg")
    if not chosen and at == 1:  # agg(total=("price", "sum"))
        for thing in join(given.keywords.values()):
            parts = thing.parts()
            chosen += parts[1] if parts and 1 in parts else (thing,)
    rest = given.args[at + 1 :]
    keywords = {key: value for key, value in given.keywords.items() if "func" not in key}
    keywords = keywords if given.at(at, "func", "aggfunc", "arg") else {}
    spread = join((*rest, given.spread, run.elements(keywords.get("args", ()))))
    for thing in _choices(chosen):
        if type(thing.const) is str and (thing.const, run.site) not in run.under_way:
            run.under_way.add(key := (thing.const, run.site))
            if thing.const != "size":
                run.call_method(receiver, thing.const, Call((), keywords, spread))
            run.under_way.remove(key)
        elif thing.kind == "scalar" and thing.const is UNKNOWN:
            run.call_unlisted(given.name, given, "calls a method by a computed name")


def _choices(value: Value, depth: int = 0) -> Iterable[Thing]:
    for thing in value:
        parts = thing.parts()
        if thing.kind != "list" or depth > 3:
            yield thing if thing.kind != "list" else SCALAR[0]
        elif thing.name == "tuple" and depth and parts and len(parts) == 2:  # (label, function)
            yield from _choices(parts[1], depth + 1)
        else:
            yield from _choices(thing.inner(), depth + 1)


# What `special=` names in the tables.
READERS: dict[str, Callable[[Walker, dict[str, str], Call], Value | None]] = {
    **outside.READERS,
    "helper": helpers.foresee,
    "fold": _fold,
    "split": _split,
    "record": _record,
    "columns": _columns,
    "copy_flag": _copy_flag,
    "vague": _vague,
    "aggregation": _aggregation,
    "getattr": _getattr,
    "setattr": _setattr,
    "vars": _vars,
    "import": _import,
    "help": _help,
    "exec": _exec,
    "query": _query,
    "named": _named,
}
