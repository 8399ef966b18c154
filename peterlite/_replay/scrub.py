"""Take secrets out of stored sessions, cassettes and other files."""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._core.errors import ReplayError, UsageError, expect, warn
from .._system import credentials, files, places, secrets, settings
from .._system.secrets import redact, redact_json
from .format import digest, read


def relink(path: Path, before: list[Any], after: list[Any]) -> None:
    """Renew in place the digests in `after`, which is the lines of `before`, redacted."""
    try:
        read(path)
    except ReplayError:  # it could not replay before either
        return
    renewed: dict[str, str] = {}
    prompts: dict[str, list[str]] = {}  # of each entry's conversation, so far
    pairs = [(old, new) for old, new in zip(before, after, strict=True) if isinstance(old, dict)]
    for old, new in pairs:
        so_far = prompts.get(old.get("after", ""), [])
        if "id" in old:
            prompts[old["id"]] = [*so_far, old["ask"]["prompt"]] if "ask" in old else so_far
        calls = [
            [call["name"], call["arguments"]] for call in old.get("reply", {}).get("calls", ())
        ]
        renewed[digest(so_far)] = digest([redact(prompt) for prompt in so_far])
        for source in calls:
            renewed[digest(source)] = digest(redact_json(source))
        results = zip(old.get("results", ()), new.get("results", ()), strict=True)
        if any("digest" in then and then != now for then, now in results):
            warn(
                f"{path} keeps only the ends of a long result that held a secret. Record it again."
            )
    for _, new in pairs:
        for holder, field in ((new.get("ask", {}), "earlier"), (new, "call")):
            if holder.get(field) in renewed:
                holder[field] = renewed[holder[field]]


# Where keys belong, and copies that must stay exact. Cleaning these would lose something.
_KEPT_FILES = re.compile(r"\.env(?:\..*|rc)?|.*\.env")
_KEPT_FOLDERS = {".git", ".hg", "node_modules", "site-packages", "__pycache__"}
_CASSETTE, _SESSION = '"peterlite-cassette"', '"peterlite-session"'


def scrub(*paths: str | os.PathLike[str], preview: bool = False) -> dict[Path, list[str]]:
    """Replace known secrets in files and folders; by default, stored sessions and cassettes.

    Returns each file that changed, or with `preview` would, and the names of its secrets.
    """
    expect("preview", preview, isinstance(preview, bool), "True or False")
    kept = {os.path.realpath(path) for path in (*settings.current().files, credentials.path())}
    credentials.load()
    secrets.remember_environment()
    given = [_checked(path, kept) for path in paths]
    targets = (file for path in given for file in _files_in(path)) if given else _stored()
    changed = {}
    for path in dict.fromkeys(targets):
        if _holds_keys(path, kept):
            continue
        try:
            with files.locked(path):
                names = _clean(path, preview)
        except OSError as error:
            warn(f"{path} was not cleaned, and may hold a secret: {error.strerror}.")
        else:
            if names:
                changed[path] = names
    return changed


def _holds_keys(path: Path, kept: set[str]) -> bool:
    return str(path) in kept or bool(_KEPT_FILES.fullmatch(path.name))


def _checked(given: str | os.PathLike[str], kept: set[str]) -> Path:
    expect("Each path", given, isinstance(given, str | os.PathLike), "a file or a folder")
    path = Path(os.path.realpath(os.path.expanduser(given)))
    if not path.exists():
        raise UsageError(f"{path} does not exist, so nothing was cleaned. Check the path.")
    if path.is_file() and _holds_keys(path, kept):
        raise UsageError(
            f"{path} is where keys are kept; cleaning would lose them. Edit it by hand."
        )
    return path


def _stored() -> Iterator[Path]:
    root = places.project_root()
    for name in ("sessions", "decisions"):
        yield from _files_in(root / places.FOLDER / name)
    if named := os.environ.get("PETERLITE_CASSETTE"):
        yield from _files_in(Path(os.path.realpath(named)))
    yield from (path for path in _files_in(root) if path.suffix == ".jsonl" and _is_cassette(path))


def _files_in(top: Path) -> Iterator[Path]:
    """Yield the files under `top`. Links are not followed, since they may lead out of it."""
    if top.is_file():
        yield top
    for folder, folders, names in os.walk(top):
        skipped = _KEPT_FOLDERS | ({"undo"} if os.path.basename(folder) == places.FOLDER else set())
        folders[:] = sorted(set(folders) - skipped)
        paths = (Path(folder, name) for name in sorted(names))
        yield from (path for path in paths if os.path.isfile(path) and not path.is_symlink())


def _is_cassette(path: Path) -> bool:
    try:
        with open(path, "rb") as file:
            return _CASSETTE.encode() in file.read(400).replace(b"\0", b"")
    except OSError:
        return False


def _clean(path: Path, preview: bool) -> list[str]:
    # Bytes that are not UTF-8 are carried through, so a file in any encoding keeps them.
    text = path.read_bytes().decode("utf-8", "surrogateescape")
    is_json_lines = path.suffix == ".jsonl" or _is_cassette(path)
    cleaned, names = _clean_lines(text, path) if is_json_lines else _clean_text(text)
    if "\0" in text:  # UTF-16 has a NUL beside each character of a key
        if names := names or secrets.names_in(text.replace("\0", "")):
            warn(
                f"{path} holds {', '.join(names)} but is not UTF-8 text, so it was not cleaned. "
                "Delete it, or save it as UTF-8."
            )
        return []
    if names and not preview:
        files.write_atomically(path, cleaned.encode("utf-8", "surrogateescape"))
    return names


def _clean_text(text: str) -> tuple[str, list[str]]:
    return secrets.redact_known(text), secrets.names_in(text)


def _clean_lines(text: str, path: Path) -> tuple[str, list[str]]:
    """Clean the strings inside each record, so that it stays JSON."""
    lines, names = text.split("\n"), []
    old: dict[int, Any] = {}
    for number, line in enumerate(lines):
        try:
            old[number] = json.loads(line)
        except (ValueError, RecursionError):
            lines[number], found = _clean_text(line)
            names += found
    # Only our own records lose what merely looks like a secret: a user's file may need it.
    is_ours = _is_cassette(path) or _SESSION in lines[0]
    new = [
        secrets.redact_record(one)
        if is_ours and isinstance(one, dict)
        else secrets.redact_json(one)
        for one in old.values()
    ]
    names = [*(_marked(new) - _marked(list(old.values()))), *names]
    if names and _is_cassette(path):
        relink(path, list(old.values()), new)
    for (number, before), after in zip(old.items(), new, strict=True):
        if after != before:
            line = json.dumps(after, ensure_ascii=False)
            line = re.sub("[\x85\u2028\u2029\ud800-\udfff]", lambda c: json.dumps(c[0])[1:-1], line)
            lines[number] = f"{line}\r" if lines[number].endswith("\r") else line
    return "\n".join(lines), list(dict.fromkeys(names))


def _marked(value: Any) -> Counter[str]:
    """Count how often each secret's name stands in a mark."""
    marks = (mark for text in _strings(value) for mark in secrets.MARK.findall(text))
    return Counter(map(secrets.name_of_mark, marks))


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _strings(item)
