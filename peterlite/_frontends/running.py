"""`run`, `render`, `ask` and `cassette`: run a script or prompt, and manage its cassette."""

from __future__ import annotations

import argparse
import builtins
import contextlib
import datetime
import json
import math
import os
import re
import sys
import textwrap
import threading
import types
from collections.abc import Iterator
from dataclasses import asdict
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

from .._agent.background import finish_all
from .._core import hints
from .._core.errors import PeterError, ReplayError, UsageError, is_ours
from .._core.messages import Event
from .._models.choose import DefaultModel, name_if_chosen, resolve_any
from .._permissions.policy import MODES
from .._replay import active, format
from .._replay.active import MODES as REPLAY_MODES
from .._replay.active import cassette_beside, mode_from_environment
from .._replay.cassette import Cassette, cassette
from .._replay.format import CassetteEntry, Contents
from .._replay.matching import Index
from .._system import secrets
from .._system.files import decode
from .._workspace import tables
from .._workspace.introspection import library_of
from .output import say, show

DOCUMENTS = (".ipynb", ".md", ".qmd", ".rmd", ".markdown")  # these run too, through a Runner


def _add_script_argument(parser: argparse.ArgumentParser, name: str, purpose: str) -> None:
    """Add one positional argument for a script and the script's own arguments."""
    # One positional for both, or argparse would swallow a `--` meant for the script.
    parser.add_argument("words", nargs=argparse.PARSER, metavar=name.upper(), help=purpose)


def find_script(name: str) -> Path:
    """Return the path of a script, or raise UsageError if there is no such file."""
    path = Path(name)
    if not path.is_file():
        raise UsageError(f"There is no script at {name}. Give the path of a script or notebook.")
    return path


def cassette_for(script: Path | None, given: Path | None, *, wanted: bool = False) -> Path | None:
    """Choose the cassette, if any. One is made beside a script only if the user asks."""
    if named := given or os.environ.get("PETERLITE_CASSETTE"):
        return Path(named)
    wanted = wanted or os.environ.get("PETERLITE_REPLAY") in ("replay", "record")
    if script is None:
        return None
    beside = Path(cassette_beside(str(script)))
    return beside if wanted or beside.exists() else None


def set_defaults(**given: str | Path | None) -> None:
    """Set default options in the environment, for the script and its child processes."""
    if model := given.get("model"):
        DefaultModel.named = name_if_chosen(resolve_any(str(model)))  # a wrong name fails now
    if mode_from_environment() == "replay":
        given.pop("replay", None)
    for name, value in given.items():
        if value:
            text = os.path.abspath(value) if isinstance(value, Path) else value
            os.environ[f"PETERLITE_{name.upper()}"] = text


@contextlib.contextmanager
def recording(path: Path | None, replay: str | None) -> Iterator[Cassette | None]:
    """Open the cassette, if there is one, and say afterwards what it did."""
    if path is None:
        yield None
        return
    opened = cassette(path, replay=replay)
    try:
        with opened:
            yield opened
    finally:
        if opened.replayed:
            asks = [entry for entry in opened.played if entry.ask]
            dates = sorted({entry.fields.get("recorded", "an unknown date") for entry in asks})
            when = " to ".join(dict.fromkeys(dates[:1] + dates[-1:]))
            models = ", ".join(sorted({entry.model for entry in asks}))
            count = _count_replies(opened.replayed)
            say(f"replayed {count} from {path}, recorded {when} ({models})")
        if opened.recorded:
            say(f"recorded {_count_replies(opened.recorded)} in {path}")


