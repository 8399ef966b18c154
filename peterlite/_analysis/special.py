"""Calls whose effects depend on what their arguments say: paths, commands, SQL and code."""

from __future__ import annotations

import ast
import os
import re
import shlex
from collections.abc import Callable, Iterable
from itertools import islice, product
from typing import TYPE_CHECKING

from .._core.risk import Effect, effects_of
from . import access, calls
from .paths import Action, inside, named_effect, resolve
from .values import SCALAR, UNKNOWN, Call, Thing, Value, is_surely, join, texts

if TYPE_CHECKING:
    from .walk import Walker

_SOURCES = "src source filepath_or_buffer io path_or_buffer input pathname top root_dir"
_TARGETS = "dst target where excel_writer buf fp base_name database outfile sink"
_EITHER = "path file fname filename name path_or_buf file_name filepath workbook"
_KEYWORDS = {"read": _SOURCES, "delete": _SOURCES, "write": _TARGETS}
_URL = re.compile(r"(?!file:)[a-zA-Z][\w+.-]+://(?:[^/@]*@)?([^/?#]*)")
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
    """The call's result, or None if the rest of its entry applies as usual."""
    result: Value | None = globals()["_" + traits["special"]](run, traits, given)
    return result


def fold(run: Walker, parts: Iterable[Value], how: Callable[..., str], kind: str) -> Value | None:
    """Work out a string from constants, if that is what all the parts are."""
    parts = list(parts)
    if any(one.const is UNKNOWN or one.secret for part in parts for one in part):
        return None
    choices = list(islice(product(*parts), 17))
    try:
        return run.computed([how(*(str(one.const) for one in row)) for row in choices], kind)
    except (TypeError, ValueError):
        return None


def files(run: Walker, traits: dict[str, str], given: Call) -> Value:
    """Note the paths that an entry reads, writes and deletes. Returns the secrets read."""
    found: list[Thing] = []
    action: Action
    for action in ("read", "write", "delete"):
        if action in traits:
            target = given.at(int(traits[action]), *f"{_KEYWORDS[action]} {_EITHER}".split())
            found += _touch(run, action, target, given, "native" in traits)
    return tuple(found)


def send(run: Walker, things: Iterable[Thing], by: str) -> None:
    for secret in dict.fromkeys(thing.secret for thing in things if thing.secret):
        text = f"sends {'secrets' if secret == '*' else 'the secret ' + secret} out ({by})"
        run.note(Effect(4, "critical", text, by, secret=secret, alarm="send_secret"))


def _touch(run: Walker, action: Action, target: Value, given: Call, native: bool) -> Value:
    found: list[Thing] = []
    for thing in target:
        if thing.kind == "list":
            plain = tuple(one for one in run.reach((thing,)) if one.kind != "list")
            found += _touch(run, action, plain, given, native)
            continue
        if thing.kind == "file" or thing.const is None:
            continue
        text = thing.const if type(thing.const) is str else None
        if url := _URL.match(text or thing.name):
            run.note(Effect(2, "network", f"contacts {url[1] or 'a host'}", given.name))
            send(run, run.reach(given.given()), given.name)
            continue
        effect = named_effect(action, text and text.removeprefix("file://"), run.scene)
        run.note(effect._replace(function=given.name, native=native and action != "read"))
        if effect.secret:
            found.append(run.secret(effect.secret))
    return tuple(found)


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
    found = texts(given.at(0))
    if not found or len(found) > 1 or len(given.given()) > 1 or given.args[0][0].secret:
        return None
    try:
        words = shlex.split(found[0]) if given.name == "shlex.split" else found[0].split()
    except ValueError:
        return None
    parts: dict[int, Value] = {
        index: (run.constant(word),) for index, word in enumerate(words[:65])
    }
    return run.container("list", parts) if len(words) < 65 else None


def _open(run: Walker, traits: dict[str, str], given: Call) -> Value:
    reached = run.reach(given.given())
    access.use(run, reached, given.name)
    if "opener" in given.keywords or given.opaque:
        calls.unlisted(run, given.name, given)
    mode = given.at(1, "mode", "flags", "flag")
    modes = (texts(mode) or ["w+"]) if mode else [traits.get("mode", "r")]
    target = given.at(0, *f"{_EITHER} {_TARGETS}".split())
    found: Value = ()
    if any(set(one.partition(":")[0]) & set("wax+cn") for one in modes):
        _touch(run, "write", target, given, "native" in traits)
    if any(set(one) & set("r+") or not set(one) & set("wax") for one in modes):
        found = _touch(run, "read", target, given, False)
    return (run.new("file", found), *found)


