"""Read and store credentials, in the private file that `login` writes.

The file is `~/.local/share/peterlite/auth/credentials.json`, with mode 0600 and no encryption. Its
format is `peterlite-credentials`, version 1. `entries.NAME` holds an `api_key`, or an OAuth
`client` and its `tokens`.
"""

from __future__ import annotations

import contextlib
import copy
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._core.errors import ConfigError
from .._core.schema import read_json
from . import files, places, secrets

FORMAT, VERSION = "peterlite-credentials", 1
_SECRET_FIELDS = ("api_key", "access_token", "refresh_token", "id_token", "client_secret")

Entry = dict[str, Any]


def path() -> Path:
    """Return the path of the credentials file."""
    # A folder of its own: it is the folder that gets locked, and that keeps others out.
    return places.user_folder("data") / "auth" / "credentials.json"


def load() -> dict[str, Entry]:
    """Return every entry by name, and register their secrets for redaction."""
    file = path()
    try:
        stored = read_json(file.read_bytes() or "null")
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise ConfigError(f"Cannot read {file}: {error.strerror}.") from None
    except (ValueError, RecursionError):
        stored = {}
    if stored is None:  # made, and not yet written
        return {}
    ours = isinstance(stored, dict) and stored.get("format") == FORMAT
    if ours:
        files.require_version(file, stored, VERSION)
    entries = stored.get("entries") if ours else None
    if not (isinstance(entries, dict) and all(isinstance(e, dict) for e in entries.values())):
        raise ConfigError(f"{file} is damaged. Mend or delete it, then sign in again.")
    for name, entry in entries.items():
        remember(name, entry)
    return entries


def remember_stored() -> None:
    """Register the stored secrets before a run, whose code may read the file. Ignore errors."""
    with contextlib.suppress(ConfigError):
        load()


def read(name: str) -> Entry:
    """Return the entry stored under `name`, or an empty one."""
    return load().get(name, {})


def stored_key(provider: str) -> str | None:
    """Return the API key stored for a provider, if any."""
    key = read(provider).get("api_key")
    return key if isinstance(key, str) and key else None


@contextlib.contextmanager
def editing(name: str) -> Iterator[Entry]:
    """Yield an entry to change in place, locked against threads and processes. Do not nest it.

    It is saved when the block ends, unless that raises. An emptied entry is removed.
    """
    file = path()
    with contextlib.ExitStack() as held:
        with _writing(file):
            file.parent.mkdir(0o700, parents=True, exist_ok=True)
            file.parent.chmod(0o700)
            held.enter_context(files.locked(file))
            # Fail now if it cannot be written: a rotated token cannot be asked for again.
            os.close(os.open(file, os.O_WRONLY | os.O_CREAT, 0o600))
            file.chmod(0o600)
        entries = load()
        entry = copy.deepcopy(entries.get(name, {}))
        yield entry
        if entry != entries.get(name, {}):
            remember(name, entry)
            kept = {key: value for key, value in {**entries, name: entry}.items() if value}
            text = json.dumps({"format": FORMAT, "version": VERSION, "entries": kept}, indent=2)
            with _writing(file):
                files.write_atomically(file, f"{text}\n".encode())


def remember(name: str, entry: Entry) -> None:
    """Register the secret fields of an entry for redaction."""
    for field, value in entry.items():
        if isinstance(value, dict) and value.keys() == {"api_key"}:
            secrets.remember(field, str(value["api_key"]))  # an MCP secret, under its own name
        elif isinstance(value, dict):
            remember(name, value)
        elif field in _SECRET_FIELDS and isinstance(value, str):
            secrets.remember(f"{name} {field}", value)


@contextlib.contextmanager
def _writing(file: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(
            f"Cannot write {file}: {error.strerror}. Set XDG_DATA_HOME to a folder you can write."
        ) from None