def run_script(
    argv: list[str],
    *,
    write: bool = False,
    overwrite: bool = False,
    again: bool = False,
    refresh: bool = False,
) -> None:
    """Run a script as `__main__`. If it fails, print the traceback and raise SystemExit.

    The options concern its blocks: `write` saves them, `overwrite` also replaces edited ones,
    `again` also replaces fresh ones, and `refresh` has outdated answers rewritten.
    """
    path = os.path.abspath(argv[0])
    source = Path(path).read_bytes()
    runner = None
    is_script = not path.lower().endswith(DOCUMENTS)
    if write or not is_script or b"# >>> peter:" in source:
        from .._features.scripts.runners import Runner

        runner = Runner(Path(path), write=write, overwrite=overwrite, again=again, refresh=refresh)
    main = types.ModuleType("__main__")
    main.__dict__.update(__file__=path, __builtins__=builtins, __cached__=None)
    main.__loader__ = SourceFileLoader("__main__", path)
    sys.modules["__main__"] = main
    sys.argv = list(argv)
    # Python put the working folder first for `-m`; a script expects its own folder there.
    if sys.path and sys.path[0] in ("", os.getcwd()):
        del sys.path[0]
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    earlier = set(threading.enumerate())
    try:
        code = compile(source if is_script else "", path, "exec", dont_inherit=True)
        if runner:
            from .ipython import ScriptShell

            runner.run(vars(main), ScriptShell)
        else:
            exec(code, vars(main))
    except Exception as error:
        _print_traceback(error)
        raise SystemExit(1) from None
    finally:
        if not isinstance(sys.exc_info()[1], KeyboardInterrupt):
            _finish_threads(earlier)
        if runner:
            for remark in runner.remarks():
                say(remark)


def _finish_threads(earlier: set[threading.Thread]) -> None:
    """Wait for the script's threads and background sessions, which need the cassette."""
    pools = sys.modules.get("concurrent.futures.thread")
    if pools:  # idle workers of a pool that was never shut down end only when told
        pools._python_exit()
    while left := [t for t in threading.enumerate() if t not in earlier and not t.daemon]:
        left[0].join()
    finish_all()


def _print_traceback(error: Exception) -> None:
    """Print a traceback without our leading frames, or our trailing ones for a PeterError."""
    trace = error.__traceback__
    while trace and is_ours(trace.tb_frame.f_code.co_filename):
        trace = trace.tb_next
    last = trace
    while last and last.tb_next and isinstance(error, PeterError):
        if is_ours(last.tb_next.tb_frame.f_code.co_filename):
            last.tb_next = None
        else:
            last = last.tb_next
    sys.stdout.flush()
    sys.excepthook(type(error), error.with_traceback(trace), trace)


def _count_replies(count: int) -> str:
    """Format a number of model replies."""
    return f"{count} model {'reply' if count == 1 else 'replies'}"


