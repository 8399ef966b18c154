import pytest

from peterlite._core.concurrency import Cancel


@pytest.fixture
def waits(monkeypatch):
    """The pauses between retries, noted instead of slept."""
    noted = []
    monkeypatch.setattr(Cancel, "sleep", lambda self, seconds: noted.append(seconds))
    return noted
