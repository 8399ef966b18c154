"""Sandboxed sessions whose model runs the code that a test gives it."""

import pytest
from support import py

from peterlite import FakeModel, peter
from peterlite._features.sandbox import kernel, tool


@pytest.fixture
def enforced():
    if why := kernel.obstacle():
        pytest.skip(f"the sandbox cannot be enforced: {why}")
    yield
    for conversation in list(tool._workers):
        tool.end_worker(conversation)


@pytest.fixture
def run(enforced):
    """Runs steps in a new session, or in `session`. `.said` has each step's result."""

    def run(*steps, session=None, **options):
        replies = [py(step) if isinstance(step, str) else step for step in steps]
        options["model"] = FakeModel([*replies, "Done."])
        known = len(session.messages) if session else 0
        s = (
            session.ask("Go.", **options)
            if session
            else peter("Go.", **{"sandbox": True} | options)
        )
        s.said = [message.text for message in s.messages[known:] if message.role == "tool"]
        return s

    return run
