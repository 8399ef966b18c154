"""Follow the calls whose arguments must be read: paths, commands, SQL, names and code."""

from __future__ import annotations

import os
import re
import textwrap
from collections.abc import Callable, Iterable
from itertools import islice, product
from typing import TYPE_CHECKING

from .._core.risk import Effect, effects_of
from . import state
from .paths import ANY_FILE, Action, PathContext, inside, named_effect, resolve, secret_sent
from .values import (
    LONGEST_TEXT,
    NOBODY,
    SCALAR,
    UNKNOWN,
    CallArguments,
    Thing,
    Value,
    find,
    is_surely,
    join,
    texts,
)

if TYPE_CHECKING:
    from .walk import Walker

# The keywords by which libraries take a path.
_SOURCES = "src source filepath_or_buffer io path_or_buffer input pathname top root_dir"
_TARGETS = "dst target where excel_writer buf fp base_name database outfile sink"
_EITHER = "path file fname filename name path_or_buf file_name filepath workbook"
_KEYWORDS = {"read": _SOURCES, "delete": _SOURCES, "write": _TARGETS}
_URL = r"(?!file:)[a-zA-Z][\w+.-]+://(?:[^/@]*@)?([^/?#]*)"


def note_files(run: Walker, traits: dict[str, str], given: CallArguments) -> Value:
    """Note the paths that an entry reads, writes and deletes. Returns the secrets read."""
    found: list[Thing] = []
    action: Action
    for action in ("read", "write", "delete"):
        if action in traits:
            target = given.at(int(traits[action]), *f"{_KEYWORDS[action]} {_EITHER}".split())
            found += touch(run, action, target, given, "native" in traits)
    return tuple(found)


def note_secrets_sent(run: Walker, things: Iterable[Thing], by: str) -> None:
    """Note that the secrets among these things leave the process."""
    for secret in dict.fromkeys(thing.secret for thing in things if thing.secret):
        sent = secret_sent(secret)
        run.note(sent._replace(text=f"{sent.text} ({by})", function=by))