def _connect(run: Walker, traits: dict[str, str], given: Call) -> Value:
    access.use(run, run.reach(given.given()), given.name)
    if "factory" in given.keywords:
        calls.unlisted(run, given.name, given)
    target = tuple(one for one in given.at(0, "database") if one.const not in ("", ":memory:"))
    for thing in target:  # connecting creates the file, and otherwise leaves it to the SQL
        exists = type(thing.const) is str and os.path.exists(resolve(thing.const, run.scene))
        _touch(run, "read" if exists else "write", (thing,), given, True)
    return (run.new("database", target),)


def _write(run: Walker, traits: dict[str, str], given: Call) -> None:
    """A file that was opened earlier raises no audit event when it is written."""
    for thing in given.at(0):
        if thing.kind == "file" and thing.owners and thing.name not in ("StringIO", "BytesIO"):
            name = getattr(thing.live, "name", None)
            path = run.constant(name) if type(name) is str else SCALAR[0]
            _touch(run, "write", (path,), given, True)


def _load(run: Walker, traits: dict[str, str], given: Call) -> None:
    """numpy.load and the like."""
    if not is_surely(given.at(2, "allow_pickle"), False):
        run.note(Effect(3, "dynamic", "unpickles a file, which can run any code", given.name))
    if not is_surely(given.at(1, "mmap_mode"), None) and texts(given.at(1, "mmap_mode")) != ["r"]:
        _touch(run, "write", given.at(0, "file"), given, False)


def _copy_flag(run: Walker, traits: dict[str, str], given: Call) -> None:
    if not is_surely(given.at(1), True):
        run.change(given.at(0), given.name)


def _vague(run: Walker, traits: dict[str, str], given: Call) -> Value:
    """groupby.obj and AttributeError.obj lead back to an object that we did not keep."""
    owners = frozenset[str]().union(*(thing.sources for thing in given.given()))
    return (run.new("foreign", given.given(), owners=owners),)


def _aggregation(run: Walker, traits: dict[str, str], given: Call) -> Value:
    return run.container("tuple", {0: given.at(0, "column"), 1: given.at(1, "aggfunc")})


def _command_lines(value: Value) -> list[str | list[str]] | None:
    lines: list[str | list[str]] = []
    for thing in value:
        parts = thing.parts()
        if type(thing.const) is str:
            lines.append(thing.const)
        elif parts and all(one.const is not UNKNOWN for part in parts.values() for one in part):
            rows = list(islice(product(*parts.values()), 17))
            if len(rows) > 16:
                return None
            lines += [[str(one.const) for one in row] for row in rows]
        else:
            return None
    return lines or None


def _shell(run: Walker, traits: dict[str, str], given: Call) -> None:
    from .shell import classify_shell

    name, scene = given.name, run.scene
    lines = _command_lines(given.at(0, "args", "command", "cmd"))
    folder = texts(given.keywords["cwd"]) if "cwd" in given.keywords else [scene.cwd]
    if not lines or given.opaque or "executable" in given.keywords or "computed" in traits:
        text = f"runs a computed command ({name})"
        run.note(Effect(3, "process", text, name, alarm="computed_command", native=True))
        lines = []
    scene = scene._replace(cwd=resolve(folder[0], scene) if folder else scene.cwd)
    for line in lines:
        if not isinstance(line, str) and not is_surely(given.keywords.get("shell", ()), False):
            line = line[0] if os.name == "posix" else " ".join(line)
        for effect in effects_of(classify_shell(line, scene)):
            run.note(effect._replace(function=name))
            text = f"runs {effect.command[:200]}"
            run.note(Effect(3, "process", text, name, command=effect.command, native=True))
    send(run, run.reach(given.given()), name)


