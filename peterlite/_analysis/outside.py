"""Calls that reach outside the process, by what their arguments say: paths, commands and SQL."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from itertools import islice, product
from typing import TYPE_CHECKING

from .._core.risk import Effect, effects_of
from . import access
from .paths import ANY_FILE, Action, inside, named_effect, resolve, secret_sent
from .values import SCALAR, UNKNOWN, Call, Thing, Value, is_surely, join, texts

if TYPE_CHECKING:
    from .walk import Walker

# The keywords by which libraries take a path.
_SOURCES = "src source filepath_or_buffer io path_or_buffer input pathname top root_dir"
_TARGETS = "dst target where excel_writer buf fp base_name database outfile sink"
_EITHER = "path file fname filename name path_or_buf file_name filepath workbook"
_KEYWORDS = {"read": _SOURCES, "delete": _SOURCES, "write": _TARGETS}
_URL = r"(?!file:)[a-zA-Z][\w+.-]+://(?:[^/@]*@)?([^/?#]*)"


def files(run: Walker, traits: dict[str, str], given: Call) -> Value:
    """Note the paths that an entry reads, writes and deletes. Returns the secrets read."""
    found: list[Thing] = []
    action: Action
    for action in ("read", "write", "delete"):
        if action in traits:
            target = given.at(int(traits[action]), *f"{_KEYWORDS[action]} {_EITHER}".split())
            found += touch(run, action, target, given, "native" in traits)
    return tuple(found)


def send(run: Walker, things: Iterable[Thing], by: str) -> None:
    """Note that the secrets among these things leave the process."""
    for secret in dict.fromkeys(thing.secret for thing in things if thing.secret):
        sent = secret_sent(secret)
        run.note(sent._replace(text=f"{sent.text} ({by})", function=by))


def touch(run: Walker, action: Action, target: Value, given: Call, native: bool) -> Value:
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
            send(run, run.reach(given.given()), given.name)
            continue
        effect = named_effect(action, text and text.removeprefix("file://"), run.scene)
        run.note(effect._replace(function=given.name, native=native and action != "read"))
        if effect.secret:
            found.append(run.secret(effect.secret))
    return tuple(found)


def _open(run: Walker, traits: dict[str, str], given: Call) -> Value:
    reached = run.reach(given.given())
    access.use(run, reached, given.name)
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


def _connect(run: Walker, traits: dict[str, str], given: Call) -> Value:
    access.use(run, run.reach(given.given()), given.name)
    if "factory" in given.keywords:
        run.call_unlisted(given.name, given)
    target = tuple(one for one in given.at(0, "database") if one.const not in ("", ":memory:"))
    if not is_surely(given.keywords.get("uri", ()), False):
        target = join(_addressed(run, thing) for thing in target)
    for thing in target:  # connecting creates the file, and otherwise leaves it to the SQL
        is_new = type(thing.const) is str and not os.path.exists(resolve(thing.const, run.scene))
        touch(run, "write" if is_new else "read", (thing,), given, True)
    return (run.new("database", target),)


def _addressed(run: Walker, thing: Thing) -> Value:
    """Return the file that an SQLite URI names."""
    if type(thing.const) is not str or not thing.const.startswith("file:"):
        return (thing,)
    from urllib.parse import unquote, urlsplit

    address = urlsplit(thing.const)
    in_memory = address.path in ("", ":memory:") or "mode=memory" in address.query
    return () if in_memory else (run.constant(unquote(address.path)),)


def _write(run: Walker, traits: dict[str, str], given: Call) -> None:
    """Note a write to a file that was opened earlier, which raises no audit event."""
    for thing in given.at(0):
        if thing.kind == "file" and thing.owners and thing.name not in ("StringIO", "BytesIO"):
            name = getattr(thing.live, "name", None)
            path = run.constant(name) if type(name) is str else SCALAR[0]
            touch(run, "write", (path,), given, True)


def _load(run: Walker, traits: dict[str, str], given: Call) -> None:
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


def _shell(run: Walker, traits: dict[str, str], given: Call) -> None:
    name, scene = given.name, run.scene
    lines = command_lines(given.at(0, "args", "command", "cmd"))
    folder = texts(given.keywords["cwd"]) if "cwd" in given.keywords else [scene.cwd]
    if not lines or given.opaque or "executable" in given.keywords or "computed" in traits:
        text = f"runs a computed command ({name})"
        run.note(Effect(3, "process", text, name, alarm="computed_command", native=True))
        lines = []
    scene = scene._replace(cwd=resolve(folder[0], scene) if folder else scene.cwd)
    for line in lines:
        run.spend(sum(map(len, line)))
        if not isinstance(line, str) and not is_surely(given.keywords.get("shell", ()), False):
            line = line[0] if os.name == "posix" else " ".join(line)
        for effect in effects_of(run.classify_shell(line, scene)):
            run.note(effect._replace(function=name))
            text = f"runs {effect.command[:200]}"
            run.note(Effect(3, "process", text, name, command=effect.command, native=True))
    send(run, run.reach(given.given()), name)


def sql(run: Walker, traits: dict[str, str], given: Call) -> None:
    """Note what a query does, and the database files that it changes."""
    from .sql import sql_effects

    found = texts(given.at(int(traits["sql"]), "sql", "query", "statement", "operation"))
    run.spend(sum(map(len, found or ())) // 2)
    effects = [effect for text in found or () for effect in sql_effects(text, run.scene)]
    if not found:
        effects = [Effect(3, "dynamic", "runs computed SQL", sql="*", native=True)]
        if _may_attach_unseen(run, given):
            effects.append(ANY_FILE)
    for effect in effects:
        run.note(effect._replace(function=given.name))
    if any(effect.level > 1 for effect in effects):
        for thing in run.reach(given.given()):
            if thing.kind == "database":
                run.change((thing,), given.name)
                paths = tuple(one for one in thing.inner() if type(one.const) is str)
                touch(run, "write", paths, given, True)
    if any(effect.category == "network" for effect in effects):
        send(run, run.reach(given.given()), given.name)


def _may_attach_unseen(run: Walker, given: Call) -> bool:
    """Tell whether SQL may open a file on a connection that the guard does not watch."""
    things = run.reach(given.given())
    is_live = any(one.kind == "database" and one.name in ("Connection", "Cursor") for one in things)
    return is_live and run.speaks_of_attaching


def _chdir(run: Walker, traits: dict[str, str], given: Call) -> None:
    for text in texts(given.at(0, "path")) or [""]:
        place = resolve(text, run.scene)
        if not inside(place, run.scene.project):  # the guard judges a computed folder
            said = f"moves to {place}, outside the project"
            run.note(Effect(3, "session", said, given.name, alarm="leave_project"))
        else:
            said = f"moves to {place if text else 'a computed folder'}"
            run.note(Effect(2, "session", said, given.name))
        if run.site not in run.moved:  # once, however often a loop is followed
            run.moved.add(run.site)
            run.scene = run.scene._replace(cwd=place)


def _getenv(run: Walker, traits: dict[str, str], given: Call) -> Value:
    at = 1 if given.name.startswith(".") else 0  # a method's receiver comes first
    value = access.read_variable(run, given.at(at, "key"), given.name)
    return join((value, given.at(at + 1, "default")))


def _setenv(run: Walker, traits: dict[str, str], given: Call) -> Value:
    first = given.at(1 if given.name.startswith(".") else 0, "key")
    names = texts(first)
    if given.name == ".update" and all(thing.parts() is not None for thing in first):
        keys = [str(key) for thing in first for key in thing.parts() or ()]
        names = None if given.opaque else [*keys, *given.keywords]
    for name in names or [""]:
        run.set_variable(name, given.name)
    reads = given.name in (".pop", ".setdefault")
    return access.read_variable(run, first, given.name) if reads else SCALAR


READERS: dict[str, Callable[[Walker, dict[str, str], Call], Value | None]] = {
    "open": _open,
    "connect": _connect,
    "write": _write,
    "load": _load,
    "shell": _shell,
    "sql": sql,
    "chdir": _chdir,
    "getenv": _getenv,
    "setenv": _setenv,
}
