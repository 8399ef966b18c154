"""Amazon's binary event stream: bytes in, one `{"name": payload}` text for each frame out."""

from __future__ import annotations

import json
import struct
from binascii import crc32

from . import faults
from .sse import KEPT_STRAY_BYTES, MAX_EVENT_BYTES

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
