"""`@name` and `@file` in a prompt."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any

from .._agent.options import Options
from .._agent.tool_runner import ToolRunner
from .._core.errors import UsageError
from .._core.messages import Image, ToolCall

_MENTION = re.compile(r"""(?<![^\s(\[{,;"'`])@(?:"([^"\n]+)"|((?:[^\s"@]|(?<=\w)@)+))""")
_DECORATOR = re.compile(r"^[ \t]*@[\w.]+(\(.*)?\n", re.M)
_IMAGES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".gif": "gif", ".webp": "webp"}
_AFTER = ".,;:!?)]'`"  # what belongs to the sentence
_FILE_LINES = 40


def found(text: str, workspace: Mapping[str, Any]) -> dict[str, bool]:
    """Map each variable or file that the text mentions to whether it is a file."""
    words = {}
    for quoted, bare in _MENTION.findall(text):
        word = quoted or bare.rstrip(_AFTER)
        name = re.split(r"\W", word)[0]
        if word not in workspace and os.path.isfile(os.path.expanduser(word)):
            words[word] = True
        elif name in workspace:
            words[name] = False
    return words


def unknown(text: str, workspace: Mapping[str, Any]) -> str:
    """Return a warning about mentions that name nothing, or an empty string."""
    written = (match[0].rstrip(_AFTER) for match in _MENTION.finditer(_DECORATOR.sub("", text)))
    missing = [x for x in written if not (x == "@" or found(x, workspace) or os.path.isdir(x[1:]))]
    return f"No variable or file is named {', '.join(missing[:3])}." if missing else ""


def attached(
    text: str, workspace: Mapping[str, Any], options: Options
) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the mentioned objects by name, and the start of each file by path."""
    objects = {}
    files = {}
    for word, is_file in found(text, workspace).items():
        if not is_file:
            objects[word] = workspace[word]
            continue
        files[word] = _read(word, options)
        if kind := _IMAGES.get(os.path.splitext(word)[1].lower()):
            name = re.sub(r"^(?=\d)|\W", "_", os.path.basename(word))
            while name in objects or (name in workspace and type(workspace[name]) is not Image):
                name += "_"
            with open(os.path.expanduser(word), "rb") as file:
                objects[name] = Image(file.read(), f"image/{kind}")
            files[word] = ""  # it is attached as an object
    return objects, files


def _read(path: str, ours: Options) -> str:
    """Read the start of a file through the gate, so deny rules and context="schema" apply."""
    runner = ToolRunner(agent="The user", tools=["readonly"], mode="manual", approve=lambda _: True)
    theirs = runner.environment.options
    theirs.context, theirs.extensions = ours.context, ours.extensions
    result = runner.call(ToolCall("", "read", {"path": path, "limit": _FILE_LINES}))
    if runner.gate and runner.gate.checkpoint.denied:
        raise UsageError(f"{path} cannot be attached, so nothing was sent. {result.text}")
    return result.text.rstrip("\n")
