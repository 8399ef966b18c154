"""Amazon Bedrock: the ConverseStream API, its binary event stream, and Signature Version 4.

Credentials come only from the environment and the profile files.
"""

from __future__ import annotations

import configparser
import hashlib
import hmac
import json
import os
import posixpath
import re
import struct
import time
from binascii import crc32
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlsplit

from .._core.errors import ConfigError
from .._core.messages import Event, Message, Reply, Stop, ToolCall
from .._core.model import Request
from .._system import files, secrets
from . import encoding, faults
from .anthropic import EFFORTS, OPENINGS, STOPS, claude_options, will_go_on
from .decoding import (
    KEPT_STRAY_BYTES,
    MAX_EVENT_BYTES,
    Decoder,
    Parts,
    new_call_id,
    read_call,
    require_text,
    usage_of,
)
from .encoding import (
    MessageContext,
    Target,
    base64,
    dumps,
    encode_each,
    not_blank,
    pictures_apart,
    present,
    schema_for_claude,
    turns,
)
from .text_calls import as_text

API = "bedrock-converse"
_CACHE_POINT = {"cachePoint": {"type": "default"}}
_STOPS: dict[str, Stop] = STOPS | {"guardrail_intervened": "refusal", "content_filtered": "refusal"}


def path(target: Target) -> str:
    """Return the path of a request."""
    return f"/model/{quote(target.id, safe='')}/converse-stream"


def encode(request: Request, target: Target) -> bytes:
    """Return the JSON body of a request."""
    is_claude = "claude" in target.id
    caches = is_claude and "claude-3" not in target.id  # most others refuse a cache point
    caches = caches and target.facts.get("cache", True)
    limit, own_fields = request.max_tokens, None
    if is_claude:
        limit, reasoning, effort = claude_options(request, target, API)
        own_fields = present(thinking=reasoning, output_config=present(effort=effort))
    else:
        known = encoding.thinking_levels(target.facts)
        levels = EFFORTS if known is None else tuple(one for one in known if one in EFFORTS)
        effort = encoding.clamp_thinking(
            request.thinking, levels
        )  # Converse has no "none" or "minimal"
    specs = (
        present(name=t.name, description=t.description or None, inputSchema={"json": t.parameters})
        for t in request.tools
    )
    tools = [{"toolSpec": spec} for spec in specs]
    shape = None
    if request.schema is not None:
        schema = {"name": "answer", "schema": json.dumps(schema_for_claude(request.schema))}
        shape = {"type": "json_schema", "structure": {"jsonSchema": schema}}
    system: list[Any] = [{"text": request.system}]
    if caches:
        system.append(_CACHE_POINT)
    fields = {
        "system": system if request.system else None,
        "inferenceConfig": present(maxTokens=limit, temperature=target.temperature),
        "toolConfig": {"tools": tools} if tools else None,
        "outputConfig": present(textFormat=shape, effort=None if is_claude else effort),
        "additionalModelRequestFields": own_fields,
    }
    history = request.messages
    if not tools and any(message.tool_calls for message in history):
        history = as_text(history)  # calls are refused where no tool is declared
    takes_images_in_results = any(family in target.id for family in ("claude", "nova", "llama"))
    arranged = pictures_apart(history, only_failed=takes_images_in_results)
    blocks = encode_each(arranged, target, _blocks)
    if caches and will_go_on(request):
        blocks[-1] += b"," + dumps(_CACHE_POINT)
    return target.body(fields, "messages", turns(arranged, blocks, OPENINGS))


def _blocks(message: Message, step: MessageContext) -> bytes:
    blocks: list[Any] = [
        {"image": {"format": i.media_type.partition("/")[2], "source": {"bytes": base64(i)}}}
        for i in message.images
    ]
    said = {"text": not_blank(message.text)}
    if message.role == "tool":
        has_status = message.is_error and ("claude" in step.target.id or "nova" in step.target.id)
        result = present(
            toolUseId=step.call_id(message.call_id),
            content=[said, *blocks],
            status="error" if has_status else None,
        )
        return dumps({"toolResult": result})
    for part, own in step.parts(message, API):
        if isinstance(part, ToolCall):
            use = {"toolUseId": step.call_id(part.id), "name": part.name, "input": part.arguments}
            blocks.append({"toolUse": use})
        elif part is None or part.strip():
            blocks.append({"reasoningContent": own} if part is None else {"text": part})
    return dumps(blocks or [said])[1:-1]


def decoder(model: str) -> Decoder:
    """Return a decoder for one response."""
    return _ConverseDecoder(model)


