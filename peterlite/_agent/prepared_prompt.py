"""How a new prompt is put to the model."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import FrameType
from typing import Any

from .. import _optional
from .._core import extensions
from .._core.errors import UsageError, warn
from .._core.messages import Image, Message, estimate_tokens
from .._core.model import Request
from .._core.risk import Effect
from .._models.choose import name_if_chosen
from .._permissions import policy
from .._permissions.rules import Attempt, Rule
from .._system import credentials, secrets, settings
from .._workspace import ownership
from .._workspace.caller import name_objects
from .._workspace.held_secrets import notice_secrets
from .._workspace.tables import structure
from . import prompt as wording
from . import skills
from .conversation import Conversation
from .gate import Environment, rules_in
from .options import Options
from .specs import ContextBlock, PromptSection
from .toolbox import Toolbox

_MOVED_ON = "Not run: the user moved on."


class _InPlaceRule(Rule):
    """A rule on a variable that lets it be rebound."""

    def covers(self, effect: Effect, attempt: Attempt) -> bool:
        return effect.in_place and super().covers(effect, attempt)


class PreparedPrompt:
    """A prompt with its notes, tools and system text. Nothing changes until `commit`."""

    def __init__(
        self,
        conversation: Conversation,
        prompt: str,
        options: Options,
        objects: Sequence[object] = (),
        caller: FrameType | None = None,
        *,
        named: dict[str, Any] | None = None,
        files: dict[str, str] | None = None,
    ) -> None:
        """`objects` get the names that `caller` has for them; `named` ones have theirs.

        `files` has the text to show of each file that the prompt mentions, or "" for an image.
        """
        workspace = conversation.workspace
        if options.workspace is not None and options.workspace is not workspace:
            raise UsageError(
                "A session keeps its workspace, so workspace= cannot be changed. Attach objects, "
                "or start a new session."
            )
        if options.sandbox != conversation.sandbox:
            raise UsageError("sandbox= lasts for a session, and cannot change. Start a new one.")
        secrets.remember_environment()
        if not settings.held.get():  # a team's own opening has just done it
            credentials.remember_stored()
        self._conversation, self._options = conversation, options
        self._settings = settings.current()
        self._prompt = secrets.redact(prompt)
        self._filter = conversation.schema_filter if options.context == "schema" else None
        self.attached = dict(named or {})
        self._files = files or {}
        if caller and objects:
            private = conversation.is_private
            self.attached |= name_objects(objects, caller, workspace, private=private)
        with extensions.using(options.extensions):
            self._choose_tools_and_sections()
            notes = self._notes()
            if caller and conversation.is_private:
                options.extensions += tuple(self._rules_on_parameters(caller.f_globals))
        self._system = conversation.system or wording.system_prompt(
            self._sections, conversation.instructions(options.system)
        )
        images = [obj for obj in self.attached.values() if isinstance(obj, Image)]
        text = "\n\n".join([*(secrets.redact(note) for note in notes if note), self._prompt])
        self._message = Message("user", text, images=() if self._filter else tuple(images))

    def request(self) -> Request:
        """Return the first request of the turn."""
        conversation = self._conversation
        messages = (*conversation.messages, *conversation.loose_ends(_MOVED_ON), self._message)
        request = Request(
            messages,
            system=self._system,
            tools=self.toolbox.offered,
            thinking=self._options.thinking,
        )
        return self.toolbox.completed(request)

    def commit(self, within: list[str]) -> None:
        """Add the prompt to the conversation. `within` has the prompts of the enclosing runs."""
        conversation, options = self._conversation, self._options
        if not within:  # a sub-agent lacks its caller's tools
            check_permissions(conversation, options, self.toolbox)
        conversation.close_calls(_MOVED_ON)
        conversation.options, conversation.system = options, self._system
        conversation.sections = self._sections
        conversation.notes, conversation.undo_notes, conversation.is_resumed = [], [], False
        conversation.unfinished_undo, conversation.compact_at = None, self._settings["compact_at"]
        conversation.workspace.update(self.attached)
        if not within:
            ownership.give_to_user(conversation.workspace, self.attached)
        if options.returns and "__spec__" not in conversation.workspace:  # not a module's globals
            for name, kind in options.returns.classes.items():
                conversation.workspace.setdefault(name, kind)
        conversation.mentioned.update(self.attached, self._listed)
        files = {"files": secrets.redact_json(self._files)} if self._files else {}
        conversation.history.begin(
            self._prompt, objects=list(self.attached), **files, **options.stored()
        )
        conversation.add(self._message)
        conversation.inputs.begin(self.attached, options.extensions)
        conversation.held_secrets.begin()
        for path in self._files:
            conversation.inputs.reads.note_file(os.path.expanduser(path))
        ask = {
            "prompt": self._prompt,
            "objects": {name: self._structure(name, obj) for name, obj in self.attached.items()},
            "system": options.system,
            "sections": self._marks,
            "tools": self.toolbox.signature(),
            "returns": options.returns and options.returns.label,
            "schema": bool(self._filter),
            "within": within,
        }
        conversation.replay_context.begin(ask, name_if_chosen(options.model))

    def _rules_on_parameters(self, callers: dict[str, Any]) -> Iterator[Rule]:
        """Extend each rule on a global variable to the name that its object is attached under."""
        for rule in (*rules_in(self._settings), *extensions.active(Rule)):
            if rule.pattern.kind == "var" and rule.action != "allow":
                covered = [callers[name] for name in rule.pattern.values if name in callers]
                for name, obj in self.attached.items():
                    if name not in rule.pattern.values and any(obj is one for one in covered):
                        yield _InPlaceRule(rule.action, f"python(var:{name})", f"as {rule.text}")

    def _choose_tools_and_sections(self) -> None:
        conversation = self._conversation
        given = {section.name: section.text for section in extensions.active(PromptSection)}
        found = skills.find_instructions(
            conversation.project, self._settings["skills"], afresh=conversation.is_top
        )
        has_person = conversation.has_person and not self._options.background
        self.toolbox = Toolbox(self._options, has_person, None if "skills" in given else found)
        skill_set = self.toolbox.skill_set
        ours = wording.sections(self.toolbox.has_python) | {
            "instructions": found.instructions,
            "skills": skill_set.catalog() if self.toolbox.opens_skills else skill_set.in_full(),
        }
        if self._options.sandbox:
            ours |= _optional.equip_sandbox(self._options, self.toolbox, self.attached)
        self._sections = ours | given
        # Neither our wording nor what is in the user's home may decide whether a cassette matches.
        files = {} if "instructions" in given else found.instruction_marks
        marks = {s.name: s.identity or s.text for s in extensions.active(PromptSection)}
        self._marks = files | skill_set.marks() | marks

    def _notes(self) -> list[str]:
        conversation, options = self._conversation, self._options
        has_python, head = self.toolbox.has_python, conversation.history.head
        before = head.facts if head else {}
        known = conversation.mentioned | self.attached.keys()
        others, self._listed = wording.workspace_note(
            conversation.workspace if has_python else {}, known, options.context, self._filter
        )
        is_later = conversation.system is not None
        new = [t for name, t in self._sections.items() if conversation.sections.get(name) != t]
        new += [options.system] if options.system != conversation.options.system else []
        new = [text for text in new if text]
        texts = self._whole_texts() if options.context == "summary" and not has_python else {}
        described = {name: obj for name, obj in self.attached.items() if name not in texts}
        changed = conversation.changed_variables()
        changed = {name: obj for name, obj in changed.items() if name not in self.attached}
        files = [[f"path: {path}", text] for path, text in self._files.items() if text]
        notes = [
            *conversation.undo_notes,
            self._resumed_note() if conversation.is_resumed else "",
            *conversation.notes,
            *(wording.tagged("attached_file", lines) for lines in files),
            *map(_block, extensions.active(ContextBlock)),
            others,
            wording.changed_note(changed, options.context, self._filter),
            wording.attached_note(described, options.context, self._filter),
            *texts.values(),
        ]
        if is_later and new:
            notes.append("\n".join(["New instructions:", *new]))
        if self._filter and before.get("context") != "schema":
            notes.append(wording.SCHEMA_NOTE)
        if options.mode == "plan":
            notes.append(wording.PLAN_NOTE)
        elif before.get("mode") == "plan":
            notes.append(wording.AFTER_PLAN_NOTE)
        if options.returns:
            notes.append(options.returns.instruction(has_python))
        return notes

    def _resumed_note(self) -> str:
        present = self._conversation.workspace.keys() | self.attached.keys()
        gone = [name for name in self._conversation.history.names() if name not in present]
        return wording.resumed_note(gone)

    def _whole_texts(self) -> dict[str, str]:
        """Quote attached text for a model that cannot read it with code, or refuse the call."""
        from .._workspace.describe import contents, whole_text

        texts = {name: whole_text(obj) for name, obj in self.attached.items()}
        for name, obj in self.attached.items():
            if self.toolbox.offered or texts[name] is not None:
                continue
            if isinstance(obj, Iterator):
                raise UsageError(
                    f"{name} is a {type(obj).__name__}, which only code can read. Attach what it "
                    "holds, as in list(items) or file.read(), or give the model the python tool."
                )
            paths = (part for part in contents(obj) if isinstance(part, Path))
            if any(map(os.path.isfile, paths)):
                raise UsageError(
                    f"{name} names a file, which a model with no tools cannot read. Attach its "
                    "text, as in path.read_text(), or give the model the read tool."
                )
        notes = {name: wording.text_note(name, text) for name, text in texts.items() if text}
        notice_secrets(self.attached, "\n".join(notes.values()))
        size = sum(map(estimate_tokens, notes.values()))
        room = self._conversation.threshold(self._options.model)
        if size > room:
            raise UsageError(
                f"The text in {', '.join(notes)} has about "
                f"{size:,} tokens, and a request has room for {room:,}. Without the python tool "
                "the model could not read the rest. Split the text, or give it that tool."
            )
        return notes

    def _structure(self, name: str, obj: object) -> Any:
        is_data = self._filter and not self._filter.is_users(name, obj)
        return type(obj).__name__ if is_data else structure(obj)


def check_permissions(environment: Environment, options: Options, toolbox: Toolbox) -> None:
    """Say what yolo is, and refuse to start under a rule that would protect nothing."""
    policy.announce(options.mode)
    with extensions.using(options.extensions):
        added = extensions.active(Rule)
    if in_force := [*rules_in(settings.current()), *added]:
        from .._permissions.rule_checks import check_rules

        toolbox.rules = in_force
        servers = [source.name for source in toolbox.sources]
        variables = [name for name in list(environment.workspace) if isinstance(name, str)]
        check_rules(toolbox.rules, toolbox.tools, servers, variables, str(environment.project))


def _block(block: ContextBlock) -> str:
    try:
        text = block.function()
    except Exception as error:
        warn(f"The context block {block.name} failed: {type(error).__name__}: {error}")
        return ""
    return wording.tagged(block.name, [str(text)]) if text else ""