def add_run(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `peterlite run`."""
    _add_run_options(parser)
    parser.add_argument(
        "--write", action="store_true", help="put the agent's code into the script, under each call"
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="as --write, also replacing blocks that you edited"
    )
    parser.add_argument(
        "--refresh",
        action="store_true",
        help="run the blocks, and ask the model once for each answer that new data has outdated",
    )
    _add_script_argument(parser, "script", "its cassette is cassettes/<stem>.jsonl beside it")
    parser.set_defaults(handler=_run)


def add_render(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `peterlite render`."""
    _add_run_options(parser)
    parser.add_argument("--to", default="html", metavar="FORMAT", help="html by default")
    parser.add_argument("path", help="an .ipynb, .qmd, .Rmd or .md file")
    parser.set_defaults(handler=_render)


def add_ask(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `peterlite ask`."""
    _add_run_options(parser)
    parser.add_argument("--json", action="store_true", help="print the whole result as JSON")
    parser.add_argument("prompt", help="the prompt, or - to read it from standard input")
    parser.set_defaults(handler=_ask)


def _add_run_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--replay", choices=REPLAY_MODES, help="how the cassette is used")
    parser.add_argument("--cassette", type=Path, metavar="FILE", help="the cassette to use")
    parser.add_argument("--model", metavar="PROVIDER/ID", help="the default model")
    parser.add_argument("--mode", choices=MODES, help="the default permission mode")


def _apply_run_options(arguments: argparse.Namespace, script: Path, *, wanted: bool) -> Path | None:
    """Make the options the script's defaults, and return its cassette, if it has one."""
    path = cassette_for(script, arguments.cassette, wanted=wanted)
    set_defaults(model=arguments.model, mode=arguments.mode, replay=arguments.replay, cassette=path)
    return path


def _run(arguments: argparse.Namespace) -> int:
    path = find_script(arguments.words[0])
    write = arguments.write or arguments.overwrite
    wanted = bool(write or arguments.replay or arguments.refresh)
    cassette_path = _apply_run_options(arguments, path, wanted=wanted)
    with recording(cassette_path, arguments.replay):
        again = mode_from_environment() == "record" and not arguments.refresh
        options = {"overwrite": arguments.overwrite, "again": again, "refresh": arguments.refresh}
        run_script(arguments.words, write=write, **options)
    return 0


def _render(arguments: argparse.Namespace) -> int:
    from .._features.scripts.runners import render

    path = find_script(arguments.path)
    _apply_run_options(arguments, path, wanted=bool(arguments.replay))
    return 1 if render(path, arguments.to) else 0


def _ask(arguments: argparse.Namespace) -> int:
    from .._agent.harness import peter
    from .._agent.session import Internals

    if arguments.replay and not (arguments.cassette or os.environ.get("PETERLITE_CASSETTE")):
        raise UsageError("--replay needs a cassette: add --cassette FILE.")
    prompt = arguments.prompt
    if prompt == "-":
        prompt = decode(sys.stdin.buffer.read(), "Standard input")
    elif _has_input_waiting():
        say("standard input is not read. To send it, pipe in the question too, and ask -")
    with recording(cassette_for(None, arguments.cassette), arguments.replay):
        session = peter(prompt, model=arguments.model, mode=arguments.mode, on_event=_say_progress)
    if arguments.json:
        names = ("text", "value", "status", "reason", "unverified", "model", "replayed", "code")
        result = {name: getattr(session, name) for name in names}
        print(json.dumps(_json_value({**result, "usage": asdict(session.usage)})))
    else:
        show(session.text or ("" if session.value is None else str(session.value)))
        if session.unverified:
            say(f"nothing that ran supports {', '.join(session.unverified)}")
    turn = Internals(session).turn
    return 0 if turn and turn.has_answer and not turn.record.is_unfinished else 1


def _has_input_waiting() -> bool:
    """Tell whether a pipe or a file on standard input holds something. To read it could hang."""
    try:
        if os.isatty(0) or sys.platform == "win32":
            return os.fstat(0).st_size > 0
        import fcntl
        import termios

        return any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    except OSError:
        return False


def _json_value(value: Any) -> Any:
    """Convert a value for JSON. A table or an array stays whole, which its repr would not."""
    if library := tables.library(value):
        parts = {"index": list(value.index)} if library == "pandas" else {}
        if tables.is_frame(value):
            value = {**parts, "columns": list(value.columns), "data": list(tables.rows(value))}
        else:
            value = {**parts, "data": list(value)}
    elif isinstance(value, set | frozenset):
        value = sorted(value, key=repr)
    elif library_of(value) == "pandas" and hasattr(value, "tolist"):  # an index or an array
        value = value.tolist()
    value = hints.plain(value)
    if isinstance(value, dict):
        return {str(key): _json_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_json_value(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else repr(value)
    if isinstance(value, datetime.date):
        return value.isoformat()
    return value if isinstance(value, str | int | float | None) else repr(value)


def _say_progress(event: Event) -> None:
    if event.type == "tool_start" and event.call:
        from .rendering import shortened
        from .transcript import subject

        say(f"{event.call.name}: {shortened(subject(event.call), 100)}")
    elif event.type == "retry" or (event.type == "notice" and not event.is_error):
        say(event.text)


_STARTS = ("subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn")
_PYTHON = re.compile(r"python|peterlite|\.py\b")


def add_cassette(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `peterlite cassette`."""
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    for name, handler, purpose in (
        ("show", _show_cassettes, "print the recorded conversations"),
        ("check", _check_cassettes, "look for damage and leaked keys"),
    ):
        action = actions.add_parser(name, help=purpose)
        action.add_argument("--json", action="store_true", help="print JSON")
        action.add_argument("paths", nargs="+", type=Path, help="cassettes, folders or scripts")
        action.set_defaults(handler=handler)
    pruning = actions.add_parser("prune", help="remove entries that are no longer used")
    pruning.add_argument("--dry-run", action="store_true", help="say what would go, and keep it")
    pruning.add_argument("--cassette", type=Path, metavar="FILE", help="the script's cassette")
    pruning.add_argument("--mode", choices=MODES, help="the default permission mode")
    _add_script_argument(pruning, "path", "a script, replayed to see what it uses; or a cassette")
    pruning.set_defaults(handler=_prune)


def _show_cassettes(arguments: argparse.Namespace) -> int:
    """Print the conversations in the given cassettes."""
    files = {path: _read_cassette(path) for path in _cassette_paths(arguments.paths)}
    if arguments.json:
        print(json.dumps([entry.fields for held in files.values() for entry in held.entries]))
        return 0
    for path, contents in files.items():
        show(f"{path}: {_summary(contents)}")
        for entry in _by_conversation(contents.entries):
            show("\n".join(_entry_lines(entry)))
    return 0


def _check_cassettes(arguments: argparse.Namespace) -> int:
    """Report damage and secrets in the given cassettes. Return 1 if there are any."""
    secrets.remember_environment()
    reports = [_check_cassette(path) for path in _cassette_paths(arguments.paths)]
    if arguments.json:
        print(json.dumps(reports))
    else:
        for report in reports:
            show("\n".join(report["problems"]) or f"{report['path']}: sound, {report['summary']}")
    return int(any(report["problems"] for report in reports))


def _prune(arguments: argparse.Namespace) -> int:
    """Remove the entries of a cassette that are no longer used."""
    given = Path(arguments.words[0])
    if given.suffix == ".jsonl":
        if arguments.words[1:]:
            raise UsageError("prune takes one cassette, with any options before it.")
        path = given
        contents = _read_cassette(given)
        unused = list(Index(contents.entries).orphans())
    else:
        found = cassette_for(find_script(str(given)), arguments.cassette, wanted=True)
        assert found
        path = found.absolute()
        contents = _read_cassette(found)
        unused = _unused_by(arguments.words, path, contents.entries, arguments.mode)
    if (unused or contents.torn) and not arguments.dry_run:
        format.rewrite(path, unused)
    verb = "would remove" if arguments.dry_run else "removed"
    torn = ", and a cut-off last line" if contents.torn else ""
    show(f"{path}: {verb} {len(unused)} of {len(contents.entries)} entries{torn}")
    for entry in sorted(unused, key=lambda entry: entry.line):
        if entry.ask:
            show(f"  line {entry.line}: {entry.ask['prompt'][:80]!r}")
    return 0


def _unused_by(
    argv: list[str], path: Path, held: list[CassetteEntry], mode: str | None
) -> list[CassetteEntry]:
    """Replay a script and return the entries it left unused. Raise if that is uncertain."""
    set_defaults(mode=mode, replay="replay")
    children: list[str] = []

    def watch(event: str, details: tuple[Any, ...]) -> None:
        if event == "os.fork" or (event in _STARTS and _PYTHON.search(str(details[:2]))):
            children.append(event)

    sys.addaudithook(watch)
    problem = None
    with active.collect_opened() as opened, recording(path, "replay"):
        try:
            run_script(argv)
        except SystemExit as stop:
            problem = "did not replay" if stop.code else None
    # The script may open the same file itself.
    same = [each for each in opened if each.path.resolve() == path.resolve()]
    used = {entry.line for each in same for entry in each.index.taken()}
    if children or any(".popen_" in module for module in sys.modules):
        problem = "starts child processes, whose use of the cassette is unknown"
    if problem or not used:
        raise ReplayError(
            f"{argv[0]} {problem or 'used none of it'}, so nothing was removed from {path}. "
            "To start afresh, delete the file and record again."
        )
    return [entry for entry in held if entry.line not in used]


def _cassette_paths(paths: list[Path]) -> Iterator[Path]:
    for path in paths:
        if not path.is_dir():
            is_script = path.suffix.lower() in (".py", *DOCUMENTS)
            yield Path(cassette_beside(str(path))) if is_script else path
        elif found := sorted(path.rglob("*.jsonl")):
            yield from found
        else:
            raise ReplayError(f"There is no cassette (*.jsonl) in {path}.")


def _read_cassette(path: Path) -> Contents:
    contents = format.read(path)
    if not contents.exists:
        raise ReplayError(f"The cassette {path} does not exist. Check the path.")
    return contents


def _check_cassette(path: Path) -> dict[str, Any]:
    try:
        contents = _read_cassette(path)
    except ReplayError as error:
        return {"path": str(path), "summary": "unreadable", "problems": [str(error)]}
    strays = Index(contents.entries).orphans()
    found = {entry.line: "follows no recorded step; prune it" for entry in strays}
    for entry in contents.entries:
        if secrets.redact_record(entry.fields) != entry.fields:
            found[entry.line] = "holds a secret; call peterlite.scrub()"
    if contents.torn:
        found[contents.torn] = "is cut short; prune it"
    problems = [f"{path}: line {line} {problem}" for line, problem in sorted(found.items())]
    return {"path": str(path), "summary": _summary(contents), "problems": problems}


def _summary(contents: Contents) -> str:
    prompts = sum(entry.ask is not None for entry in contents.entries)
    replies = sum(entry.id is not None for entry in contents.entries)
    return f"{prompts} {'prompt' if prompts == 1 else 'prompts'}, {_count_replies(replies)}"


def _by_conversation(entries: list[CassetteEntry]) -> Iterator[CassetteEntry]:
    """Order the entries by conversation, since threads interleave their lines."""
    waiting: dict[str, list[CassetteEntry]] = {}  # by id, those that nothing follows yet
    chains: dict[CassetteEntry, list[CassetteEntry]] = {}
    ordered: list[list[CassetteEntry]] = []
    for entry in entries:
        open_ends = waiting.get(entry.after) if entry.after else None
        if open_ends:
            chain = chains[open_ends.pop(0) if entry.id else open_ends[0]]
        else:
            chain = []
            ordered.append(chain)
        chain.append(entry)
        chains[entry] = chain
        if entry.id:
            waiting.setdefault(entry.id, []).append(entry)
    return (entry for chain in ordered for entry in chain)


def _entry_lines(entry: CassetteEntry) -> Iterator[str]:
    fields = entry.fields
    if "kind" in fields:
        note = fields["note"]
        verdict = {True: "approved", False: "refused"}.get(note.get("approved"), "recorded result")
        yield _labelled(verdict, note.get("text", ""))
        return
    if entry.ask:
        yield f"\nline {entry.line}, recorded {fields.get('recorded')} from {entry.model}"
        for name, value in entry.ask.items():
            yield _labelled(name, value if isinstance(value, str) else json.dumps(value))
    for result in fields.get("results", ()):
        yield from (_labelled(name, str(text)) for name, text in result.items())
    reply = entry.reply()
    if reply.text:
        yield _labelled("model", reply.text)
    for call in reply.tool_calls:
        code = call.arguments.get("code")
        yield _labelled(call.name, code if isinstance(code, str) else json.dumps(call.arguments))


def _labelled(label: str, text: str) -> str:
    """Return the text after its label, with its later lines indented to match."""
    margin = " " * 11
    indented = textwrap.indent(text.rstrip(), margin, lambda line: True)
    return f"  {label:<8} {indented.removeprefix(margin)}"
