"""Find the part of a request that a provider refuses, and write requests without it.

A part is an option, or one image, reply, result, piece of reasoning or tool's schema. After a
refusal, a search leaves out the parts that the error points to, fewest first, and then those that
it may mean. The model remembers what was left out of the request that succeeded, and `mended`
leaves it out of later ones. The stored history never changes.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace
from typing import Any, NamedTuple

from .._core.events import Event
from .._core.messages import Image, Message
from .._core.model import Request
from .._core.tools import Tool
from .._system import secrets
from . import images, shapes
from .faults import Fault

_NOTICES = {
    "tools": "has no tool calling; using fenced code",
    "images": "takes no images; it is told that they were left out",
    "system": "takes no system prompt; it is put before the first message",
    "cache": "refuses the marks for prompt caching",
    "logprobs": "gives no log-probabilities",
    "summary": "gives no summaries of its reasoning",
    "thinking": "refuses that thinking level; using its default",
    "temperature": "refuses that temperature; using its default",
    "schema": "refuses the schema as structured output; it is put in the instructions",
    "stream_options": "refuses the option that asks for token counts",
    "max_tokens_field": "wants its output limit as max_completion_tokens",
    "output": "refuses that output limit; using the highest that it takes",
    "reasoning": "refuses its earlier reasoning; going on without it",
    "tool_schema": "refuses a tool's schema; it gets a simpler one, and the rest in words",
    "image": "refuses an image; it is told that the image was left out",
    "result": "refuses a tool's result; it is told that the result was left out",
    "reply": "refuses one of its earlier replies; it is told that the reply was left out",
}
# An answer that was written without these deserves a warning.
_LOSSES = ("images", "image", "result", "reply")
# What a refusal may mean when it names nothing, the least loss first.
_SUSPECTS = ("logprobs", "thinking", "temperature", "schema", "reasoning", "tool_schema", "image")
# Fields that peterlite adds unasked, and that a strict server may refuse without naming them.
_OWN_FIELDS = ("max_tokens_field", "cache", "stream_options")
_NO_IMAGES = "[An image was left out here: this model cannot see images.]"
_NO_IMAGE = "[An image was left out here: the provider refused it as too large, damaged or unfit.]"
_NO_RESULT = "[The result was left out: the provider refused its content. Show less of it.]"
_NO_REPLY = "[This reply was left out: the provider refused its content.]"
_LEAST_OUTPUT = 256  # a smaller number in an error is not the model's limit


class Part(NamedTuple):
    """Something that a request can do without. `which` tells it from others of its kind."""

    kind: str
    which: Any = None


class Search:
    """The attempts at one request, each of which leaves out other parts.

    `options` names the kinds of part that the model adds to the request, such as its temperature.
    """

    def __init__(self, request: Request, known: Set[Part], options: Set[str]) -> None:
        self._request, self._options = request, options
        self._settled = set(known)
        self._trial: set[Part] = set()
        self._untried: list[set[Part]] = []
        self._complaint: list[str] | None = None
        self._reasons: dict[Part, str] = {}

    @property
    def left_out(self) -> set[Part]:
        """The parts to leave out of the next attempt."""
        return self._settled | self._trial

    def advance(self, fault: Fault) -> bool:
        """Choose what to leave out after `fault`. Return False if nothing is left to try."""
        if not (fault.refuses or fault.is_rejection):
            return False
        if fault.refuses != self._complaint:  # so the last trial has settled the last complaint
            self._settled, self._complaint = self.left_out, fault.refuses
            self._untried = self._trials(fault)
            self._reasons |= {part: str(fault) for trial in self._untried for part in trial}
        if not self._untried:
            return False
        self._trial = self._untried.pop(0)
        return True

    def conclude(self, model: str, remembered: set[Part]) -> Iterator[Event]:
        """Add what the accepted attempt left out to `remembered`, and tell of what is new."""
        new = self.left_out - remembered
        remembered |= new
        for kind, reason in sorted({part.kind: self._reasons.get(part) for part in new}.items()):
            text = f"{model} {_NOTICES[kind]}."
            if reason:
                text += f" The server said: {secrets.redact(reason)[:300]}"
            yield Event("notice", text, is_error=kind in _LOSSES)

    def _trials(self, fault: Fault) -> list[set[Part]]:
        candidates = [trial for kind in fault.refuses for trial in self._choices(kind, fault)]
        if fault.is_rejection:
            fields = [trial for kind in _OWN_FIELDS for trial in self._choices(kind, fault)]
            guessed = [trial for kind in _SUSPECTS for trial in self._choices(kind, fault)]
            candidates += fields + guessed
            # Each group goes alone first, so that token counts and caching are not lost in vain.
            candidates += [set().union(*group) for group in (fields, guessed, fields + guessed)]
        trials: list[set[Part]] = []
        for trial in candidates + self._last_resorts(fault):
            if (new := trial - self._settled) and new not in trials:
                trials.append(new)
        return trials

    def _last_resorts(self, fault: Fault) -> list[set[Part]]:
        """List the ways to send a request as plain text, or else without the steps' content."""
        messages, trials = self._request.messages, []
        if fault.is_rejection:
            trials += self._choices("tools", fault)
        if fault.is_rejection or "result" in fault.refuses:
            trials += self._choices("result", fault)
            trials += _latest([message for message in messages if message.role != "user"])
        return trials

    def _choices(self, kind: str, fault: Fault) -> list[set[Part]]:
        """List the ways to leave out parts of one kind, fewest first."""
        request = self._request
        if kind == "image":
            return _image_choices(request.messages, fault)
        if kind == "reasoning":
            return [{_reasoning(message) for message in request.messages if message.opaque}]
        if kind == "result":
            return _latest([message for message in request.messages if message.role == "tool"])
        if kind == "tool_schema":
            odd = [tool for tool in request.tools if not shapes.is_plain(tool.parameters)]
            likeliest = [tool for tool in odd if shapes.has_odd_root(tool.parameters)]
            every = request.tools if kind in fault.refuses else ()
            return [set(map(_tool_schema, tools)) for tools in (likeliest, odd, every)]
        if kind == "output":
            stated = re.findall(r"(?<![\w.-])(\d+(?:,\d{3})*)\b( \(exclusive)?", str(fault))
            numbers = (int(n.replace(",", "")) - (1 if is_over else 0) for n, is_over in stated)
            limit = min((n for n in numbers if _LEAST_OUTPUT <= n < 10**7), default=None)
            return [{Part(kind, limit)}] if limit else []
        if kind == "thinking":
            return [{Part(kind, request.thinking)}] if request.thinking else []
        return [{Part(kind)}] if kind in self._options | features(request) else []