def _sql(run: Walker, traits: dict[str, str], given: Call) -> None:
    from .sql import sql_effects

    found = texts(given.at(int(traits["sql"]), "sql", "query", "statement", "operation"))
    effects = [effect for text in found or () for effect in sql_effects(text, run.scene)]
    if not found:
        effects = [Effect(3, "dynamic", "runs computed SQL", native=True)]
    for effect in effects:
        run.note(effect._replace(function=given.name))
    if any(effect.level > 1 for effect in effects):
        for thing in run.reach(given.given()):
            if thing.kind == "database":
                run.change((thing,), given.name)
                paths = tuple(one for one in thing.inner() if type(one.const) is str)
                _touch(run, "write", paths, given, True)
    if any(effect.category == "network" for effect in effects):
        send(run, run.reach(given.given()), given.name)


def _chdir(run: Walker, traits: dict[str, str], given: Call) -> None:
    for text in texts(given.at(0, "path")) or [""]:
        place = resolve(text, run.scene)
        if not text or not inside(place, run.scene.project):
            said = (
                f"moves to {place}, outside the project" if text else "moves to a computed folder"
            )
            run.note(Effect(3, "session", said, given.name, alarm="leave_project"))
        if run.site not in run.moved:  # once, however often a loop is followed
            run.moved.add(run.site)
            run.scene = run.scene._replace(cwd=place)


def _getenv(run: Walker, traits: dict[str, str], given: Call) -> Value:
    at = given.name.startswith(".")
    value = calls.variable(run, given.at(at, "key"), given.name)
    return join((value, given.at(at + 1, "default")))


def _setenv(run: Walker, traits: dict[str, str], given: Call) -> Value:
    first = given.at(given.name.startswith("."), "key")
    names = texts(first)
    if given.name == ".update" and all(thing.parts() is not None for thing in first):
        keys = [str(key) for thing in first for key in thing.parts() or ()]
        names = None if given.opaque else [*keys, *given.keywords]
    for name in names or [""]:
        run.set_variable(name, given.name)
    reads = given.name in (".pop", ".setdefault")
    return calls.variable(run, first, given.name) if reads else SCALAR


def _getattr(run: Walker, traits: dict[str, str], given: Call) -> Value:
    if names := texts(given.at(1)):
        found = join([access.attribute(run, given.at(0), name or "_") for name in names])
        return SCALAR if given.name == "hasattr" else join((found, given.at(2)))
    if any(map(access.is_peterlites, given.at(0))):
        return access.control(run, given.name)
    if given.name == "getattr" and any(thing.kind == "ref" for thing in given.at(0)):
        run.note(Effect(3, "dynamic", "picks a function by a computed name", given.name))
    return calls.unlisted(run, given.name, given, "takes an attribute by a computed name")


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


def _exec(run: Walker, traits: dict[str, str], given: Call) -> Value:
    for text in texts(given.at(0)) or ():
        run.follow_text(text.strip(), {})
    return calls.unlisted(run, given.name, given)


def _query(run: Walker, traits: dict[str, str], given: Call) -> None:
    """pandas and patsy evaluate these strings, calls and all."""
    at = int(traits["code"])
    found = texts(given.at(at, "expr", "formula", "formula_like"))
    if not found or not given.keywords.keys().isdisjoint(("local_dict", "resolvers", "eval_env")):
        calls.unlisted(run, given.name, given, f"evaluates a computed expression ({given.name})")
    for text in found or ():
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
            calls.unlisted(run, given.name, given, f"evaluates what cannot be read ({given.name})")


def _named(run: Walker, traits: dict[str, str], given: Call) -> None:
    """pandas takes a method's name where it takes a function: df.agg("to_csv", 0, "x")."""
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
        if type(thing.const) is str and (thing.const, run.site) not in run.running:
            run.running[thing.const, run.site] = False
            if thing.const != "size":
                calls.method(run, receiver, thing.const, Call((), keywords, spread))
            del run.running[thing.const, run.site]
        elif thing.kind == "scalar" and thing.const is UNKNOWN:
            calls.unlisted(run, given.name, given, "calls a method by a computed name")


def _choices(value: Value, depth: int = 0) -> Iterable[Thing]:
    for thing in value:
        parts = thing.parts()
        if thing.kind != "list" or depth > 3:
            yield thing if thing.kind != "list" else SCALAR[0]
        elif thing.name == "tuple" and depth and parts and len(parts) == 2:  # (label, function)
            yield from _choices(parts[1], depth + 1)
        else:
            yield from _choices(thing.inner(), depth + 1)


def parse(text: str) -> ast.Module | None:
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError):
        return None