def touch(run: Walker, action: Action, target: Value, given: CallArguments, native: bool) -> Value:
    """Note an action on each path that `target` may be. Returns the secrets read."""
    found: list[Thing] = []
    for thing in target:
        if thing.kind == "list":
            plain = tuple(one for one in run.reach((thing,)) if one.kind != "list")
            found += touch(run, action, plain, given, native)
            continue
        if thing.kind == "file" or thing.const is None:
            continue
        text = thing.const if type(thing.const) is str else None
        run.spend(len((text or "")[:4096]) // 2)
        if url := re.match(_URL, text or thing.name):
            run.note(Effect(2, "network", f"contacts {url[1] or 'a host'}", given.name))
            note_secrets_sent(run, run.reach(given.given()), given.name)
            continue
        effect = named_effect(action, text and text.removeprefix("file://"), run.path_context)
        if native and action == "delete" and text is None:  # not even the guard will see it
            effect = effect._replace(level=4, path="*", alarm="delete_outside")
        run.note(effect._replace(function=given.name, native=native and action != "read"))
        if effect.secret:
            found.append(run.secret(effect.secret))
    return tuple(found)


def _open(run: Walker, traits: dict[str, str], given: CallArguments) -> Value:
    reached = run.reach(given.given())
    state.use(run, reached, given.name)
    if "opener" in given.keywords or given.opaque:
        run.call_unlisted(given.name, given)
    mode = given.at(1, "mode", "flags", "flag")
    modes = (texts(mode) or ["w+"]) if mode else [traits.get("mode", "r")]
    target = given.at(0, *f"{_EITHER} {_TARGETS}".split())
    found: Value = ()
    if any(set(one.partition(":")[0]) & set("wax+cn") for one in modes):
        touch(run, "write", target, given, "native" in traits)
    if any(set(one) & set("r+") or not set(one) & set("wax") for one in modes):
        found = touch(run, "read", target, given, False)
    return (run.new("file", found), *found)


def _connect(run: Walker, traits: dict[str, str], given: CallArguments) -> Value:
    state.use(run, run.reach(given.given()), given.name)
    if "factory" in given.keywords:
        run.call_unlisted(given.name, given)
    target = tuple(one for one in given.at(0, "database") if one.const not in ("", ":memory:"))
    if not is_surely(given.keywords.get("uri", ()), False):
        target = join(_addressed(run, thing) for thing in target)
    for thing in target:  # connecting creates the file, and otherwise leaves it to the SQL
        is_new = type(thing.const) is str and not os.path.exists(
            resolve(thing.const, run.path_context)
        )
        touch(run, "write" if is_new else "read", (thing,), given, True)
    return (run.new("database", target),)


def _engine(run: Walker, traits: dict[str, str], given: CallArguments) -> Value:
    """Follow SQLAlchemy's create_engine, which opens a file or reaches a server."""
    urls = texts(given.at(0, "url")) or [""]
    files = [re.fullmatch(r"(?:sqlite|duckdb)://(?:/([^?]*))?", url) for url in urls]
    if all(files) and len(given.given()) == len(urls):
        paths = tuple(run.constant(found[1] or "") for found in files if found)
        return _connect(run, traits, given._replace(args=(paths,), keywords={}))
    run.note(Effect(2, "network", "connects to a database server", given.name))
    note_secrets_sent(run, run.reach(given.given()), given.name)
    run.call_unlisted(given.name, given)  # it imports the driver that the URL names
    return (run.new("database"),)


def _addressed(run: Walker, thing: Thing) -> Value:
    """Return the file that an SQLite URI names."""
    if type(thing.const) is not str or not thing.const.startswith("file:"):
        return (thing,)
    from urllib.parse import unquote, urlsplit

    address = urlsplit(thing.const)
    in_memory = address.path in ("", ":memory:") or "mode=memory" in address.query
    return () if in_memory else (run.constant(unquote(address.path)),)


def _write(run: Walker, traits: dict[str, str], given: CallArguments) -> None:
    """Note a write to a file that was opened earlier, which raises no audit event."""
    for thing in given.at(0):
        if thing.kind == "file" and thing.owners and thing.name not in ("StringIO", "BytesIO"):
            name = getattr(thing.live, "name", None)
            path = run.constant(name) if type(name) is str else SCALAR[0]
            touch(run, "write", (path,), given, True)


def _load(run: Walker, traits: dict[str, str], given: CallArguments) -> None:
    """Note the unpickling and memory mapping that numpy.load and similar calls may do."""
    if not is_surely(given.at(2, "allow_pickle"), False):
        run.note(Effect(3, "dynamic", "unpickles a file, which can run any code", given.name))
    if not is_surely(given.at(1, "mmap_mode"), None) and texts(given.at(1, "mmap_mode")) != ["r"]:
        touch(run, "write", given.at(0, "file"), given, False)


def command_lines(value: Value) -> list[str | list[str]] | None:
    """Return the commands that a value may be, or None if it is computed."""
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


def _shell(run: Walker, traits: dict[str, str], given: CallArguments) -> None:
    name, path_context = given.name, run.path_context
    lines = command_lines(given.at(0, "args", "command", "cmd"))
    folder = texts(given.keywords["cwd"]) if "cwd" in given.keywords else [path_context.cwd]
    if not lines or given.opaque or "executable" in given.keywords or "computed" in traits:
        text = f"runs a computed command ({name})"
        run.note(Effect(3, "process", text, name, alarm="computed_command", native=True))
        lines = []
    path_context = path_context._replace(
        cwd=resolve(folder[0], path_context) if folder else path_context.cwd
    )
    for line in lines:
        run.spend(sum(map(len, line)))
        if not isinstance(line, str) and not is_surely(given.keywords.get("shell", ()), False):
            line = line[0] if os.name == "posix" else " ".join(line)
        risks = [run.classify_shell(line, path_context, input) for input in _inputs(given)]
        for effect in (effect for risk in risks for effect in effects_of(risk)):
            run.note(effect._replace(function=name))
            text = f"runs {effect.command[:200]}"
            run.note(Effect(3, "process", text, name, command=effect.command, native=True))
    note_secrets_sent(run, run.reach(given.given()), name)


def _inputs(given: CallArguments) -> list[str]:
    """List what a process may be given as input, which to a shell is more commands."""
    from .shell_words import COMPUTED

    sources = (*given.keywords.get("input", ()), *given.keywords.get("stdin", ()))
    fed = [one for one in sources if one.const is not None]
    inputs = [os.fsdecode(x.const) if isinstance(x.const, str | bytes) else COMPUTED for x in fed]
    return inputs or [""]


def note_sql(run: Walker, traits: dict[str, str], given: CallArguments) -> None:
    """Note what a query does, and the database files that it changes."""
    from .sql import sql_effects

    query = given.at(int(traits["sql"]), "sql", "query", "statement", "operation")
    if "optional" in traits and not query:  # a result's scalar(), not a connection's
        return
    found = texts(query)
    if found and given.name == "pandas.read_sql":  # which also takes a table's name
        found = [f"select * from {text}" if text.isidentifier() else text for text in found]
    run.spend(sum(map(len, found or ())) // 2)
    effects = [effect for text in found or () for effect in sql_effects(text, run.path_context)]
    if not found:
        effects = [Effect(3, "dynamic", "runs computed SQL", sql="*", native=True)]
        if _may_attach_unseen(run, given):
            effects.append(ANY_FILE)
    elif any(e.emptied for e in effects) and (len(found) > 1 or _is_own_in_memory(run, given)):
        effects = [effect._replace(emptied="") for effect in effects]
    for effect in effects:
        run.note(effect._replace(function=given.name))
    if any(effect.level > 1 for effect in effects):
        for thing in run.reach(given.given()):
            if thing.kind == "database":
                run.change((thing,), given.name)
                paths = tuple(one for one in thing.inner() if type(one.const) is str)
                touch(run, "write", paths, given, True)
    if any(effect.category == "network" for effect in effects):
        note_secrets_sent(run, run.reach(given.given()), given.name)


def _table(run: Walker, traits: dict[str, str], given: CallArguments) -> None:
    """Note the SQL verbs that a call which writes a table stands for."""
    from .sql import implied_effect

    chosen = given.at(4, "if_exists", "if_table_exists")
    modes = texts(chosen) if chosen or given.opaque else ["fail"]
    verbs = ["insert"]
    if modes != ["append"]:
        verbs.append("create")
    if not modes or "replace" in modes:
        verbs.append("drop")
    if not modes or "delete_rows" in modes:
        verbs.append("delete")
    is_emptied = {"drop", "delete"}.intersection(verbs) and not _is_own_in_memory(run, given)
    tables = texts(given.at(1, "name", "table_name")) or []
    name = tables[0].lower() if len(tables) == 1 else "*"
    emptied = name if is_emptied else ""
    for verb in verbs:
        run.note(implied_effect(verb)._replace(function=given.name, emptied=emptied))


def _is_own_in_memory(run: Walker, given: CallArguments) -> bool:
    """Tell whether a call's database is one that the code itself has opened, with no file."""
    databases = [one for one in run.reach(given.given()) if one.kind == "database"]
    has_file = any(part.kind != "database" for one in databases for part in one.inner())
    return bool(databases) and not (has_file or any(one.owners for one in databases))


def _may_attach_unseen(run: Walker, given: CallArguments) -> bool:
    """Tell whether SQL may open a file on a connection that the guard does not watch."""
    things = run.reach(given.given())
    is_live = any(one.kind == "database" and one.name in ("Connection", "Cursor") for one in things)
    return is_live and run.speaks_of_attaching


def _chdir(run: Walker, traits: dict[str, str], given: CallArguments) -> None:
    for text in texts(given.at(0, "path")) or [""]:
        place = resolve(text, run.path_context)
        if not inside(place, run.path_context.project):  # the guard judges a computed folder
            said = f"moves to {place}, outside the project"
            run.note(Effect(3, "session", said, given.name, alarm="leave_project"))
        else:
            said = f"moves to {place if text else 'a computed folder'}"
            run.note(Effect(2, "session", said, given.name))
        if run.site not in run.moved:  # once, however often a loop is followed
            run.moved.add(run.site)
            run.path_context = run.path_context._replace(cwd=place)


def _getenv(run: Walker, traits: dict[str, str], given: CallArguments) -> Value:
    at = 1 if given.name.startswith(".") else 0  # a method's receiver comes first
    value = state.read_variable(run, given.at(at, "key"), given.name)
    return join((value, given.at(at + 1, "default")))


def _setenv(run: Walker, traits: dict[str, str], given: CallArguments) -> Value:
    first = given.at(1 if given.name.startswith(".") else 0, "key")
    names = texts(first)
    if given.name == ".update" and all(thing.parts() is not None for thing in first):
        keys = [str(key) for thing in first for key in thing.parts() or ()]
        names = None if given.opaque else [*keys, *given.keywords]
    for name in names or [""]:
        run.set_variable(name, given.name)
    reads = given.name in (".pop", ".setdefault")
    return state.read_variable(run, first, given.name) if reads else SCALAR


_OUTSIDE_READERS: dict[str, Callable[[Walker, dict[str, str], CallArguments], Value | None]] = {
    "open": _open,
    "connect": _connect,
    "engine": _engine,
    "write": _write,
    "load": _load,
    "shell": _shell,
    "sql": note_sql,
    "table": _table,
    "chdir": _chdir,
    "getenv": _getenv,
    "setenv": _setenv,
}


# What each does to its path, and the position of that argument.
_ON_PATHS: dict[str, tuple[tuple[Action, ...], int]] = {
    "read": (("read",), 0),
    "write": (("write",), 0),
    "edit": (("write", "read"), 0),
    "ls": (("read",), 0),
    "grep": (("read",), 1),
    "find": (("read",), 1),
}
_PROGRAMS = {"shell": "sh", "py": "python", "js": "node", "javascript": "node"}
_COMPUTED = Effect(3, "process", "runs a computed command, which is judged when it is known")


def foresee(run: Walker, traits: dict[str, str], given: CallArguments) -> None:
    """Note what the gate will find when a `peter.*` helper is called. Only `risk()` needs this."""
    if not run.with_helpers:
        return
    name = given.name.removeprefix("peter.")
    if name in _ON_PATHS:
        actions, position = _ON_PATHS[name]
        for action in actions:
            touch(run, action, given.at(position, "path"), given, False)
    elif name == "plot":
        paths = tuple(one for one in given.at(0, "figure") if type(one.const) is str)
        touch(run, "read", paths, given, False)
    elif name == "sql":
        if not is_surely(given.at(1), None):  # a query on frames reaches nothing else
            note_sql(run, {"sql": "0"}, given)
    else:
        for effect in _other_effects(run, name, given):
            run.note(effect._replace(function=given.name))


def _other_effects(run: Walker, name: str, given: CallArguments) -> Iterable[Effect]:
    path_context = run.path_context
    if name == "app":
        return _app(given)
    if name.startswith("mcp."):
        is_call = not name.endswith(".help")
        return [Effect(3, "network", f"calls {given.name} on an MCP server")] if is_call else []
    folders = texts(given.keywords["cwd"]) if "cwd" in given.keywords else ["."]
    found = [] if folders else [_COMPUTED]
    for folder in folders or ():
        found.append(named_effect("read", folder, path_context))
        there = path_context._replace(cwd=resolve(folder, path_context))
        found += _script(run, there, given) if name == "script" else _command(run, there, given)
    return found


def _command(run: Walker, path_context: PathContext, given: CallArguments) -> Iterable[Effect]:
    lines = command_lines(given.at(0, "command"))
    if not lines:
        yield _COMPUTED
    for line in lines or ():
        for input in texts(given.keywords.get("input", ())) or [""]:
            yield from effects_of(run.classify_shell(line, path_context, input))


def _script(run: Walker, path_context: PathContext, given: CallArguments) -> Iterable[Effect]:
    source, languages = given.at(0, "source"), texts(given.at(1, "lang"))
    if not texts(source):
        yield _COMPUTED
    for text in texts(source) or ():
        if languages and source[0].kind != "path":
            for language in map(str.lower, languages):
                command = [_PROGRAMS.get(language, language), "-c", text]
                yield from effects_of(run.classify_shell(command, path_context))
            continue
        yield named_effect("read", text, path_context)
        yield from effects_of(run.classify_shell([resolve(text, path_context)], path_context))


def _app(given: CallArguments) -> Iterable[Effect]:
    yield Effect(2, "network", "serves a page to your browser")
    files: Value = given.keywords.get("files", ())
    for names in (thing.parts() for thing in files if thing.const is not None):
        if names is None or "app.py" in names:
            yield Effect(3, "process", "runs app.py in a process of its own")


_FORMULA_WORDS = "C I Q bs cr cc te center standardize scale Treatment Sum Poly Diff Helmert"
_FOLDS: dict[str, Callable[..., str]] = {
    **dict.fromkeys(("join", "joinpath", "Path", "PurePath"), lambda _, *p: os.path.join("", *p)),
    **dict.fromkeys(("str", "fspath", "as_posix", "expanduser"), lambda _, path: path),
    **dict.fromkeys(("abspath", "absolute", "realpath", "resolve"), lambda s, p: resolve(p, s)),
    **dict.fromkeys(("getcwd", "cwd"), lambda path_context: path_context.cwd),
    **dict.fromkeys(("dirname", "parent"), lambda s, p: os.path.dirname(resolve(p, s))),
    "home": lambda path_context: path_context.home,
    "with_name": lambda _, path, name: os.path.join(os.path.dirname(path), name),
    "with_suffix": lambda _, path, suffix: os.path.splitext(path)[0] + suffix,
    "strip": lambda _, text, *characters: text.strip(*characters),
    "dedent": lambda _, text: textwrap.dedent(text),
    "format": lambda _, text, *parts: _formatted(text, parts),
}


def follow_special(run: Walker, traits: dict[str, str], given: CallArguments) -> Value | None:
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


def _fold(run: Walker, traits: dict[str, str], given: CallArguments) -> Value | None:
    if given.keywords or given.spread:
        return None
    how = _FOLDS[given.name.rpartition(".")[2]]
    return fold(run, given.args, lambda *parts: how(run.path_context, *parts), traits["gives"])


def _split(run: Walker, traits: dict[str, str], given: CallArguments) -> Value | None:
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


def _record(run: Walker, traits: dict[str, str], given: CallArguments) -> Value | None:
    """Treat dict(a=1) like {"a": 1}."""
    return None if given.args or given.spread else run.container("dict", dict(given.keywords))


def _columns(run: Walker, traits: dict[str, str], given: CallArguments) -> Value | None:
    """Follow zip() or enumerate(), which keep each input at its own position in their tuples."""
    if given.spread or not given.args:
        return None
    state.use(run, run.reach(given.given()), given.name)
    run.expect_late_use()
    inputs = (SCALAR, given.args[0]) if given.name == "enumerate" else given.args
    row = {place: run.elements(value) or SCALAR for place, value in enumerate(inputs)}
    return (run.new("list", run.container("tuple", row)),)


def _copy_flag(run: Walker, traits: dict[str, str], given: CallArguments) -> None:
    """Note a change in place when the second argument is false, as in nan_to_num(a, False)."""
    if not is_surely(given.at(1), True):
        run.change(given.at(0), given.name)


def _vague(run: Walker, traits: dict[str, str], given: CallArguments) -> Value:
    """Follow groupby.obj or AttributeError.obj, which lead back to an untracked object."""
    owners = NOBODY.union(*(thing.sources for thing in given.given()))
    return (run.new("foreign", given.given(), owners=owners),)


def _nothing(run: Walker, traits: dict[str, str], given: CallArguments) -> Value:
    """Treat DEVNULL like None: a process gets no input from it."""
    return (run.constant(None),)


def _aggregation(run: Walker, traits: dict[str, str], given: CallArguments) -> Value:
    return run.container("tuple", {0: given.at(0, "column"), 1: given.at(1, "aggfunc")})


def _getattr(run: Walker, traits: dict[str, str], given: CallArguments) -> Value:
    if names := texts(given.at(1)):
        found = join([state.get_attribute(run, given.at(0), name or "_") for name in names])
        return SCALAR if given.name == "hasattr" else join((found, given.at(2)))
    if any(map(state.is_peterlites, given.at(0))):
        return state.control(run, given.name)
    if given.name == "getattr" and any(thing.kind == "ref" for thing in given.at(0)):
        run.note(Effect(3, "dynamic", "picks a function by a computed name", given.name))
    return run.call_unlisted(given.name, given, "takes an attribute by a computed name")


def _setattr(run: Walker, traits: dict[str, str], given: CallArguments) -> Value:
    for name in texts(given.at(1)) or ["__any__"]:
        state.set_attribute(run, given.at(0), name, given.at(2))
    return SCALAR


def _vars(run: Walker, traits: dict[str, str], given: CallArguments) -> Value:
    if given.given():
        return state.get_attribute(run, given.given(), "__dict__")
    return (run.new("namespace"),)


def _import(run: Walker, traits: dict[str, str], given: CallArguments) -> Value:
    if not (names := texts(given.at(0, "name"))):
        run.note(Effect(3, "dynamic", "imports a module by a computed name", given.name))
        return (run.new("foreign"),)
    if given.name == "__import__":
        names += [name.partition(".")[0] for name in names]
    return join([state.load_module(run, name) for name in names])


def _help(run: Walker, traits: dict[str, str], given: CallArguments) -> None:
    """Follow help(), which waits for input with no argument, and imports a module named as text."""
    if not given.given():
        run.note(Effect(3, "interactive", "waits for a person (help)", given.name))
    run.note(named_effect("read", None, run.path_context))  # so that the guard sees a pager start
    for thing in given.given():
        if type(thing.const) is str:
            name = thing.const
            state.load_module(run, (name.rpartition(".")[0] or "builtins") if find(name) else name)
        elif thing.kind == "scalar" and thing.const is UNKNOWN:
            run.call_unlisted(given.name, given, "may import a module by a computed name (help)")


def _exec(run: Walker, traits: dict[str, str], given: CallArguments) -> Value:
    for text in texts(given.at(0)) or ():
        run.follow_text(text.strip(), {})
    return run.call_unlisted(given.name, given)


def _query(run: Walker, traits: dict[str, str], given: CallArguments) -> None:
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


def _named(run: Walker, traits: dict[str, str], given: CallArguments) -> None:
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
                run.call_method(receiver, thing.const, CallArguments((), keywords, spread))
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
READERS: dict[str, Callable[[Walker, dict[str, str], CallArguments], Value | None]] = {
    **_OUTSIDE_READERS,
    "helper": foresee,
    "fold": _fold,
    "split": _split,
    "record": _record,
    "columns": _columns,
    "copy_flag": _copy_flag,
    "vague": _vague,
    "nothing": _nothing,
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
