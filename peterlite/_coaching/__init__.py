"""Harnesses: `tailor` makes one from parts, and `coach` improves one by trying a task."""

from .parts import Coaching, Never, Require, Review, Rules
from .tailoring import tailor

__all__ = ["Coaching", "Never", "Require", "Review", "Rules", "tailor"]
