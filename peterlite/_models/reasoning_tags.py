"""Separate the answer from reasoning that a server leaves in the text, between tags."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from .._core.events import Event
from .._core.messages import Reply
from .._core.model import Request

# Tokens of chat templates. Some templates write the opening one themselves, in the prompt.
_TOKENS = {"<think>": "</think>", "[THINK]": "[/THINK]", "<seed:think>": "</seed:think>"}
# Some models reason in these unasked, but a prompt may also ask for them.
_WORDS = {f"<{word}>": f"</{word}>" for word in ("thinking", "thought", "reasoning")}
_TAGS = _TOKENS | _WORDS
_SENTENCE_GOES_ON = re.compile(r"""[ \t]+[a-z(]|[.,;:)`'"]""")


class ReasoningFilter:
    """Moves one model's tagged reasoning from its text to `thinking` events."""

    def __init__(self) -> None:
        self._unopened: str | None = None  # the tag that its last reply closed but never opened

    def apply(self, items: Iterable[Event | Reply], request: Request) -> Iterator[Event | Reply]:
        """Pass a reply's events on. They are sorted as they come, and the whole text decides."""
        stream = _Stream(self._unopened)
        for item in items:
            if isinstance(item, Reply):
                thought, answer = _split(item, request)
                opening = _opening(item.text)
                self._unopened = _lone_closing(item.text, request) if not opening else None
                if stream.has_tags or answer != item.text:
                    yield from stream.correct(thought, answer)
                    item = replace(item, text=answer)
                else:
                    yield from stream.flush()
            elif item.type == "text":
                yield from stream.feed(item)
                continue
            elif item.type == "retry":
                stream = _Stream(self._unopened)
            yield item


class _Stream:
    """Sorts the pieces of one reply, and holds back what may be the start of a tag."""

    def __init__(self, closing: str | None) -> None:
        self.has_tags = closing is not None
        self._closing = closing
        self._place = "start"  # then "thought", "after thought" and "answer"
        self._held = ""
        self._shown: list[str] = []
        self._has_thought = False

    def feed(self, event: Event) -> Iterator[Event]:
        if self._place == "answer":  # nearly every event
            self._shown.append(event.text)
            yield event
            return
        self._held += event.text
        if self._place == "start":
            self._begin()
        if self._place == "thought":
            yield from self._think()
        if self._place == "after thought" and self._held.strip():
            self._place, self._held = "answer", self._held.lstrip()
        if self._place == "answer":
            yield from self.flush()

    def flush(self) -> Iterator[Event]:
        """Pass on what is held back, as text."""
        text, self._held = self._held, ""
        if text:
            self._shown.append(text)
            yield Event("text", text)

    def correct(self, thought: str, answer: str) -> Iterator[Event]:
        """Yield what makes the events so far add up to this thought and answer."""
        shown = "".join(self._shown)
        if not answer.startswith(shown):
            yield Event("retry", "the model's reasoning arrived as text")
            shown, self._has_thought = "", False
        if thought and not self._has_thought:
            yield Event("thinking", thought)
        if answer != shown:
            yield Event("text", answer[len(shown) :])

    def _begin(self) -> None:
        start = self._held.lstrip()
        if opening := _opening(start):
            self._held, self._closing, self.has_tags = start[len(opening) :], _TAGS[opening], True
        elif any(tag.startswith(start) for tag in _TAGS):
            return
        self._place = "thought" if self._closing else "answer"

    def _think(self) -> Iterator[Event]:
        assert self._closing
        thought, closed, rest = self._held.partition(self._closing)
        if closed:
            self._place = "after thought"
        else:
            starts = range(max(len(thought) - len(self._closing), 0), len(thought) + 1)
            cut = next(at for at in starts if self._closing.startswith(thought[at:]))
            thought, rest = thought[:cut], thought[cut:]
        self._held = rest
        if thought:
            self._has_thought = True
            yield Event("thinking", thought)


def _split(reply: Reply, request: Request) -> tuple[str, str]:
    """Return a reply's reasoning and its answer. One that only speaks of tags is all answer."""
    text = reply.text
    opening = _opening(text)
    if opening is None:
        closing = _lone_closing(text, request)
        thought, _, answer = text.partition(closing) if closing else ("", "", text)
        return thought, answer.lstrip() if closing else answer
    inside, closing = text.lstrip()[len(opening) :], _TAGS[opening]
    is_own_line = inside.startswith(("\n", "\r\n"))
    if _is_mentioned(opening, request) and (opening in _WORDS or not is_own_line):
        return "", text
    ends = [found.start() for found in re.finditer(re.escape(closing), inside)]
    real = [end for end in ends if not _is_spoken_of(inside[:end], inside[end + len(closing) :])]
    if not real and _SENTENCE_GOES_ON.match(inside):
        return "", text
    if ends:
        end = (real or ends)[0]
        return inside[:end], inside[end + len(closing) :].lstrip()
    is_all_thought = reply.stop != "end" or (is_own_line and opening in _TOKENS)
    return (inside, "") if is_all_thought else ("", text)


def _opening(text: str) -> str | None:
    start = text.lstrip()
    return next((tag for tag in _TAGS if start.startswith(tag)), None)


def _lone_closing(text: str, request: Request) -> str | None:
    """Find a closing tag that ends reasoning which the chat template had opened."""
    for opening, closing in _TOKENS.items():
        before, found, after = text.partition(closing)
        if not found or opening in before or _is_spoken_of(before, after):
            continue
        line = before.rpartition("\n")[2] + after.partition("\n")[0]
        if not (line.strip() and _is_mentioned(closing, request)):
            return closing
    return None


def _is_spoken_of(before: str, after: str) -> bool:
    """Tell whether a tag between these texts is in code, in quotes or inside a sentence."""
    line = before.rpartition("\n")[2]
    if before.count("```") % 2 or line.count("`") % 2 or line.startswith("    "):
        return True
    if re.search(r"(?:[\w,:][ \t]|[(=])[\"']?$", line[-4:]):
        return True
    is_after_sentence = before.rstrip().endswith((".", "!", "?"))
    return bool(_SENTENCE_GOES_ON.match(after)) and not is_after_sentence


def _is_mentioned(tag: str, request: Request) -> bool:
    given = (message.text for message in request.messages if message.role != "assistant")
    return any(tag in text for text in (request.system, *given))
