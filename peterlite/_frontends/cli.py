"""`python -m peterlite`: read the arguments, run a command, and turn errors into exit codes."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from .. import __version__
from .._core.errors import PeterError, PeterWarning, UsageError, unknown
from .._core.events import Event
from .._permissions.modes import MODES
from .._replay.active import MODES as REPLAY_MODES
from . import cassettes, script
from .terminal import say, show

_COMMANDS = ("run", "ask", "cassette")


def main(argv: Sequence[str] | None = None) -> int:
    """0 for success, 1 if the run failed, 2 for wrong usage."""
    words = list(sys.argv[1:] if argv is None else argv)
    parser = _parser()
    if not words:
        parser.print_help(sys.stderr)
        return 2
    if words[0] not in (*_COMMANDS, "-h", "--help", "--version"):
        if words[0].isalpha() and not os.path.exists(words[0]):
            parser.error(unknown("command", words[0], _COMMANDS))
        words.insert(0, "run")
    arguments = parser.parse_args(words)
    try:
        with _plain_warnings():
            return int(arguments.handler(arguments))
    except PeterError as error:
        say(str(error))
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        say("interrupted")
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="peterlite",
        description="A language-model agent inside your Python process. "
        "`peterlite SCRIPT [ARGS]` is short for `peterlite run SCRIPT [ARGS]`.",
    )
    parser.add_argument("--version", action="version", version=f"peterlite {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    run = commands.add_parser("run", help="run a script as __main__, under its cassette")
    _add_run_options(run)
    _add_script(run, "script", "its cassette is cassettes/<stem>.jsonl beside it")
    run.set_defaults(handler=_run)

    ask = commands.add_parser("ask", help="send one prompt and print the answer")
    _add_run_options(ask)
    ask.add_argument("--json", action="store_true", help="print the whole result as JSON")
    ask.add_argument("prompt", help="the prompt, or - to read it from standard input")
    ask.set_defaults(handler=_ask)

    cassette = commands.add_parser("cassette", help="show, check or prune cassettes")
    actions = cassette.add_subparsers(required=True, metavar="ACTION")
    for name, handler, purpose in (
        ("show", cassettes.show_files, "print the recorded conversations"),
        ("check", cassettes.check_files, "look for damage and leaked keys"),
    ):
        action = actions.add_parser(name, help=purpose)
        action.add_argument("--json", action="store_true", help="print JSON")
        action.add_argument("paths", nargs="+", type=Path, help="cassettes, folders or scripts")
        action.set_defaults(handler=handler)
    prune = actions.add_parser("prune", help="remove entries that are no longer used")
    prune.add_argument("--dry-run", action="store_true", help="say what would go, and keep it")
    prune.add_argument("--cassette", type=Path, metavar="FILE", help="the script's cassette")
    prune.add_argument("--mode", choices=MODES, help="the default permission mode")
    _add_script(prune, "path", "a script, replayed to see what it uses; or a cassette")
    prune.set_defaults(handler=cassettes.prune)
    return parser


def _add_run_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--replay", choices=REPLAY_MODES, help="how the cassette is used")
    parser.add_argument("--cassette", type=Path, metavar="FILE", help="the cassette to use")
    parser.add_argument("--model", metavar="PROVIDER/ID", help="the default model")
    parser.add_argument("--mode", choices=MODES, help="the default permission mode")


def _add_script(parser: argparse.ArgumentParser, name: str, purpose: str) -> None:
    # One positional for both, or argparse would swallow a `--` meant for the script.
    parser.add_argument("words", nargs=argparse.PARSER, metavar=name.upper(), help=purpose)


def _run(arguments: argparse.Namespace) -> int:
    path = script.find(arguments.words[0])
    cassette_path = script.cassette_for(path, arguments.cassette, wanted=bool(arguments.replay))
    script.set_defaults(
        model=arguments.model, mode=arguments.mode, replay=arguments.replay, cassette=cassette_path
    )
    with script.recording(cassette_path, arguments.replay):
        script.run(arguments.words)
    return 0


def _ask(arguments: argparse.Namespace) -> int:
    from .._agent.harness import peter

    if arguments.replay and not (arguments.cassette or os.environ.get("PETERLITE_CASSETTE")):
        raise UsageError("--replay needs a cassette: add --cassette FILE.")
    prompt = sys.stdin.read() if arguments.prompt == "-" else arguments.prompt
    with script.recording(script.cassette_for(None, arguments.cassette), arguments.replay):
        session = peter(prompt, model=arguments.model, mode=arguments.mode, on_event=_progress)
    if arguments.json:
        names = ("text", "value", "status", "reason", "model", "replayed", "code")
        result = {name: getattr(session, name) for name in names}
        print(json.dumps({**result, "usage": asdict(session.usage)}, default=repr, skipkeys=True))
    else:
        show(session.text)
    return 0


def _progress(event: Event) -> None:
    if event.type == "tool_start" and event.call:
        first = str(next(iter(event.call.arguments.values()), "")).strip().partition("\n")[0]
        say(f"{event.call.name}: {first[:100]}")
    elif event.type == "retry" or (event.type == "notice" and not event.is_error):
        say(event.text)


@contextlib.contextmanager
def _plain_warnings() -> Iterator[None]:
    original = warnings.formatwarning

    def plainly(message: Any, category: type[Warning], *rest: Any, **named: Any) -> str:
        if issubclass(category, PeterWarning):
            return f"peterlite: {message}\n"
        return original(message, category, *rest, **named)

    warnings.formatwarning = plainly
    try:
        yield
    finally:
        warnings.formatwarning = original
