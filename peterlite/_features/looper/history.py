"""Turn a work's stored entries into the messages that its model reads, within the limits."""

from __future__ import annotations

import itertools
import json
from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ..._core.messages import Message, ToolCall

Entry = dict[str, Any]

MAX_READ = 2_000  # the newest entries of a thread that a turn looks at
MAX_CHARACTERS = 400_000
MAX_TITLE = 80

# The looper's own entries. The chat shows the LINE, and the model reads the NOTE.
RESUMED_LINE = "A restart cut this off. Going on with it."
RESUMED_NOTE = (
    "The program restarted while this was being handled, and some steps may have taken effect. "
    "Check what is already done before you repeat anything, then go on."
)
RETRIED_LINE = "Trying again."
RETRIED_NOTE = "That got no answer. Answer it now, without repeating steps that are done."
CANCELLED_LINE = "Cancelled."
CANCELLED_NOTE = (
    "The user cancelled the request above. Drop it: do not answer it or go on with it, unless "
    "they ask again."
)

FORGOTTEN_LINE = "This chat is too long. The model no longer sees the oldest messages sent to it."
SHORTENED_NOTE = (
    "The oldest messages of this conversation are left out for lack of room. If an answer depends "
    "on them, say so and ask, and do not guess."
)
_UNKNOWN = "The result of this call was not recorded. It may or may not have taken effect."
_LEFT_OUT = "[left out to save space]"
_EARLIER = (
    "These are the user's earlier messages, oldest first, without the replies. They have been "
    "dealt with, so do not carry them out again. Their standing instructions still apply."
)


class _GoOnNote(Message):
    """The looper's own request to go on, after a restart or a retry. The user did not say it."""


def error_text(code: str, message: str) -> str:
    """Return an error as the JSON text that the model reads."""
    return json.dumps({"error": {"code": code, "message": message}}, ensure_ascii=False)


def title_of(text: str) -> str:
    """Return the first line of `text`, shortened to a title."""
    first, *_ = text.strip().splitlines() or [""]
    return " ".join(first.split())[:MAX_TITLE]


def is_input(entry: Entry) -> bool:
    """Tell whether an entry needs an answer: a user's message, or the line of a resume or retry."""
    return entry["role"] == "user" or "resumed" in entry or "retried" in entry


def is_reply(entry: Entry) -> bool:
    """Tell whether an entry is a reply of the model, other than a copy for another thread."""
    return entry["role"] == "assistant" and "copy" not in entry


def since_cancel(entries: list[Entry]) -> list[Entry]:
    """Return the entries that follow the last cancellation."""
    start = max((at + 1 for at, entry in enumerate(entries) if "cancelled" in entry), default=0)
    return entries[start:]


def to_messages(entries: list[Entry]) -> list[Message]:
    """Turn a work's entries into the messages that the model reads.

    A reply is put after the last message that its request read, so that a message which arrived
    meanwhile still looks unanswered.
    """
    inputs = deque(entry for entry in entries if is_input(entry) or "cancelled" in entry)
    results: dict[str, list[Entry]] = {}
    for entry in entries:
        results.setdefault(entry.get("reply", ""), []).append(entry)
    messages: list[Message] = []
    for entry in entries:
        if is_reply(entry):
            while inputs and inputs[0]["place"] <= entry["read"]:
                messages.append(_input(inputs.popleft()))
            if messages:  # the message it answered may be too old to have been read
                messages += _step(entry, results.get(entry["id"], []))
    return messages + [_input(entry) for entry in inputs]


def _input(entry: Entry) -> Message:
    if "resumed" in entry:
        return _GoOnNote("user", RESUMED_NOTE)
    if "retried" in entry:
        return _GoOnNote("user", RETRIED_NOTE)
    return Message("user", CANCELLED_NOTE if "cancelled" in entry else entry["text"])


def _step(reply: Entry, entries: list[Entry]) -> list[Message]:
    """Return a reply and a result for each of its calls. Calls that never ran are left out."""
    calls = [ToolCall(**call) for call in reply.get("calls", ())]
    results = [
        (entry["output"], entry["state"] != "done") for entry in entries if "output" in entry
    ]
    # With no line about skipped calls, the one after the last result may have been running.
    began = next((len(calls) - e["skipped"] for e in entries if "skipped" in e), len(results) + 1)
    ran = tuple(calls[:began])
    results += [(error_text("outcome_unknown", _UNKNOWN), True)] * len(ran)
    if not (ran or reply["text"]):
        return []
    opaque = reply.get("opaque") if len(ran) == len(calls) else None
    return [Message("assistant", reply["text"], tool_calls=ran, opaque=opaque)] + [
        Message("tool", text, call_id=call.id, is_error=is_error)
        for call, (text, is_error) in zip(ran, results, strict=False)
    ]


def size(messages: list[Message]) -> int:
    """Count the characters of the messages' text and arguments."""
    return sum(len(m.text) + sum(len(str(c.arguments)) for c in m.tool_calls) for m in messages)


