"""The `run` and `ask` commands."""

from __future__ import annotations

import argparse
import json
import os
import sys
from dataclasses import asdict
from pathlib import Path

from .._core.errors import UsageError
from .._core.events import Event
from .._permissions.modes import MODES
from .._replay.active import MODES as REPLAY_MODES
from .._replay.active import mode_from_environment
from . import script
from .terminal import say, show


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
    script.add_argument(parser, "script", "its cassette is cassettes/<stem>.jsonl beside it")
    parser.set_defaults(handler=_run)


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


def _run(arguments: argparse.Namespace) -> int:
    path = script.find(arguments.words[0])
    write = arguments.write or arguments.overwrite
    wanted = bool(write or arguments.replay or arguments.refresh)
    cassette_path = script.cassette_for(path, arguments.cassette, wanted=wanted)
    script.set_defaults(
        model=arguments.model, mode=arguments.mode, replay=arguments.replay, cassette=cassette_path
    )
    with script.recording(cassette_path, arguments.replay):
        again = mode_from_environment() == "record" and not arguments.refresh
        options = {"overwrite": arguments.overwrite, "again": again, "refresh": arguments.refresh}
        script.run(arguments.words, write=write, **options)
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
        from .rendering.text import shortened
        from .rendering.transcript import subject

        say(f"{event.call.name}: {shortened(subject(event.call), 100)}")
    elif event.type == "retry" or (event.type == "notice" and not event.is_error):
        say(event.text)
