"""Models that answer every child by what it was sent, so that timing cannot matter."""

import re

from peterlite import FakeModel
from support import py


def name_in(request):
    """The child's name; None for a request that is no child's."""
    found = re.search(r"(?:Yours is|the member) '([^']*)'", request.messages[0].text)
    return found and found[1]


def scripted(*steps, **by_name):
    """Runs each step (code, or any FakeModel reply but text), then repeats the last result."""

    def answer(request):
        script = by_name.get(name_in(request), steps)
        script = script if isinstance(script, list | tuple) else [script]
        results = [message.text for message in request.messages if message.role == "tool"]
        if len(results) < len(script):
            step = script[len(results)]
            return py(step) if isinstance(step, str) else step
        return results[-1] if results else "Done."

    return FakeModel(answer)
