"""Keep a cassette replayable when secrets are taken out of it: its digests covered them too."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from .._core.errors import ReplayError, warn
from .._system.secrets import redact, redact_json
from .format import digest, read


def relink(path: Path, before: list[Any], after: list[Any]) -> None:
    """`after` is the lines of `before`, redacted. Its digests are renewed in place."""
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
