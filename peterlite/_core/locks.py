"""Locks for module-level state, which a forked child must not inherit in a held state."""

from __future__ import annotations

import os
import threading


def process_lock() -> threading.RLock:
    """Make a reentrant lock that is free again in a forked child, whichever thread held it."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]
    return lock
