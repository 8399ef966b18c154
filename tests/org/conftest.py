import pytest
from support.standing import hold as hold

from peterlite import Org


@pytest.fixture
def reopen(hold):
    """Closes the Org, if one is open, and opens its folder. Its events are in `.events`."""
    opened = []

    def reopen(**options):
        for org in opened:
            org.close()
        events = []
        opened.append(Org("org", on_event=events.append, **options))
        opened[-1].events = events
        return opened[-1]

    yield reopen
    hold.release()
    for org in opened:
        org.close()


@pytest.fixture
def org(reopen):
    return reopen()
