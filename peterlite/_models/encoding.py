"""What the codecs share in writing a request: messages, thinking levels, images and schemas."""

from __future__ import annotations

import json
import re
import struct
from binascii import b2a_base64
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from operator import itemgetter
from typing import Any

from .._core.messages import Image, Message, ToolCall, carried, carry
from .._core.model import THINKING_LEVELS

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


class MessageContext:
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
    messages: Sequence[Message], target: Target, encode: Callable[[Message, MessageContext], bytes]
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
        encoded.append(encode(message, MessageContext(target, asked or message, suffix)))
    carry(messages, key, (encoded, seen, suffix, asked))
    return encoded.copy()


def _well_formed(message: Message) -> Message:
    """Correct what every strict API refuses: illegal names of tools, and mislabelled images."""
    calls = tuple(map(_legally_named, message.tool_calls))
    pictures = tuple(map(labelled_image, message.images))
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


_BUDGETS = dict(zip(THINKING_LEVELS, (0, 1024, 2048, 8192, 16384, 24576, 32768), strict=True))


def thinking_levels(facts: Mapping[str, Any]) -> tuple[str, ...] | None:
    """Return a model's thinking levels, lowest first, or None if they are not known."""
    if "reasons" not in facts:
        return None
    known = set(facts.get("efforts") or ())
    if not known and "budget" in facts:
        known.update(THINKING_LEVELS[1:])
    if "toggle" in facts:
        known = (known or {"high"}) | {"off"}
    return tuple(level for level in THINKING_LEVELS if level in known)


def clamp_thinking(level: str | None, known: tuple[str, ...] | None) -> str | None:
    """Return the nearest known level. Asking for a little thinking never switches it off."""
    if level is None or known is None:
        return level
    rank = THINKING_LEVELS.index
    allowed = [other for other in known if other != "off" or level == "off"]
    return min(allowed, key=lambda other: abs(rank(other) - rank(level)), default=None)


def thinking_effort(level: str | None, facts: Mapping[str, Any]) -> str | None:
    """Return the thinking level as OpenAI's APIs spell it."""
    level = clamp_thinking(level, thinking_levels(facts))
    return "none" if level == "off" else level


def thinking_budget(level: str, facts: Mapping[str, Any]) -> int:
    """Return the thinking level in tokens, for a model that takes a budget."""
    least, most = facts.get("budget") or (None, None)
    return int(min(max(_BUDGETS[level], least or 0), most or _BUDGETS["max"]))


USUAL_IMAGE_LIMIT = 8000  # pixels a side, for a provider that does not state its own
_FORMATS = rb"(?P<png>\x89PNG)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)"
_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}  # the segments that state the size


def image_format(data: bytes) -> str | None:
    """Return "png", "jpeg", "gif" or "webp", or None for anything else."""
    found = re.match(_FORMATS, data, re.DOTALL)
    return found.lastgroup if found else None


def labelled_image(image: Image) -> Image:
    """Return the image with the media type that its bytes have, whatever it was given."""
    kind = image_format(image.data)
    return replace(image, media_type=f"image/{kind}") if kind else image


def longest_side(data: bytes) -> int | None:
    """Return the width or height in pixels, whichever is more; None if the file is damaged."""
    kind = image_format(data)
    try:
        if kind == "png" and b"IEND" in data:
            return int(max(struct.unpack_from(">II", data, 16)))
        if kind == "gif" and data.endswith(b";"):
            return int(max(struct.unpack_from("<HH", data, 6)))
        if kind == "jpeg" and b"\xff\xd9" in data:
            return _jpeg_side(data)
        if kind == "webp" and len(data) >= 8 + int.from_bytes(data[4:8], "little"):
            return _webp_side(data)
    except (struct.error, IndexError):
        pass
    return None


def _jpeg_side(data: bytes) -> int:
    at = 2
    while data[at + 1] not in _JPEG_FRAMES:
        at += 2 + struct.unpack_from(">H", data, at + 2)[0]
    return int(max(struct.unpack_from(">HH", data, at + 5)))


def _webp_side(data: bytes) -> int:
    if data[12:16] == b"VP8X":  # extended: 24 bits each, less one
        return 1 + max(int.from_bytes(data[at : at + 3], "little") for at in (24, 27))
    if data[12:16] == b"VP8L":  # lossless: 14 bits each, less one
        bits = int.from_bytes(data[21:25], "little")
        return 1 + max(bits & 0x3FFF, bits >> 14 & 0x3FFF)
    return int(max(side & 0x3FFF for side in struct.unpack_from("<HH", data, 26)))


Schema = Mapping[str, Any]