class _ConverseDecoder(Decoder):
    """Reads a stream of the ConverseStream API."""

    def __init__(self, model: str) -> None:
        super().__init__(model, FrameParser())
        self._pieces: dict[int, dict[str, list[str]]] = {}  # block: field: its pieces
        self._uses: dict[int, dict[str, Any]] = {}
        self._usage = usage_of(0, 0)
        self._stop = ""

    def take(self, event: dict[str, Any]) -> Iterator[Event]:
        [(kind, body)] = event.items()
        if kind == "contentBlockDelta":
            pieces, delta = self._pieces.setdefault(body["contentBlockIndex"], {}), body["delta"]
            if text := delta.get("text"):
                pieces.setdefault("answer", []).append(require_text(text))
                yield Event("text", text)
            fields = delta.get("reasoningContent") or delta.get("toolUse") or {}
            for name, piece in fields.items():
                pieces.setdefault(name, []).append(require_text(piece))
                if name == "text" and piece:
                    yield Event("thinking", piece)
        elif kind == "contentBlockStart" and "toolUse" in body["start"]:
            self._uses[body["contentBlockIndex"]] = dict(body["start"]["toolUse"])
            self._pieces.setdefault(body["contentBlockIndex"], {})
        elif kind == "messageStop":
            self._stop = body["stopReason"]
            if self._stop.startswith("malformed"):
                raise faults.Fault(f"the model wrote a broken reply: {self._stop}", retry=True)
        elif kind == "metadata" and (usage := body.get("usage")):
            cached = int(usage.get("cacheReadInputTokens") or 0)
            self.cache_write_tokens = int(usage.get("cacheWriteInputTokens") or 0)
            whole = int(usage["inputTokens"]) + cached + self.cache_write_tokens
            self._usage = usage_of(whole, usage.get("outputTokens"), cached)

    def is_complete(self) -> bool:
        return bool(self._stop)

    def reply(self) -> Reply:
        parts, stop = Parts(API, self.model), _STOPS.get(self._stop, "other")
        for index, pieces in self._pieces.items():
            block = {name: "".join(some) for name, some in pieces.items()}
            use = self._uses.get(index)
            if use and use.get("type") != "server_tool_use":
                call_id, name = str(use.get("toolUseId") or new_call_id()), str(use.get("name"))
                cut_off = stop != "end" and index == max(self._pieces)
                parts.call(read_call(call_id, name, pieces.get("input", ()), cut_off=cut_off))
            elif "redactedContent" in block:
                parts.own({"redactedContent": block["redactedContent"]})
            elif "signature" in block:
                signed = {"text": block.get("text", ""), "signature": block["signature"]}
                parts.own({"reasoningText": signed})
            parts.text(block.get("answer", ""))
        return parts.reply(self._usage, stop)


_PRELUDE = struct.Struct(">III")  # the frame's length, its headers' length, and a CRC of the two
_CRC_BYTES = 4
_FIXED_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}  # by type; others give a length


class FrameParser:
    """Cuts Amazon's binary event stream into one `{"name": payload}` text for each frame."""

    def __init__(self) -> None:
        self.stray = b""
        self._held = bytearray()

    def feed(self, chunk: bytes) -> list[str]:
        held, payloads = self._held, []
        if self.stray or (not held and chunk[:1] in (b"{", b"<")):  # no frame is that long
            self.stray = (self.stray + chunk)[:KEPT_STRAY_BYTES]
            return []
        held += chunk
        while len(held) >= _PRELUDE.size:
            length, headers_length, check = _PRELUDE.unpack_from(held)
            start, end = _PRELUDE.size + headers_length, length - _CRC_BYTES
            if check != crc32(held[:8]) or not start <= end <= MAX_EVENT_BYTES:
                raise _damaged()
            if len(held) < length:
                break
            if int.from_bytes(held[end:length], "big") != crc32(held[:end]):
                raise _damaged()
            payloads.append(_event(_headers(held[_PRELUDE.size : start]), held[start:end]))
            del held[:length]
        return payloads

    def close(self) -> list[str]:
        if self._held:
            raise faults.ended_early()
        return []


def _headers(data: bytearray) -> dict[str, str]:
    headers, at = {}, 0
    try:
        while at < len(data):
            kind_at = at + 1 + data[at]
            name, size = data[at + 1 : kind_at], _FIXED_SIZES.get(data[kind_at])
            at = kind_at + 1
            if size is None:
                size, at = int.from_bytes(data[at : at + 2], "big"), at + 2
            headers[name.decode("latin-1")] = data[at : at + size].decode("utf-8", "replace")
            at += size
    except IndexError:
        raise _damaged() from None
    return headers


def _event(headers: dict[str, str], payload: bytearray) -> str:
    text = payload.decode("utf-8", "replace") or "{}"
    if headers.get(":message-type", "event") == "event":
        return f"{{{json.dumps(headers.get(':event-type', ''))}:{text}}}"
    kind = headers.get(":exception-type") or headers.get(":error-code")
    message = headers.get(":error-message") or faults.message_in(text)
    return json.dumps({"error": {"type": kind, "message": f"{kind}: {message}"}})


def _damaged() -> faults.Fault:
    return faults.Fault("a frame of the stream is damaged", retry=True)


_ALGORITHM = "AWS4-HMAC-SHA256"
_FIELDS = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
_FILES = {"AWS_CONFIG_FILE": "~/.aws/config", "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials"}


