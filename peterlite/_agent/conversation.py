"""What lasts from prompt to prompt, and how a new prompt is put to the model."""

from __future__ import annotations

import os
from collections.abc import Sequence
from types import FrameType
from typing import Any

from .._core.errors import UsageError
from .._core.messages import Message, unanswered
from .._core.model import Request
from .._core.seam import Trail
from .._core.tools import Tool
from .._core.usage import Usage
from .._models.choose import name_if_chosen
from .._system import person, secrets
from .._tools.ask import ASK
from .._tools.files import file_tools
from .._tools.python import Python
from .._workspace.attach import default_workspace, name_objects
from .._workspace.capture import as_host
from .._workspace.libraries import structure
from .._workspace.output import Outputs
from . import prompt as wording
from .options import Options


class Conversation:
    def __init__(self, options: Options, caller: FrameType, peter: object) -> None:
        shared = default_workspace(caller) if options.workspace is None else options.workspace
        self.is_private = shared is None
        self.workspace: dict[str, Any] = {} if shared is None else shared
        self.options = options
        self.python = Python(self.workspace, peter)
        self.trail = Trail(self.python.inputs)
        self.outputs = Outputs()
        self.messages: list[Message] = []
        self.usage = Usage()
        self.mentioned: set[str] = set()  # variables that the model has been told of
        # Fixed now, so that every request begins the same and providers' caches hit.
        self.system = wording.system_prompt("python" in options.tools.built_in, options.system)
        with as_host():
            self.has_person = person.is_present()
        built_in = [self.python.tool(), *file_tools(os.path.realpath(os.getcwd())), ASK]
        self._built_in = {tool.name: tool for tool in built_in}

    def tools(self, options: Options) -> dict[str, Tool]:
        return {name: self._built_in[name] for name in options.tools.built_in} | options.tools.own

    def offered(self, options: Options) -> tuple[Tool, ...]:
        """`ask` can be replayed with nobody present, but is offered only if someone is."""
        return tuple(t for t in self.tools(options).values() if t is not ASK or self.has_person)

    def loose_ends(self, why: str) -> list[Message]:
        """Results for calls that have none, without which no provider accepts the history."""
        calls = unanswered(self.messages)
        return [Message("tool", why, call_id=call.id, is_error=True) for call in calls]


class Opening:
    """A prompt made ready to send. Nothing changes until `commit`."""

    def __init__(
        self,
        conversation: Conversation,
        prompt: str,
        objects: Sequence[object],
        options: Options,
        caller: FrameType,
    ) -> None:
        workspace = conversation.workspace
        if options.workspace is not None and options.workspace is not workspace:
            raise UsageError(
                "A session keeps its workspace. Attach objects, or start a new session."
            )
        secrets.remember_environment()
        self._conversation, self._prompt, self._options = conversation, prompt, options
        self._attached = name_objects(objects, caller, workspace, private=conversation.is_private)
        has_python = "python" in options.tools.built_in
        known = conversation.mentioned | self._attached.keys()
        others, self._listed = wording.workspace_note(
            workspace if has_python else {}, known, options.context
        )
        notes = [
            others,
            wording.attached_note(self._attached, options.context),
            options.system != conversation.options.system
            and f"New instructions:\n{options.system}",
            options.mode == "plan" and wording.PLAN_NOTE,
            options.mode != "plan" == conversation.options.mode and "Plan mode is over.",
            options.returns and options.returns.instruction(has_python),
        ]
        context = [secrets.redact(note) for note in notes if note]
        self._added = [
            *conversation.loose_ends("Not run: the user moved on."),
            Message("user", "\n\n".join([*context, prompt])),
        ]

    def request(self) -> Request:
        conversation = self._conversation
        messages = (*conversation.messages, *self._added)
        return Request(
            messages, system=conversation.system, tools=conversation.offered(self._options)
        )

    def commit(self, within: list[str]) -> None:
        """`within` is the prompts of the runs whose code made this call."""
        conversation, options = self._conversation, self._options
        conversation.options = options
        conversation.workspace.update(self._attached)
        if options.returns and "__spec__" not in conversation.workspace:  # not a module's globals
            for name, kind in options.returns.classes.items():
                conversation.workspace.setdefault(name, kind)
        conversation.mentioned.update(self._attached, self._listed)
        conversation.messages += self._added
        conversation.python.inputs.begin(self._attached)
        ask = {
            "prompt": self._prompt,
            "objects": {name: structure(obj) for name, obj in self._attached.items()},
            "system": options.system,
            "tools": options.tools.signature(),
            "returns": options.returns and options.returns.label,
            "within": within,
        }
        conversation.trail.begin(ask, name_if_chosen(options.model))
