"""`cassette show`, `check` and `prune`."""

from __future__ import annotations

import argparse
import json
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._core.errors import ReplayError, UsageError
from .._permissions.modes import MODES
from .._replay import active, format
from .._replay.format import Contents, Entry
from .._replay.index import Index
from .._system import secrets
from . import script
from .terminal import show

_STARTS = ("subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn")
_PYTHON = re.compile(r"python|peterlite|\.py\b")


def add_cassette(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `peterlite cassette`."""
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    for name, handler, purpose in (
        ("show", show_files, "print the recorded conversations"),
        ("check", check_files, "look for damage and leaked keys"),
    ):
        action = actions.add_parser(name, help=purpose)
        action.add_argument("--json", action="store_true", help="print JSON")
        action.add_argument("paths", nargs="+", type=Path, help="cassettes, folders or scripts")
        action.set_defaults(handler=handler)
    pruning = actions.add_parser("prune", help="remove entries that are no longer used")
    pruning.add_argument("--dry-run", action="store_true", help="say what would go, and keep it")
    pruning.add_argument("--cassette", type=Path, metavar="FILE", help="the script's cassette")
    pruning.add_argument("--mode", choices=MODES, help="the default permission mode")
    script.add_argument(pruning, "path", "a script, replayed to see what it uses; or a cassette")
    pruning.set_defaults(handler=prune)


def show_files(arguments: argparse.Namespace) -> int:
    """Print the conversations in the given cassettes."""
    files = {path: _read(path) for path in _files(arguments.paths)}
    if arguments.json:
        print(json.dumps([entry.fields for held in files.values() for entry in held.entries]))
        return 0
    for path, contents in files.items():
        show(f"{path}: {_summary(contents)}")
        for entry in _by_conversation(contents.entries):
            show("\n".join(_lines(entry)))
    return 0


def check_files(arguments: argparse.Namespace) -> int:
    """Report damage and secrets in the given cassettes. Return 1 if there are any."""
    secrets.remember_environment()
    reports = [_check(path) for path in _files(arguments.paths)]
    if arguments.json:
        print(json.dumps(reports))
    else:
        for report in reports:
            show("\n".join(report["problems"]) or f"{report['path']}: sound, {report['summary']}")
    return int(any(report["problems"] for report in reports))


def prune(arguments: argparse.Namespace) -> int:
    """Remove the entries of a cassette that are no longer used."""
    given = Path(arguments.words[0])
    if given.suffix == ".jsonl":
        if arguments.words[1:]:
            raise UsageError("prune takes one cassette, with any options before it.")
        path = given
        contents = _read(given)
        unused = list(Index(contents.entries).orphans())
    else:
        found = script.cassette_for(script.find(str(given)), arguments.cassette, wanted=True)
        assert found
        path = found.absolute()
        contents = _read(found)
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


def _unused_by(argv: list[str], path: Path, held: list[Entry], mode: str | None) -> list[Entry]:
    """Replay a script and return the entries it left unused. Raise if that is uncertain."""
    script.set_defaults(mode=mode, replay="replay")
    children: list[str] = []

    def watch(event: str, details: tuple[Any, ...]) -> None:
        if event == "os.fork" or (event in _STARTS and _PYTHON.search(str(details[:2]))):
            children.append(event)

    sys.addaudithook(watch)
    problem = None
    with active.watching() as opened, script.recording(path, "replay"):
        try:
            script.run(argv)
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


def _files(paths: list[Path]) -> Iterator[Path]:
    for path in paths:
        if not path.is_dir():
            yield script.beside(path) if path.suffix.lower() in (".py", *script.DOCUMENTS) else path
        elif found := sorted(path.rglob("*.jsonl")):
            yield from found
        else:
            raise ReplayError(f"There is no cassette (*.jsonl) in {path}.")


def _read(path: Path) -> Contents:
    contents = format.read(path)
    if not contents.exists:
        raise ReplayError(f"The cassette {path} does not exist. Check the path.")
    return contents


def _check(path: Path) -> dict[str, Any]:
    try:
        contents = _read(path)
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
    return f"{prompts} {'prompt' if prompts == 1 else 'prompts'}, {script.replies(replies)}"


def _by_conversation(entries: list[Entry]) -> Iterator[Entry]:
    """Order the entries by conversation, since threads interleave their lines."""
    waiting: dict[str | None, list[Entry]] = {}  # by id, the entries that nothing follows yet
    chains: dict[Entry, list[Entry]] = {}
    ordered: list[list[Entry]] = []
    for entry in entries:
        open_ends = waiting.get(entry.after) if entry.after else None
        if open_ends:
            chain = chains[open_ends.pop(0) if entry.id else open_ends[0]]
        else:
            ordered.append(chain := [])
        chain.append(entry)
        chains[entry] = chain
        if entry.id:
            waiting.setdefault(entry.id, []).append(entry)
    return (entry for chain in ordered for entry in chain)


def _lines(entry: Entry) -> Iterator[str]:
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
    return f"  {label:<8} " + textwrap.indent(text.rstrip(), " " * 11, lambda line: True)[11:]