class Credentials(NamedTuple):
    """An AWS access key, with its session token if it has one."""

    key_id: str
    secret: str
    token: str = ""


def credentials(profile: str | None) -> Credentials | None:
    """Find AWS credentials. As in Amazon's tools, a named profile outranks the variables."""
    found = Credentials(*(os.environ.get(name.upper(), "").strip() for name in _FIELDS))
    if profile or not (found.key_id or found.secret):
        name, section = _profile(profile)
        found = Credentials(*(section.get(field, "") for field in _FIELDS))
        # Keys beside a role are only for assuming it: using them would act as someone else.
        if "role_arn" in section or (name != "default" and not found.key_id):
            raise ConfigError(
                f"The AWS profile {name!r} is missing or holds no keys to use directly. For SSO "
                "or a role, set the variables that `aws configure export-credentials --format env` "
                "prints."
            )
    if bool(found.key_id) != bool(found.secret):
        raise ConfigError(
            "AWS needs both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; one is missing."
        )
    for field, value in zip(_FIELDS, found, strict=True):
        secrets.remember(field.upper(), value)
    return found if found.key_id else None


def region(given: str | None, profile: str | None, url: str = "") -> str:
    """Return the region: the given one, else the address's, a variable's or the profile's."""
    in_host = re.search(r"\.([a-z]{2}(?:-[a-z]+)+-\d+)\.", urlsplit(url).hostname or "")
    if in_host and not given:
        given = in_host[1]
    found = given or os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    found = (found or _profile(profile)[1].get("region") or "us-east-1").strip()
    if not re.fullmatch("[a-z0-9-]+", found):  # it becomes part of a host's name
        raise ConfigError(f"{found!r} is not an AWS region. Set AWS_REGION to one like us-east-1.")
    return found


def _profile(name: str | None) -> tuple[str, dict[str, str]]:
    name = name or os.environ.get("AWS_PROFILE") or "default"
    found: dict[str, str] = {}
    for variable, usual in _FILES.items():
        path = Path(os.path.expanduser(os.environ.get(variable) or usual))
        parser = configparser.RawConfigParser(strict=False, inline_comment_prefixes=("#", ";"))
        try:
            parser.read_string(files.decode(path.read_bytes(), path))
        except (FileNotFoundError, NotADirectoryError):
            continue
        except (OSError, configparser.Error) as error:  # its text could quote a key
            raise ConfigError(f"{path} cannot be read ({type(error).__name__}).") from None
        for section in parser.sections():
            if section.split() in (name.split(), ["profile", *name.split()]):
                found |= {key: value.strip("\"'") for key, value in parser[section].items()}
    return name, found


def signed(
    url: str, headers: Mapping[str, str], body: bytes, who: Credentials, region: str
) -> dict[str, str]:
    """Return `headers` with the signature of a POST to Bedrock."""
    parts = urlsplit(url)
    added = {"host": parts.netloc, "x-amz-date": time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())}
    if who.token:
        added["x-amz-security-token"] = who.token
    covered = {**added, **{k: v for k, v in headers.items() if k.startswith(("x-amz", "content"))}}
    request = canonical("POST", parts.path, parts.query, covered.items(), body)
    scope = added["x-amz-date"], region, "bedrock"
    return {**headers, **added, "authorization": authorization(request, who, *scope)}


def canonical(
    method: str, path: str, query: str, headers: Iterable[tuple[str, str]], body: bytes
) -> str:
    """Return the canonical request. `path` is as sent, so its escapes are encoded again."""
    tidy = posixpath.normpath("/" + path.lstrip("/"))
    if path.endswith("/") and tidy != "/":
        tidy += "/"
    pairs = sorted(
        tuple(quote(unquote(side), safe="") for side in pair.partition("=")[::2])
        for pair in query.split("&")
        if pair
    )
    values: dict[str, list[str]] = {}
    for name, value in headers:
        values.setdefault(name.lower(), []).append(" ".join(value.split()))
    lines = [method, quote(tidy), "&".join(map("=".join, pairs))]
    lines += [f"{name}:{','.join(values[name])}" for name in sorted(values)]
    return "\n".join([*lines, "", ";".join(sorted(values)), hashlib.sha256(body).hexdigest()])


def authorization(request: str, who: Credentials, moment: str, region: str, service: str) -> str:
    """Return the Signature Version 4 header for a canonical request."""
    scope = (moment[:8], region, service, "aws4_request")
    text = [_ALGORITHM, moment, "/".join(scope), hashlib.sha256(request.encode()).hexdigest()]
    key = f"AWS4{who.secret}".encode()
    for part in (*scope, "\n".join(text)):
        key = hmac.digest(key, part.encode(), "sha256")
    names = request.split("\n")[-2]
    return (
        f"{_ALGORITHM} Credential={who.key_id}/{'/'.join(scope)}, "
        f"SignedHeaders={names}, Signature={key.hex()}"
    )
