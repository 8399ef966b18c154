"""Ask about each distinct input once, several at a time, unless its answer is stored."""

from __future__ import annotations

import contextvars
import hashlib
import json
import threading
from collections.abc import Iterator
from typing import Any

from .._agent import progress
from .._agent.nesting import current_turn
from .._core.budget import Budget, Meter, unpriced
from .._core.cancel import Cancelled
from .._core.errors import BudgetError, PlanLimitError, ProviderError, ReplayError, warn
from .._core.messages import Message, Reply
from .._core.model import Model, Request
from .._core.seam import Trail, send
from .._core.usage import Usage
from .._models.choose import Named, name_if_chosen
from .._replay import active
from .._system import person, places, secrets, settings
from .engines import Decider, Unusable
from .question import Question

Result = tuple[list[float], bool] | Exception  # probabilities and whether calibrated; or why not
_HOPELESS = (401, 402, 404, 407)  # no other input would fare better; a 403 may be a filter's
_FAILURES_IN_A_ROW = 20


class Batch:
    def __init__(self, question: Question, model: Model, budget: Budget, parallel: int) -> None:
        self._turn = turn = current_turn()
        self._question, self._parallel = question, parallel
        self._meter = Meter(budget, turn.meter if turn else None)
        local_only = settings.current()["context"] == "schema" or bool(turn and turn.veil)
        self._decider = Decider(model, question, self._meter.admit, self._charge, local_only)
        self._named = name_if_chosen(model)
        self._identity = secrets.redact_json(question.identity)
        self._store = active.fallback(lambda: self._store_path(model))
        self._lock = threading.Lock()
        self._failures = 0
        self._bar: progress.Progress | None = None
        self._told: set[str] = set()
        self.results: dict[str, Result] = {}
        self.usage = Usage()
        self.stopped: BaseException | None = None  # what ended it early

    def run(self, states: list[str]) -> None:
        waiting = []
        for state in states:
            if reply := active.stored_answer(self._ask(state), self._named, self._store):
                self.results[state] = self._read(reply)
            else:
                waiting.append(state)
        if not waiting:
            return
        self._meter.start_clock()
        if len(waiting) > 1 and progress.is_watched():
            self._bar = progress.Progress(len(waiting), threading.RLock(), lines=False)
        # The first goes alone: it finds a wrong key, and which engine the server allows.
        self._work(iter(waiting[:1]))
        count = min(self._parallel, self._decider.at_once or self._parallel, len(waiting) - 1)
        self._together(iter(waiting[1:]), 0 if self.stopped else count)
        if self._bar:
            self._bar.close()
        for text in self._told:
            warn(text)

    def _together(self, queue: Iterator[str], count: int) -> None:
        threads = [
            threading.Thread(
                target=contextvars.copy_context().run,
                args=(self._work, queue),
                name="peterlite-decide",
                daemon=True,
            )
            for _ in range(count)
        ]
        try:
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
        except BaseException as error:  # Ctrl-C, or the timeout of the step that we are in
            self.stopped = error
            self._meter.cancel.set()
            for thread in (thread for thread in threads if thread.ident):
                thread.join(1)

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
        """Why this input failed, or ""."""
        try:
            self.results[state], self._failures = self._read(self._request(state)), 0
        except ProviderError as error:
            self._meter.check_time()  # then it is the budget that ended the request
            self.results[state] = error
            self._failures += not (isinstance(error, Unusable) or error.status == 400)
            is_down = self._failures >= _FAILURES_IN_A_ROW
            if error.status in _HOPELESS or isinstance(error, PlanLimitError) or is_down:
                self.stopped = self.stopped or error
            return str(error)
        return ""

    def _request(self, state: str) -> Reply:
        meter, trail = self._meter, Trail()
        trail.begin(self._ask(state), self._named)
        trail.store = self._store
        request = Request((Message("user", state),), deadline=meter.deadline, _cancel=meter.cancel)
        for item in send(self._decider, request, trail):
            if isinstance(item, Reply):
                reply = item
            elif item.type == "notice" and item.is_error:
                self._told.add(item.text)
            elif item.type == "notice":  # such as where the data go
                person.tell(item.text)
        return reply

    def _charge(self, request: Request, reply: Reply) -> None:
        self._meter.charge(request, reply)
        limit = self._meter.budget.cost
        if reply.usage.cost is None and limit not in (None, Budget.cost):
            self._told.add(unpriced(reply.model, limit))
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

    def _store_path(self, given: Model) -> str | None:
        """In a project, answers are kept in a cassette of their own for each question and model."""
        folder, now = places.project_folder(), settings.current()
        if folder is None or not now["store"]:
            return None
        default = now["decision_model"] or now["model"]
        default = now["aliases"].get(str(default)) or getattr(default, "name", default)
        model = given.name if isinstance(given, Named) else self._named or default  # not an alias
        return str(
            folder
            / "decisions"
            / f"{_digest(json.dumps([self._identity, model], default=str))[:16]}.jsonl"
        )


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:32]
