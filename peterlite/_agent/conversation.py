"""What lasts from prompt to prompt."""

from __future__ import annotations

from types import ModuleType
from typing import TYPE_CHECKING, Any

from .._core.locks import process_lock
from .._core.messages import Message, Reply, unanswered
from .._core.replay import ReplayContext
from .._core.usage import Usage, estimate_tokens
from .._system import places, settings, terminal
from .._workspace.capture import as_host
from .._workspace.fingerprint import glance
from .._workspace.inputs import Inputs
from .._workspace.libraries import is_peterlites
from .._workspace.output import Outputs
from .._workspace.privacy import SchemaFilter
from .._workspace.process_state import ProcessState
from .._workspace.undo.exposure import words
from .history import History, Record
from .inbox import Inbox
from .options import Options
from .prompt import system_prompt

if TYPE_CHECKING:
    from .._permissions.rules import Rule
    from .._workspace.overlay import Overlay

_MOST_TOKENS = 200_000  # beyond this, a request costs much and is understood less well
_IMAGE_TOKENS = 1000
_FOLLOWED = 20  # variables
_counting = process_lock()


class Conversation:
    """A session's state that lasts from prompt to prompt.

    Code runs in `options.workspace`, or else in `shared`, or else in a new dict.
    """

    def __init__(
        self,
        options: Options,
        shared: dict[str, Any] | Overlay | None,
        peter: Any,
        *,
        history: History | None = None,
        agent: str = "peter",
    ) -> None:
        shared = shared if options.workspace is None else options.workspace
        self.is_private = shared is None
        self.overlay = None if isinstance(shared, dict) else shared
        names = self.overlay.namespace if self.overlay else shared
        self.workspace: dict[str, Any] = names if isinstance(names, dict) else {}
        self.options, self.peter, self.agent = options, peter, agent
        self.project, self.folder = places.project_root(), places.project_folder()
        self.undo_places: dict[str, Any] = {
            "project": self.project,
            "folder": self.folder and self.folder / "undo",
        }
        self.history = history or History()
        self.inputs = Inputs(self.workspace)
        self.trail = ReplayContext(self.inputs)
        self.outputs, self.inbox = Outputs(), Inbox()
        self.process_state = ProcessState()
        self.schema_filter = SchemaFilter(settings.current()["disclose"])
        self.system: str | None = None  # fixed at the first prompt, so that providers' caches hit
        self.sections: dict[str, str] = {}  # those that the model has been given
        self.mentioned: set[str] = set()  # variables that the model has been told of
        self._left: dict[str, object] = {}  # a sample of each variable as the last turn left it
        self.notes: list[str] = []  # for the model, with the next prompt
        self.undo_notes: list[str] = []  # likewise, unless a redo makes them untrue
        self.granted: list[Rule] = []  # "always" answers
        self.scratch: set[str] = set()  # paths outside the project that the session itself made
        self.held_back: tuple[object, list[Record]] | None = None  # a move that force can finish
        self.can_retry = False  # that move failed in part, so repeating it tries that part again
        self.size = 0  # of the context, in tokens
        self.compact_at: int | None = None
        self.unpriced: set[str] = set()  # models of which that has been said
        self.spent: dict[tuple[str, str], Usage] = {}  # by agent and model
        self.payers: list[Conversation] = []  # those whose runs this one's is inside
        with as_host():
            self.has_person = terminal.is_present()

    @property
    def messages(self) -> list[Message]:
        """What the model is sent."""
        return self.history.context

    def add(self, item: Message | Reply) -> None:
        """Add a message to the history, and keep track of its size."""
        usage = item.usage if isinstance(item, Reply) else None
        if usage and usage.input_tokens:
            self.size = usage.input_tokens + usage.output_tokens
        else:
            self.size += _tokens(item.message if isinstance(item, Reply) else item)
        self.history.add(item)

    def count(self, reply: Reply) -> None:
        """Add a reply's usage to this conversation and those that it is inside."""
        key = (self.agent, reply.model)
        with _counting:
            for conversation in (self, *self.payers):
                conversation.history.usage += reply.usage
                conversation.spent[key] = conversation.spent.get(key, Usage()) + reply.usage

    def measure(self) -> None:
        """Estimate the size of the context afresh."""
        self.size = estimate_tokens(self.system or "") + sum(map(_tokens, self.messages))

    def threshold(self, model: object = None) -> int:
        """Return the size at which to compact, which leaves room for a result and a reply."""
        most: int = self.compact_at or _MOST_TOKENS
        window: int | None = getattr(model or self.options.model, "window", None)
        return min(most, window - min(max(window // 10, 30_000), window // 4)) if window else most

    def follow_head(self) -> None:
        """After an undo or redo, make the next prompt follow on from the new head."""
        prompts, head = [record.prompt for record in self.history.branch()], self.history.head
        self.trail.earlier, self.trail.ask = prompts[:-1], {"prompt": prompts[-1]} if head else {}
        self.trail.bookmark = head.bookmark if head else None
        self._left = {}
        self.restate()

    def note_variables(self) -> None:
        """Remember the variables that the conversation is about, to tell later if they changed."""
        code = " ".join(self.history.head.code if self.history.head else ())
        names = dict.fromkeys([*words(code), *self._left, *reversed(self.history.names())])
        data = [n for n in names if n in self.workspace and _is_data(self.workspace[n])]
        self._left = {name: glance(self.workspace[name]) for name in data[:_FOLLOWED]}

    def changed_variables(self) -> dict[str, Any]:
        """Find what has changed since `note_variables`. Ellipsis stands for a deleted one."""
        now = {name: self.workspace.get(name, ...) for name in self._left}
        return {name: obj for name, obj in now.items() if glance(obj) != self._left[name]}

    def restate(self) -> None:
        """Rebuild the system prompt, since messages that added to it have left the context."""
        if self.system is not None:
            self.system = system_prompt(self.sections, self.options.system)
        self.mentioned.clear()
        self.measure()

    def close_calls(self, why: str) -> None:
        """Give each unanswered call a result, without which no provider accepts the history."""
        for message in self.loose_ends(why):
            self.add(message)

    def loose_ends(self, why: str) -> list[Message]:
        """Make an error result for each unanswered call."""
        calls = unanswered(self.messages)
        return [Message("tool", why, call_id=call.id, is_error=True) for call in calls]


def _is_data(obj: object) -> bool:
    return not (callable(obj) or isinstance(obj, ModuleType) or is_peterlites(obj))


def _tokens(message: Message) -> int:
    calls = "".join(str(call.arguments) for call in message.tool_calls)
    return estimate_tokens(message.text + calls) + _IMAGE_TOKENS * len(message.images)
