"""Ask about each distinct input once, several at a time, unless its answer is stored."""

from __future__ import annotations

import functools
import hashlib
import itertools
import json
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from ..._agent import progress
from ..._agent.nesting import current_turn
from ..._core.budget import Budget, Meter, unpriced
from ..._core.cancel import Cancelled
from ..._core.errors import BudgetError, PlanLimitError, ProviderError, ReplayError, warn
from ..._core.messages import Message, Reply
from ..._core.model import Model, Request
from ..._core.replay import ReplayContext
from ..._core.usage import Usage
from ..._models.choose import Named, name_if_chosen
from ..._models.routing import Router
from ..._replay.send import fallback_cassette, send, stored_answer
from ..._system import places, secrets, settings, terminal
from .engines import Decider, Unusable
from .question import Question

if TYPE_CHECKING:
    from ..._replay.cassette import Cassette

Result = tuple[list[float], bool] | Exception  # probabilities and whether calibrated; or why not
_FATAL_STATUSES = (401, 402, 404, 407)  # for every input; a 403 may be a filter's, for one
_FAILURES_IN_A_ROW = 20


class _Respondent(NamedTuple):
    """Who answers an input, and the name and the store under which the answer is kept."""

    decider: Decider
    named: str | None
    store: Cassette | None


class Batch:
    """The inputs of one call of `decide`, and what has come of each."""

    def __init__(self, question: Question, model: Model, budget: Budget, parallel: int) -> None:
        self._turn = turn = current_turn()
        self._question, self._parallel = question, parallel
        self._meter = Meter(budget, turn.meter if turn else None)
        local_only = settings.current()["context"] == "schema" or bool(turn and turn.schema_filter)
        self._decider = Decider(model, question, self._meter.admit, self._charge, local_only)
        self._identity = secrets.redact_json(question.identity)
        self._stores: dict[str | None, Cassette | None] = {}  # by path
        self._usual = _Respondent(self._decider, name_if_chosen(model), self._store_for(model))
        # A cassette replays without running the router. A project's store has no such promise.
        self._router = model if isinstance(model, Router) and self._usual.store else None
        self._respondents: dict[str, _Respondent] = {}  # by input
        self._lock = threading.Lock()
        self._failures = 0
        self._bar: progress.Progress | None = None
        self._is_many = False
        self._notices: dict[str, bool] = {}  # each with whether it is a warning
        self.results: dict[str, Result] = {}
        self.usage = Usage()
        self.stopped: BaseException | None = None  # what ended it early

    def run(self, states: list[str]) -> None:
        """Fill `results` for these inputs, from stored answers or else from the model."""
        waiting = []
        for state in states:
            who = self._respondents[state] = self._respondent(state)
            if reply := stored_answer(self._ask(state), who.named, who.store):
                self.results[state] = self._read(reply)
            else:
                waiting.append(state)
        if not waiting:
            return
        self._meter.start_clock()
        self._is_many = len(waiting) > 1
        if self._is_many and progress.is_watched():
            self._bar = progress.Progress(len(waiting), threading.RLock(), lines=False)
        # The first goes alone: it finds a wrong key, and which engine the server allows.
        self._work(iter(waiting[:1]))
        if self._is_many and not self.stopped:
            self._together(waiting[1:])
        if self._bar:
            self._bar.close()
        for text, is_warning in self._notices.items():
            if is_warning:
                warn(text)

    def _respondent(self, state: str) -> _Respondent:
        """Return who answers an input. A router's answers are stored under its choice."""
        if self._router is None:
            return self._usual
        request = Request((Message("user", secrets.redact(state)),))
        model = _routed_model(self._router, request)
        decider = self._decider.member(model)
        return _Respondent(decider, name_if_chosen(model), self._store_for(model))

    def _together(self, states: list[str]) -> None:
        from ..teams.crew import Crew

        count = min(self._parallel, self._decider.at_once or self._parallel, len(states))
        worker = (functools.partial(self._work, iter(states)), lambda _: None)
        try:
            Crew(self._meter.cancel).run(itertools.repeat(worker, count), count)
        except Cancelled as error:  # by a worker, which has said why; or by the enclosing run
            self.stopped = self.stopped or error
        except BaseException as error:  # Ctrl-C, or the timeout of the step that we are in
            self.stopped = error

    def _work(self, queue: Iterator[str]) -> None:
        while not self.stopped and (state := next(queue, None)):
            try:
                failure = self._try(state)
                with self._lock:
                    if self._bar:
                        self._bar.ended("", failure)
            except BaseException as error:
                self.stopped = self.stopped or error
                if not isinstance(error, BudgetError | Cancelled):
                    self._meter.cancel.set()

    def _try(self, state: str) -> str:
        """Ask about one input, and return why that failed, or ""."""
        try:
            self.results[state] = self._read(self._request(state))
            self._failures = 0
        except ProviderError as error:
            self._meter.check_time()  # then it is the budget that ended the request
            self.results[state] = error
            if not (isinstance(error, Unusable) or error.status == 400):
                self._failures += 1
            is_down = self._failures >= _FAILURES_IN_A_ROW
            if error.status in _FATAL_STATUSES or isinstance(error, PlanLimitError) or is_down:
                self.stopped = self.stopped or error
            return str(error)
        return ""

    def _request(self, state: str) -> Reply:
        meter, trail = self._meter, ReplayContext()
        decider, named, trail.store = self._respondents[state]
        trail.begin(self._ask(state), named)
        request = Request((Message("user", state),), deadline=meter.deadline, cancel=meter.cancel)
        for item in send(decider, request, trail):
            if isinstance(item, Reply):
                reply = item
            elif item.type == "notice":
                self._notice(item.text, is_warning=item.is_error)
        return reply

    def _notice(self, text: str, *, is_warning: bool) -> None:
        """Give a notice once. A warning waits for the calling thread, to point at its line."""
        with self._lock:
            is_new = text not in self._notices
            self._notices[text] = is_warning
        if is_new and not is_warning:
            terminal.tell(text)

    def _charge(self, request: Request, reply: Reply) -> None:
        self._meter.charge(request, reply)
        limit = self._meter.budget.cost
        if reply.usage.cost is None and limit is not None:
            # As in a session, but a lone `if decide(...)` would say it at every call.
            is_own = limit != Budget.cost
            if is_own or (self._is_many and not self._decider.is_local):
                self._notice(unpriced(reply.model, limit), is_warning=is_own)
        with self._lock:
            self.usage += reply.usage
        if self._turn:
            self._turn.conversation.count(reply)

    def _ask(self, state: str) -> dict[str, Any]:
        return {**self._identity, "input": _digest(secrets.redact(state))}

    def _read(self, reply: Reply) -> Result:
        try:
            stored = json.loads(reply.text)
            chances = [float(chance) for chance in stored["p"]]
            if len(chances) == len(self._question.labels):
                return chances, stored["calibrated"] is True
        except (ValueError, LookupError, TypeError):
            pass
        raise ReplayError(
            f"A stored answer to {self._question.text!r} is damaged. Record it again."
        )

    def _store_for(self, model: Model) -> Cassette | None:
        path = self._store_path(model)
        if path not in self._stores:
            self._stores[path] = fallback_cassette(lambda: path)
        return self._stores[path]

    def _store_path(self, given: Model) -> str | None:
        """Return the project's cassette for this question and model, if it keeps one."""
        folder, now = places.project_folder(), settings.current()
        if folder is None or not now["store"]:
            return None
        default = now["decision_model"] or now["model"]
        default = now["aliases"].get(str(default)) or getattr(default, "name", default)
        named = given.name if isinstance(given, Named) else name_if_chosen(given)  # not an alias
        name = _digest(json.dumps([self._identity, named or default], default=str))[:16]
        return str(folder / "decisions" / f"{name}.jsonl")


def _routed_model(router: Router, request: Request) -> Model:
    """Run a router's choice, which is a generator without events."""
    try:
        next(router.choose(request))
    except StopIteration as end:
        model: Model = end.value
    return _routed_model(model, request) if isinstance(model, Router) else model


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:32]
