"""Server-sent events: bytes in, `data` payloads out, however the bytes are chunked."""

from __future__ import annotations

from .faults import Fault

MAX_EVENT_BYTES = 32 * 1024 * 1024
KEPT_STRAY_BYTES = 4096


class EventParser:
    """Cuts server-sent events into their `data` payloads, however the bytes are chunked.

    Event names are dropped: every API repeats them in its JSON, and some gateways omit them.
    """

    def __init__(self) -> None:
        self.stray = b""  # lines that are not SSE, such as an error page sent with status 200
        self._partial: list[bytes] = []
        self._data: list[str] = []
        self._held = 0
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[str]:
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        if b"\r" in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        self._held += len(chunk)
        if self._held > MAX_EVENT_BYTES:
            raise Fault(f"one event of the stream is over {MAX_EVENT_BYTES >> 20} MB")
        self._partial.append(chunk)
        if b"\n" not in chunk:
            return []
        *lines, rest = b"".join(self._partial).split(b"\n")
        self._partial = [rest]
        payloads = []
        for line in (raw.decode("utf-8-sig", "replace") for raw in lines):
            if line.startswith("data:"):
                self._data.append(line[5:].removeprefix(" "))
            elif not line:
                if self._data:
                    payloads.append("\n".join(self._data))
                self._data, self._held = [], len(rest)
            elif not line.startswith((":", "event:", "id:", "retry:")):
                self.stray = (self.stray + f"{line}\n".encode())[:KEPT_STRAY_BYTES]
        return payloads

    def close(self) -> list[str]:
        """Return the last event, which may lack its blank line."""
        return self.feed(b"\n\n\n")
