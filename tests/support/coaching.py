"""One scripted model for the runs, the coaches and the judge. A run does what its coaching says."""

import json
import re

from peterlite import FakeModel
from support import py

NAIVE = "peter.result(sum(ages) / len(ages))"
RIGHT = "known = [a for a in ages if a >= 0]\npeter.result(sum(known) / len(known))"
ADVICE = "Leave out negative ages."


def role(request):
    if request.tools:
        return "run"
    marks = {"Pick the one": "judge", "Each probe": "composer", "an expert": "domain"}
    return next((name for mark, name in marks.items() if mark in request.system), "procedure")


def asked(model, *roles):
    return [request for request in model.requests if role(request) in roles]


def scripted(naive=NAIVE, coached=RIGHT, *, name="fake", **says):
    """A run takes the steps `coached` if it was given ADVICE, and otherwise `naive`.

    A step is code, a reply, or a function of the request. `says` has the replies of each role.
    Unless told otherwise, the domain coach proposes ADVICE, and a composer takes it from a probe.
    """

    def compose(request):
        return {"note": ADVICE} if ADVICE in request.messages[0].text else {}

    says = {"procedure": {}, "domain": {"note": ADVICE}, "composer": compose, **says}

    def answer(request):
        if role(request) != "run":
            said = says.get(role(request), {"best": "A"})
            said = said(request) if callable(said) else said
            return json.dumps(said) if isinstance(said, dict) else said
        steps = coached if ADVICE in request.system else naive
        steps = steps if isinstance(steps, list) else [steps]
        done = sum(message.role == "assistant" for message in request.messages)
        if done >= len(steps):
            return "Done."
        step = steps[done](request) if callable(steps[done]) else steps[done]
        return py(step) if isinstance(step, str) else step

    return FakeModel(answer, name=name)


def labels(request):
    """For the judge: the text of each attempt, by its label."""
    return dict(re.findall(r"Label: (\w)\n(.*?)</attempt>", request.messages[0].text, re.DOTALL))