_STRUCTURE = {
    *("type", "properties", "required", "additionalProperties", "items", "enum", "const"),
    *("anyOf", "$ref", "$defs", "title", "description"),
}
_NOTES = ("$schema", "$id", "$comment")
_COMBINATIONS = ("anyOf", "oneOf", "allOf")
_TYPES = ("string", "integer", "number", "boolean", "array", "object")
_USUAL = (
    *("title", "default", "additionalProperties", "minLength", "maxLength"),
    *("minimum", "maximum", "exclusiveMinimum"),
)


def schema_for_openai(schema: Schema) -> dict[str, Any]:
    """Return OpenAI's response format, strict unless a field is optional or an object open."""
    fits = []

    def close(node: dict[str, Any]) -> dict[str, Any]:
        node = _closed(node)
        is_object = "properties" in node or "object" in node.get("type", "")
        fits.append(bool(node.keys() & {"type", "anyOf", "$ref"}))
        if is_object:
            fits.append(node.get("additionalProperties") is False)
            fits.append(set(node.get("required", ())) == set(node.get("properties", ())))
        return node

    closed = _rewritten(schema, close)
    return {"name": "answer", "schema": closed if all(fits) else schema, "strict": all(fits)}


def schema_for_claude(schema: Schema) -> Any:
    """Return the schema with closed objects, and its limits moved to descriptions."""
    return _rewritten(schema, _closed)


def schema_without_notes(schema: Schema) -> Any:
    """Return the schema without `$schema`, `$id` and `$comment`."""
    return _rewritten(schema, lambda node: node)


def schema_as_instruction(schema: Schema) -> str:
    """Ask for the schema in words, for a model without structured output."""
    return f"Answer with JSON that satisfies this schema, and nothing else: {json.dumps(schema)}"


def has_odd_root(schema: Schema) -> bool:
    """Tell whether a tool's schema is more than an object at its top level."""
    return schema.get("type") != "object" or bool(schema.keys() & {*_COMBINATIONS, "not", "$ref"})


def is_plain_schema(schema: Schema) -> bool:
    """Tell whether a tool's schema holds only what APIs usually take."""
    return bool(_simplified(schema, keep=_USUAL) == schema)


def plain_schema(schema: Schema) -> dict[str, Any]:
    """Reduce a tool's schema to names and types. The whole of it goes into the description."""
    properties: dict[str, Any] = {}
    alternatives = [one for name in _COMBINATIONS for one in schema.get(name) or ()]
    for one in (*alternatives, schema):
        if isinstance(one, Mapping) and isinstance(one.get("properties"), Mapping):
            properties.update(one["properties"])
    simple = _simplified({**schema, "type": "object", "properties": properties})
    simple.pop("enum", None)
    return {**simple, "description": f"The arguments must satisfy: {json.dumps(schema)}"}


def _simplified(schema: Any, keep: tuple[str, ...] = ()) -> dict[str, Any]:
    if not isinstance(schema, Mapping):
        return {}
    simple = {name: schema[name] for name in ("description", "enum", *keep) if name in schema}
    if isinstance(simple.get("exclusiveMinimum"), bool):  # draft 4
        del simple["exclusiveMinimum"]
    if schema.get("type") in _TYPES:
        simple["type"] = schema["type"]
    if schema.get("type") == "array":
        simple["items"] = _simplified(schema.get("items"), keep)
    if isinstance(schema.get("properties"), Mapping):
        simple["properties"] = {
            name: _simplified(inner, keep)
            for name, inner in schema["properties"].items()
            if re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", name)
        }
        if isinstance(schema.get("required"), list):
            simple["required"] = [n for n in schema["required"] if n in simple["properties"]]
    return simple


def _closed(node: dict[str, Any]) -> dict[str, Any]:
    """Forbid further fields in an object, and move unenforceable limits to its description."""
    kept = {name: value for name, value in node.items() if name in _STRUCTURE}
    if "properties" in kept:
        kept.setdefault("additionalProperties", False)
    if rest := {name: value for name, value in node.items() if name not in _STRUCTURE}:
        kept["description"] = f"{kept.get('description', '')} {json.dumps(rest)}".strip()
    return kept


def _rewritten(schema: Any, change: Callable[[dict[str, Any]], dict[str, Any]]) -> Any:
    if isinstance(schema, list):
        return [_rewritten(item, change) for item in schema]
    if not isinstance(schema, Mapping):
        return schema
    node = {name: value for name, value in schema.items() if name not in _NOTES}
    for name in node.keys() & {"properties", "$defs"}:
        node[name] = {key: _rewritten(value, change) for key, value in node[name].items()}
    for name in node.keys() & {"items", "additionalProperties", "anyOf"}:
        node[name] = _rewritten(node[name], change)
    return change(node)
