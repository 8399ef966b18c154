"""One call of a server's tool: how it is listed, what it risks, its arguments and its result."""

from __future__ import annotations

import base64
import contextlib
import json
import re
import time
from collections.abc import Callable, Iterator
from typing import Any

from ..._core.cancel import Cancel
from ..._core.errors import RefusedError, UsageError
from ..._core.messages import Image
from ..._core.risk import Effect, Risk, summed
from ..._core.schema import Mismatch, require_checkable
from ..._core.tools import Tool, checked_arguments
from ..._system.secrets import names_in
from ..._tools import gated
from . import caller_cancel, names
from .protocol import part

Json = dict[str, Any]
_PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")  # what models accept


class RemoteTool(Tool):
    """A server's tool. Its function checks the arguments, since the gate may not know how."""

    _checks_itself = True


def current_cancel() -> Cancel:
    """Return the Cancel that ends a wait for a server."""
    if cancel := caller_cancel():
        return cancel
    site = gated.current()
    return site.meter.cancel if site else Cancel()


def within_budget(seconds: float) -> float:
    """Shorten a timeout to what is left of the run's time."""
    site = gated.current()
    if site is None or site.meter.deadline is None:
        return seconds
    return min(seconds, max(site.meter.deadline - time.monotonic(), 0.001))


def risk_of(server: str, tool: str) -> Callable[[Json], Risk]:
    """Return the function that rates a call of a server's tool."""

    def assess(arguments: Json) -> Risk:
        effects = [Effect(3, "network", f"calls {tool} on the MCP server {server}")]
        for name in names_in(json.dumps(arguments)):
            effects.append(Effect(4, "secret", f"sends {name}", secret=name, alarm="send_secret"))
        return summed(effects)

    return assess


def as_json(tool: str, arguments: Json) -> Json:
    """Convert arguments to plain JSON values, or raise UsageError."""
    try:
        plain: Json = json.loads(json.dumps(arguments, allow_nan=False, default=_plain))
    except (TypeError, ValueError) as error:
        raise UsageError(f"The arguments of {tool} must be JSON values: {error}.") from None
    return plain


def _plain(value: Any) -> Any:
    """Convert a NumPy value, a date or a path to JSON."""
    for method in ("tolist", "isoformat", "__fspath__"):
        if hasattr(type(value), method):
            return getattr(value, method)()
    raise TypeError(f"a {type(value).__name__} is not one")


def prepared(entry: Json, arguments: Json) -> Json:
    """Check and convert a call's arguments. Servers tend to ignore a misspelt name silently."""
    schema, name = entry["inputSchema"], names.identifier(entry["name"])
    spelled = names.keywords(schema)
    arguments = as_json(name, {spelled.get(key, key): item for key, item in arguments.items()})
    if schema.get("properties") and not schema.keys() & {"$ref", "allOf", "anyOf", "oneOf"}:
        schema = {"additionalProperties": False, **schema}
    try:
        require_checkable(schema)
        return checked_arguments(Tool(name, "", schema, print), arguments)
    except Mismatch as problem:
        raise UsageError(f"Nothing was sent. {problem}.") from None
    except (UsageError, re.error, TypeError, AttributeError, RecursionError):
        return arguments  # a schema beyond our checker is the server's to apply


def value(result: Json) -> Any:
    """Return a result's structured content, or else its text. Raise if it reports an error."""
    content, structured = result.get("content"), result.get("structuredContent")
    blocks = [part(block) for block in content] if isinstance(content, list) else []
    text = "\n".join(map(_text, blocks))
    if (site := gated.current()) and site.takes_images:
        site.images += _images(blocks)
    if result.get("isError"):
        if not text and structured is not None:
            text = json.dumps(structured, ensure_ascii=False)
        raise RefusedError(text or "The tool failed, and did not say why.", "failed")
    if structured is None:
        return text
    for said in map(_text, blocks):
        if site and said not in site.remarks and not _repeats(said, structured):
            site.remarks.append(said)
    return structured


def _repeats(text: str, structured: Any) -> bool:
    """Tell whether a block of text only spells out the structured result, or a part of it."""
    spellings = [json.dumps(text)]
    with contextlib.suppress(ValueError, RecursionError):
        spellings.append(json.dumps(json.loads(text), sort_keys=True))
    whole = json.dumps(structured, sort_keys=True)
    return any(spelling in whole for spelling in spellings)


def _images(blocks: list[Json]) -> Iterator[Image]:
    for block in blocks:
        if block.get("type") == "image" and block.get("mimeType") in _PICTURES:
            with contextlib.suppress(ValueError):
                yield Image(base64.b64decode(str(block.get("data", ""))), block["mimeType"])


def _text(block: Json) -> str:
    inner = part(block, "resource") or block
    if isinstance(inner.get("text"), str):
        return str(inner["text"])
    facts = (block.get("type"), inner.get("mimeType"), inner.get("uri"))
    return f"[{' '.join(str(fact) for fact in facts if fact)}]"
