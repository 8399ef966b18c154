"""What a turn did to objects, files and the process, and how to take it back."""

from ..changes import Changes
from .checkpoint import Checkpoint, foreseen, restore
from .checkpointer import Checkpointer
from .report import Item, Report

__all__ = ["Changes", "Checkpoint", "Checkpointer", "Item", "Report", "foreseen", "restore"]