def _words_in(messages: Iterable[Message]) -> list[str]:
    """Return what the user said or cancelled, each message ready to be joined to the others."""
    return [
        f"\n\n---\n\n{message.text}"
        for message in messages
        if message.role == "user" and not isinstance(message, _GoOnNote)
    ]


def quoted(words: list[str]) -> list[Message]:
    """Return the one message that stands for the exchanges that are left out, if any are."""
    return [Message("user", _EARLIER + "".join(words))] if words else []


def fitted(words: list[str], messages: list[Message], limit: int) -> tuple[list[Message], bool]:
    """Fit earlier words and the messages into `limit` characters. Tell whether any words are lost.

    The oldest exchanges are reduced to the user's words. Then the oldest arguments and results go,
    and last the oldest words.
    """
    words, starts = words.copy(), _exchange_starts(messages)
    over = len(_EARLIER) + _length(words) + size(messages) - limit
    for_work = limit // 4  # never given to old words, or a full chat would see no tool's result
    first = 0
    for start in starts[1:]:
        replies = _length([m.text for m in messages[first:start] if m.role == "assistant"])
        # The newest message may refer to the reply before it, so that stays unless it is long.
        if over > 0 and (start != starts[-1] or replies > for_work // 2):
            said = _words_in(messages[first:start])
            words += said
            over -= size(messages[first:start]) - _length(said)
            first = start
    kept = messages[first:]
    work = size([message for message in kept if message.role != "user"])
    over = max(min(over, work - for_work), size(kept) - limit)
    for at, message in enumerate(kept):
        if over > 0 and (message.tool_calls or message.role == "tool"):
            calls = tuple(replace(call, arguments={}) for call in message.tool_calls)
            keeps_text = bool(calls) or len(message.text) <= len(_LEFT_OUT)
            text = message.text if keeps_text else _LEFT_OUT
            kept[at] = replace(message, text=text, tool_calls=calls)
            over -= size([message]) - size([kept[at]])
    newest = _newest(words, limit - size(kept) - len(_EARLIER))
    return quoted(newest) + kept, len(newest) < len(words)


def _length(texts: list[str]) -> int:
    return sum(map(len, texts))


def _newest(words: list[str], limit: int) -> list[str]:
    """Return the newest words that fit into `limit` characters."""
    totals = itertools.accumulate(map(len, reversed(words)))
    count = sum(total <= limit for total in totals)
    return words[len(words) - count :]


def _exchange_starts(messages: list[Message]) -> list[int]:
    is_user = [message.role == "user" for message in messages]
    return [at for at in range(len(messages)) if is_user[at] and not (at and is_user[at - 1])]


class AnsweredMessages:
    """The finished exchanges of a work, kept as messages so that no later turn reads them again."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.words: list[str] = []  # the user's, from the exchanges before those
        # The message that quotes them. It is kept, since a new one is searched for secrets anew.
        self.earlier: list[Message] = []
        self.prompts: list[str] = []  # what the user said, for a cassette to match on
        self.size = 0
        self.place = 0  # of the last entry that was added
        self.is_shortened = self.has_lost_words = False

    def add(self, entries: list[Entry]) -> None:
        """Add entries that end in an answer."""
        messages = to_messages(entries)
        self.messages += messages
        self.size += size(messages)
        self.prompts += [entry["text"] for entry in entries if entry["role"] == "user"]
        del self.prompts[:-MAX_READ]
        self.place = entries[-1]["place"]
        self.is_shortened |= len(entries) >= MAX_READ

    def recall(self, newest_first: Iterable[Entry]) -> None:
        """Take the user's words from entries that are too old to be read whole."""
        room = MAX_CHARACTERS
        for entry in newest_first:
            if entry["role"] == "user" or "cancelled" in entry:
                said = _words_in([_input(entry)])
                self.words[:0] = said
                room -= _length(said)
            if room < 0:  # `trim` will find that they do not fit
                break
        self.earlier = quoted(self.words)

    def trim(self, count: int, characters: int) -> None:
        """Reduce the oldest exchanges, except the last, to the user's words until the rest fit.

        A tenth more goes, so that the next requests begin alike and caches keep serving them.
        """
        spoken = _length(self.words)
        if len(self.messages) <= count and self.size + spoken <= characters:
            return
        count, characters = count - count // 10, characters - characters // 10
        first = 0
        for start in _exchange_starts(self.messages)[1:]:
            if len(self.messages) - first > count or self.size + spoken > characters:
                said = _words_in(self.messages[first:start])
                self.words += said
                spoken += _length(said)
                self.size -= size(self.messages[first:start])
                self.is_shortened, first = True, start
        del self.messages[:first]
        if spoken > MAX_CHARACTERS:  # room is made for replies again, or no later one would stay
            self.words, self.has_lost_words = _newest(self.words, MAX_CHARACTERS * 3 // 4), True
        self.earlier = quoted(self.words)
