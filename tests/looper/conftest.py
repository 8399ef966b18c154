import pytest
from support.standing import hold as hold

from peterlite import Looper


@pytest.fixture
def make(hold):
    """Makes loopers whose events are in `.events`, and closes them."""
    made = []

    def make(model, tools=(), store=None, **options):
        events = []
        made.append(Looper(model, tools, store, events.append, **options))
        made[-1].events = events
        made[-1].failures = lambda: [(e.thread, e.problem.code) for e in events if e.problem]
        return made[-1]

    yield make
    hold.release()
    for looper in made:
        looper.close()
