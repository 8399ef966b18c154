"""Record what a turn did to objects, files and the process, and take it back."""

from ..changes import Changes
from .checkpoint import Checkpoint, irreversible_effects, restore, tell_other_sessions
from .checkpointer import Checkpointer
from .report import Item, Move, Report
from .step import Conditions, ObservedStep

__all__ = [
    "Changes",
    "Checkpoint",
    "Checkpointer",
    "Conditions",
    "Item",
    "Move",
    "ObservedStep",
    "Report",
    "irreversible_effects",
    "restore",
    "tell_other_sessions",
]
