"""What the codecs share in writing a request."""

from __future__ import annotations

import json
import re
from binascii import b2a_base64
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from operator import itemgetter
from typing import Any

from .._core.messages import Image, Message, ToolCall, carried, carry
from . import images

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_PLAIN_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")  # what every API but Mistral's takes
_MOVED = "Images from the tool's result:"
_last_tools: tuple[Any, bytes] = (None, b"")


class Target:
    """The model that a request is written for.

    `facts` is its row of the catalog, and `quirks` its provider's row of `PROVIDERS`.
    """

    def __init__(
        self,
        name: str,
        *,
        facts: Mapping[str, Any] | None = None,
        quirks: Mapping[str, Any] | None = None,
        temperature: float | None = None,
        extra_body: Mapping[str, Any] | None = None,
    ) -> None:
        self.name, self.id = name, name.partition("/")[2]
        self.facts, self.quirks = facts or {}, quirks or {}
        self.temperature, self.extra_body = temperature, extra_body or {}

    def body(self, fields: Mapping[str, Any], key: str, messages: Sequence[bytes]) -> bytes:
        """Return a JSON body of `fields`, the user's `extra_body`, and the messages under `key`."""
        merged = _merged(fields, self.extra_body)
        tools = merged.pop("tools", None)
        members = [dumps(merged)[1:-1]] if merged else []
        if tools is not None:
            members.append(b'"tools":' + _tools(tools))
        members.append(b'"%s":[' % key.encode())
        return b"".join((b"{", b",".join(members), b",".join(messages), b"]}"))

    def opaque(self, message: Message, api: str) -> Any:
        """Return a message's signed reasoning, but only if this model wrote it."""
        if message.opaque and message.opaque.get("model") == self.name:
            return message.opaque.get(api)
        return None


class Step:
    """What encoding a message needs: the model, and the reply `asked` that its results answer."""

    def __init__(self, target: Target, asked: Message, suffix: str) -> None:
        self.target, self.asked, self._suffix = target, asked, suffix

    def call_id(self, call_id: str | None) -> str:
        """Return an id that is short, legal and unique, which another provider's may not be."""
        unique = f"{call_id}{self._suffix}"
        return unique if _PLAIN_ID.fullmatch(unique) else f"call_{digest(unique)}"

    def call_name(self, call_id: str | None) -> str:
        """Return the name of the tool that a result answers."""
        return next((call.name for call in self.asked.tool_calls if call.id == call_id), "tool")

    def parts(self, message: Message, api: str) -> Iterator[tuple[str | ToolCall | None, Any]]:
        """Yield each text or call of a reply in order, with what the API attached to it.

        None stands for a block that only the API reads. `decoding.Parts` records the order.
        """
        text, calls = message.text, list(message.tool_calls)
        layout = self.target.opaque(message, api) or [["text", 0, {}]]
        texts_left = sum(kind == "text" for kind, _, _ in layout)
        for kind, length, attached in layout:
            if kind == "text":
                texts_left -= 1
                end = length if texts_left else len(text)  # redaction may have changed its length
                yield text[:end], attached
                text = text[end:]
            elif kind != "call":
                yield None, attached
            elif calls:
                yield calls.pop(0), attached
        if text:
            yield text, {}
        yield from ((call, {}) for call in calls)


def encode_each(
    messages: Sequence[Message], target: Target, encode: Callable[[Message, Step], bytes]
) -> list[bytes]:
    """Encode each message, reusing what earlier requests encoded of the same history."""
    if not messages:
        return []
    key = (encode, target.name)
    done, (encoded, seen, suffix, asked) = carried(messages, key, _nothing_encoded)
    for message in map(_well_formed, messages[done:]):
        if message.tool_calls:
            asked, suffix = message, ""
            for call in message.tool_calls:
                if call.id in seen:
                    suffix = f"_{len(encoded)}"
                seen.add(call.id)
        encoded.append(encode(message, Step(target, asked or message, suffix)))
    carry(messages, key, (encoded, seen, suffix, asked))
    return encoded.copy()


def _well_formed(message: Message) -> Message:
    """Correct what every strict API refuses: illegal names of tools, and mislabelled images."""
    calls = tuple(map(_legally_named, message.tool_calls))
    pictures = tuple(map(images.labelled, message.images))
    if calls == message.tool_calls and pictures == message.images:
        return message
    return replace(message, tool_calls=calls, images=pictures)


def _legally_named(call: ToolCall) -> ToolCall:
    name = re.sub(r"[^A-Za-z0-9_-]", "_", call.name)[:64] or "unnamed"
    return call if name == call.name else replace(call, name=name)


def _tools(tools: Any) -> bytes:
    """Encode the tools, reusing the last result: comparing costs far less than encoding."""
    global _last_tools
    last, encoded = _last_tools
    if last != tools:
        encoded = dumps(tools)
        _last_tools = json.loads(encoded), encoded
    return encoded


def _nothing_encoded() -> tuple[list[bytes], set[str], str, Message | None]:
    return [], set(), "", None


def turns(
    messages: Sequence[Message], blocks: Sequence[bytes], openings: Mapping[str, bytes]
) -> list[bytes]:
    """Join the blocks of neighbouring messages whose roles have the same opening."""
    pairs = zip([openings[message.role] for message in messages], blocks, strict=True)
    return [
        b"%s%s]}" % (opening, b",".join([pair[1] for pair in run]))
        for opening, run in groupby(pairs, itemgetter(0))
    ]


def pictures_apart(messages: Sequence[Message], *, only_failed: bool = False) -> Sequence[Message]:
    """Move the images of tool results, or of failed ones only, to a user's message after them."""
    if not messages:
        return messages
    done, found = carried(messages, "pictures", bool)
    found = found or any(message.images for message in messages[done:])
    carry(messages, "pictures", found)
    if not found:
        return messages
    arranged: list[Message] = []
    for role, run in groupby(messages, lambda message: message.role):
        moved = []
        for message in run:
            if role == "tool" and message.images and (message.is_error or not only_failed):
                moved.append(Message("user", _MOVED, images=message.images))
                arranged.append(replace(message, images=()))
            else:
                arranged.append(message)
        arranged += moved
    return arranged


def dumps(value: Any) -> bytes:
    """Encode a value as compact JSON in UTF-8."""
    return _encode(value).encode("utf-8", "replace")  # servers refuse lone surrogates


def base64(image: Image) -> str:
    """Return an image's bytes in base64."""
    return b2a_base64(image.data, newline=False).decode()


def data_url(image: Image) -> str:
    """Return an image as a `data:` URL."""
    return f"data:{image.media_type};base64,{base64(image)}"


def not_blank(text: str) -> str:
    """Return the text, or a placeholder if it is blank, which APIs refuse."""
    return text if text.strip() else "(empty)"


def digest(text: str) -> str:
    """Return a short hash of a text."""
    import hashlib

    return hashlib.sha256(text.encode("utf-8", "replace")).hexdigest()[:24]


def present(**fields: Any) -> dict[str, Any] | None:
    """Return the fields that are not None, or None if there are none."""
    return {name: value for name, value in fields.items() if value is not None} or None


def _merged(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(ours)
    for name, value in theirs.items():
        mine = ours.get(name)
        nested = isinstance(value, Mapping) and isinstance(mine, dict)
        # An object of another type is another thing, such as another way of thinking.
        nested = nested and value.get("type", ours[name].get("type")) == ours[name].get("type")
        merged[name] = _merged(ours[name], value) if nested else value
    return {name: value for name, value in merged.items() if value is not None}
