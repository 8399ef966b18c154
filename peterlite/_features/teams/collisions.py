"""Find the work that a team loses: files that children overwrite, and changes to their copies."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from ..._tools.python import Step
from ..._workspace.fingerprint import glance
from ..._workspace.overlay import ANCESTORS
from .member import Member, is_inline, is_remote


def files_changed(turn: Member) -> list[str]:
    """List the files that a child changed, without the folders that it made."""
    project = turn.conversation.project
    changed = {project / path for path in (*turn.checkpoint.changes.files, *turn.workers_files)}
    changed -= set(map(Path, turn.checkpoint.written_databases()))  # whose engine keeps all writes
    paths = [
        (path.relative_to(project) if path.is_relative_to(project) else path).as_posix()
        for path in sorted(changed)
        if not os.path.isdir(path)
    ]
    effects = (effect for act in turn.acts for effect in act.effects)
    if not is_inline(turn.backend) and any(e.native or e.category == "process" for e in effects):
        # Its writes were found by comparing the folder, which shows those of the others too.
        calls = (call for message in turn.record.messages for call in message.tool_calls)
        said = str([call.arguments for call in calls])
        return [path for path in paths if os.path.basename(path) in said]
    return paths


def discarded(turn: Member) -> list[str]:
    """List the inputs that a child changed in place, and neither exported nor handed back."""
    if turn.export is None or not turn.overlay or turn.policy.mode == "plan":
        return []
    given = {**turn.workspace[ANCESTORS][0], **turn.inputs}
    changed: dict[str, object] = {}
    for step in turn.record.steps:
        if isinstance(step, Step):
            changed.update((n, given[n]) for n in step.changes.get("mutated", ()) if n in given)
            for name in step.changes.get("rebound", ()):
                given.pop(name, None)
    code = "\n".join(turn.record.code)
    return [
        name
        for name, original in changed.items()
        if name not in turn.export
        and not re.search(rf"\.result\(\s*{name}\s*\)", code)
        # Drawing from a generator and reading from an iterator change them, and are no work.
        and not (isinstance(original, Iterator) or (turn.streams and name in turn.streams.holders))
        and not _reached_the_parent(turn, name, original)
    ]


def _reached_the_parent(turn: Member, name: str, original: object) -> bool:
    """Tell whether the change was to something that is shared, such as a connection or a class."""
    if is_remote(turn.backend):
        return False
    copy = turn.workspace.get(name)
    content, is_sampled = glance(original)
    return copy is original or (not is_sampled and glance(copy)[0] == content)
