"""Checkpoints without an agent around them."""

import contextlib
from pathlib import Path

from peterlite import configure
from peterlite._core.risk import Effect, Risk, summed
from peterlite._system import settings
from peterlite._workspace.undo import Checkpoint, Move, restore

READS = Risk(0, frozenset({"read"}))
UNKNOWN = Risk(2, frozenset({"unlisted"}))
NATIVE = summed([Effect(3, "process", "starts a process", native=True)])


def checkpoint(workspace, folder=None):
    return Checkpoint(workspace, project=Path.cwd(), folder=folder)


def turn(workspace, *codes, risk=UNKNOWN, folder=None):
    made = checkpoint(workspace, folder)
    for code in codes:
        with made.step(code, risk):
            exec(code, workspace)
    made.finish()
    return made


def undo(*turns, force=False, preview=False):
    return restore(turns, Move(forward=False, force=force, preview=preview))


def redo(*turns, force=False):
    return restore(turns, Move(forward=True, force=force, preview=False))


def outcomes(report):
    return {item.name: item.outcome for item in report.items}


@contextlib.contextmanager
def limited(**sizes):
    configure(undo=sizes)
    try:
        yield
    finally:
        settings.reset()
