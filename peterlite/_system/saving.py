"""Write changes to the user's or the project's settings file."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from .._core.errors import ConfigError
from . import files, keys, places, project
from .keys import Key


def save(scope: str, changes: Callable[[dict[Key, Any]], dict[Key, Any]]) -> None:
    """Edit a settings file under a lock. `changes` maps its values to those to set or remove."""
    from . import tomledit, tomlfile

    root = places.project_root()
    path = places.user_folder("config") / "settings.toml"
    if scope == "project":
        path = root / places.SETTINGS
        if not path.parent.is_dir():
            raise ConfigError(
                f"{root} has no {places.FOLDER}/ to keep settings in. Call peterlite.init() "
                "first, or use scope='process' or scope='user'."
            )
        if not path.resolve().is_relative_to(root):  # a link could aim this at the user's own
            raise ConfigError(f"{path} is a link that leaves the project. Edit it by hand.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with files.locked(path):
            before = tomlfile.read(path) if os.path.lexists(path) else None
            data = b"version = %d\n" % tomlfile.VERSION if before is None else before
            file = tomlfile.File(path, data, keys.SETTINGS)
            text = file.text
            for key, value in changes(file.values).items():
                text = tomledit.edit(text, key, value)
            if text != file.text:
                after = _encoded_like(data, text)
                files.write_atomically(path, after)
                if scope == "project":
                    project.carry_trust(root, before, after)
    except OSError as error:
        raise ConfigError(
            f"{path} cannot be written: {error.strerror}. It is unchanged; scope='process' "
            "needs no file."
        ) from None


def _encoded_like(original: bytes, text: str) -> bytes:
    """Encode `text` with the line ends of `original`, after the bytes that decoding skips."""
    line_end = "\r\n" if b"\r\n" in original else "\n"
    skipped = original.removesuffix(original.decode("utf-8-sig").encode())
    return skipped + text.replace("\n", line_end).encode()
