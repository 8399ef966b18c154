"""Run a script as Python would, under its cassette."""

from __future__ import annotations

import argparse
import builtins
import contextlib
import os
import sys
import threading
import types
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from pathlib import Path

from .._agent.background import finish_all
from .._core.errors import PeterError, UsageError, is_ours
from .._models.choose import DefaultModel, name_if_chosen, resolve_any
from .._replay.active import mode_from_environment
from .._replay.beside import cassette_beside
from .._replay.cassette import Cassette, cassette
from .terminal import say

DOCUMENTS = (".ipynb", ".md", ".qmd", ".markdown")  # these run too, through a Runner


def add_argument(parser: argparse.ArgumentParser, name: str, purpose: str) -> None:
    """Add one positional argument for a script and the script's own arguments."""
    # One positional for both, or argparse would swallow a `--` meant for the script.
    parser.add_argument("words", nargs=argparse.PARSER, metavar=name.upper(), help=purpose)


def find(name: str) -> Path:
    """Return the path of a script, or raise UsageError if there is no such file."""
    path = Path(name)
    if not path.is_file():
        raise UsageError(f"There is no script at {name}. Give the path of a script or notebook.")
    return path


def beside(script: Path) -> Path:
    """Return the path of a script's default cassette."""
    return Path(cassette_beside(str(script)))


def cassette_for(script: Path | None, given: Path | None, *, wanted: bool = False) -> Path | None:
    """Choose the cassette, if any. One is made beside a script only if the user asks."""
    if named := given or os.environ.get("PETERLITE_CASSETTE"):
        return Path(named)
    wanted = wanted or os.environ.get("PETERLITE_REPLAY") in ("replay", "record")
    return beside(script) if script and (wanted or beside(script).exists()) else None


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
            count = replies(opened.replayed)
            say(f"replayed {count} from {path}, recorded {when} ({models})")
        if opened.recorded:
            say(f"recorded {replies(opened.recorded)} in {path}")


def run(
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
        from .._features.scripts.runner import Runner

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
            runner.run(vars(main))
        else:
            exec(code, vars(main))
    except Exception as error:
        _report(error)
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


def _report(error: Exception) -> None:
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


def replies(count: int) -> str:
    """Format a number of model replies."""
    return f"{count} model {'reply' if count == 1 else 'replies'}"