def features(request: Request) -> set[str]:
    """Name the abilities of a model that the request calls for."""
    used = {
        "images": any(message.images for message in request.messages),
        "schema": request.schema is not None,
        "logprobs": request.logprobs,
        "summary": request.thinking,
        "system": request.system or request.tools,
    }
    return {feature for feature, is_used in used.items() if is_used}


def revised(facts: Mapping[str, Any], left_out: Set[Part]) -> dict[str, Any]:
    """Return what is known of a model, corrected by what it has refused."""
    known = dict(facts)
    for kind, which in left_out:
        if kind == "output":
            known[kind] = min(which, known.get(kind, which))
        elif kind == "max_tokens_field":
            known[kind] = "max_completion_tokens"
        elif which is None:
            known[kind] = False
    return known


def mended(request: Request, facts: Mapping[str, Any], left_out: Set[Part]) -> Request:
    """Return the request without the parts left out, and without what the `revised` facts deny."""
    kinds = {part.kind for part in left_out}
    changes: dict[str, Any] = {}
    if Part("thinking", request.thinking) in left_out:
        changes["thinking"] = None
    if not facts.get("logprobs", True):
        changes["logprobs"] = 0
    if request.schema is not None and not facts.get("schema", True):
        system = f"{request.system}\n\n{shapes.as_instruction(request.schema)}".lstrip()
        changes.update(schema=None, system=system)
    if "tool_schema" in kinds:
        changes["tools"] = tuple(_mended_tool(tool, left_out) for tool in request.tools)
    sees = facts.get("images", True)
    if not sees or kinds & {"image", "reasoning", "result", "reply"}:
        changes["messages"] = tuple(_mended_message(m, left_out, sees) for m in request.messages)
    return replace(request, **changes) if changes else request


def _mended_tool(tool: Tool, left_out: Set[Part]) -> Tool:
    if _tool_schema(tool) not in left_out:
        return tool
    return Tool(tool.name, tool.description, shapes.plain(tool.parameters), tool.function)


def _mended_message(message: Message, left_out: Set[Part], sees: bool) -> Message:
    if _content(message) in left_out:
        calls = tuple(replace(call, arguments={}) for call in message.tool_calls)
        note = _NO_RESULT if message.role == "tool" else _NO_REPLY
        return replace(message, text=note, tool_calls=calls, images=(), opaque=None)
    if message.opaque and _reasoning(message) in left_out:
        return replace(message, opaque=None)
    kept = tuple(one for one in message.images if sees and _image(message, one) not in left_out)
    if len(kept) == len(message.images):
        return message
    note = _NO_IMAGE if sees else _NO_IMAGES
    return replace(message, text=f"{message.text}\n{note}".lstrip(), images=kept)


def _latest(messages: Sequence[Message]) -> list[set[Part]]:
    """List the last message, then twice as many each time: a resumed session's may be older."""
    counts = (2**power for power in range(len(messages).bit_length() + 1))
    return [set(map(_content, messages[-count:])) for count in counts]


def _image_choices(messages: Sequence[Message], fault: Fault) -> list[set[Part]]:
    """List the damaged and oversized images, those of earlier steps, the newest, and all."""
    stated = re.search(r"(\d+) ?(?:pixels|px)|pixels\W+(\d+)", f"{fault} {fault.body}")
    limit = int(stated[1] or stated[2]) if stated else images.USUAL_LIMIT
    last_reply = max((n for n, one in enumerate(messages) if one.role == "assistant"), default=0)
    unfit, earlier, newest = set(), set[Part](), set[Part]()
    for position, message in enumerate(messages):
        for image in message.images:
            part, side = _image(message, image), images.longest_side(image.data)
            if position < last_reply:
                earlier.add(part)
            else:
                newest.add(part)
            if side is None or side > limit:
                unfit.add(part)
    return [unfit, earlier, newest, earlier | newest]


# A part is known by its content, since compaction and undo move messages about.
def _image(message: Message, image: Image) -> Part:
    return Part("image", hash((message.call_id, message.text, bytes(image.data))))


def _reasoning(message: Message) -> Part:
    return Part("reasoning", hash(repr(message.opaque)))


def _content(message: Message) -> Part:
    calls = tuple(call.id for call in message.tool_calls)
    which = hash((message.role, message.call_id, calls, message.text))
    return Part("result" if message.role == "tool" else "reply", which)


def _tool_schema(tool: Tool) -> Part:
    return Part("tool_schema", tool.name)
