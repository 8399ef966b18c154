"""Ask about each distinct input once, several at a time, unless its answer is stored."""

from __future__ import annotations

import contextvars
import hashlib
import json
import threading
from collections.abc import Callable, Iterator
from typing import Any

from .._agent.nesting import current_turn
from .._core.budget import Budget, Meter
from .._core.cancel import Cancelled
from .._core.errors import BudgetError, PlanLimitError, ProviderError, ReplayError, warn
from .._core.messages import Message, Reply
from .._core.model import Model, Request
from .._core.seam import Trail, send
from .._core.usage import Usage
from .._models.choose import name_if_chosen
from .._replay import active
from .._system import person, places, secrets, settings
from .._system.progress import Bar
from .engines import Decider
from .question import Question

Result = tuple[list[float], bool] | Exception  # probabilities and whether calibrated; or why not
_HOPELESS = (401, 402, 403, 404, 407)  # no other input would fare better
_FAILURES_IN_A_ROW = 20


class Batch:
    def __init__(self, question: Question, model: Model, budget: Budget, parallel: int) -> None:
        self._turn = turn = current_turn()
        self._question, self._parallel = question, parallel
        self._meter = Meter(budget, turn.meter if turn else None)
        local_only = settings.current()["context"] == "schema" or bool(turn and turn.veil)
        self._decider = Decider(model, question, self._meter.admit, local_only=local_only)
        self._named = name_if_chosen(model)
        self._identity = secrets.redact_json(question.identity)
        self._store = active.fallback(self._store_path)
        self._lock = threading.Lock()
        self._failures = 0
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
        with Bar("deciding", len(states), done=len(self.results)) as bar:
            # The first goes alone: it finds a wrong key, and which engine the server allows.
            self._work(iter(waiting[:1]), bar.advance)
            count = min(self._parallel, self._decider.at_once or self._parallel, len(waiting) - 1)
            self._together(iter(waiting[1:]), bar.advance, 0 if self.stopped else count)
        for text in self._told:
            warn(text)

    def _together(self, queue: Iterator[str], advance: Callable[[], None], count: int) -> None:
        threads = [
            threading.Thread(
                target=contextvars.copy_context().run,
                args=(self._work, queue, advance),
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

    def _work(self, queue: Iterator[str], advance: Callable[[], None]) -> None:
        while not self.stopped and (state := next(queue, None)):
            try:
                self.results[state] = self._read(self._request(state))
                self._failures = 0
            except ProviderError as error:
                self.results[state], self._failures = error, self._failures + 1
                if spent := getattr(error, "_spent", None):
                    self._charge(Request(()), spent)
                is_down = self._failures >= _FAILURES_IN_A_ROW and not spent and error.status != 400
                if error.status in _HOPELESS or isinstance(error, PlanLimitError) or is_down:
                    self.stopped = self.stopped or error
            except BaseException as error:
                self.stopped = self.stopped or error
                if not isinstance(error, BudgetError | Cancelled):
                    self._meter.cancel.set()
            advance()

    def _request(self, state: str) -> Reply:
        meter, trail = self._meter, Trail()
        trail.begin(self._ask(state), self._named)
        trail.store = self._store
        request = Request((Message("user", state),), deadline=meter.deadline, _cancel=meter.cancel)
        meter.admit()
        for item in send(self._decider, request, trail):
            if isinstance(item, Reply):
                reply = item
            elif item.type == "notice" and item.is_error:
                self._told.add(item.text)
            elif item.type == "notice":  # such as where the data go
                person.tell(item.text)
        self._charge(request, reply)
        return reply

    def _charge(self, request: Request, reply: Reply) -> None:
        self._meter.charge(request, reply)
        limit = self._meter.budget.cost
        if reply.usage.cost is None and limit not in (None, Budget.cost):
            self._told.add(
                f"The price of {reply.model} is unknown, so cost={limit} cannot be enforced."
            )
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

    def _store_path(self) -> str | None:
        """In a project, answers are kept in a cassette of their own for each question and model."""
        folder, now = places.project_folder(), settings.current()
        if folder is None or not now["store"]:
            return None
        default = now["decision_model"] or now["model"]
        model = self._named or getattr(default, "name", default)
        return str(
            folder
            / "decisions"
            / f"{_digest(json.dumps([self._identity, model], default=str))[:16]}.jsonl"
        )


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:32]
