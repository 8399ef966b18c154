"""Read an image's format and size from its bytes, without decoding it."""

from __future__ import annotations

import re
import struct
from dataclasses import replace

from .._core.messages import Image

USUAL_LIMIT = 8000  # pixels a side, for a provider that does not state its own
_FORMATS = rb"(?P<png>\x89PNG)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)"
_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}  # the segments that state the size


def format_of(data: bytes) -> str | None:
    """Return "png", "jpeg", "gif" or "webp", or None for anything else."""
    found = re.match(_FORMATS, data, re.DOTALL)
    return found.lastgroup if found else None


def labelled(image: Image) -> Image:
    """Return the image with the media type that its bytes have, whatever it was given."""
    kind = format_of(image.data)
    return replace(image, media_type=f"image/{kind}") if kind else image


def longest_side(data: bytes) -> int | None:
    """Return the width or height in pixels, whichever is more; None if the file is damaged."""
    kind = format_of(data)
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
