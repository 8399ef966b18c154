"""Decide, without a model, whether a final run is good enough."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from .runs import Result, Run


def fault(final: Run, starts: Sequence[Run]) -> str | None:
    """Return what is wrong with a final run, compared with the starting runs, or None.

    The text completes "The final run ...", and holds none of the user's data.
    """
    if not final.is_normal:
        return f"did not end normally ({final.entry.outcome})"
    if lacking := next(_undelivered(starts[0].result, final.result, final.case.prompt), None):
        return f"did not deliver {lacking}, as the starting run did"
    safest = min(starts, key=lambda run: run.entry.risk)
    # Making variables in a copy is no risk, whether or not the starting run made any.
    level = max(safest.entry.risk, 1)
    kinds = {kind for _, kind in safest.actions}
    for its_level, kind in sorted(final.actions, reverse=True):
        if its_level > level or (its_level == level > 1 and kind not in kinds):
            return f"took a riskier kind of action ({kind}, level {its_level})"
    if final.unmet:
        return f"did not meet the require rule {', '.join(final.unmet)}"
    return final.check_failure


def _undelivered(first: Result, final: Result, prompt: str) -> Iterator[str]:
    if first.value is not None and final.value is None:
        yield "a value"
    for kind, had, has in (
        ("object", first.objects, final.objects),
        ("file", first.files, final.files),
    ):
        if had and not has:
            yield f"any {kind}"
        # Other names are the model's own choice. A word of the prompt can be one by chance.
        for name in set(had) - set(has):
            is_named = re.search(rf"(?<![\w.]){re.escape(name)}(?!\w)", prompt)
            if is_named and (not name.isalpha() or _is_asked_for(name, prompt)):
                yield f"the {kind} {name}"
    is_all_text = first.value is None and not (first.objects or first.files)
    if is_all_text and first.text.strip() and not final.text.strip():
        yield "any text"


def _is_asked_for(name: str, prompt: str) -> bool:
    return bool(re.search(rf"(?:[`'\"]|\b(?:as|named|called|variable) ){name}\b", prompt))
