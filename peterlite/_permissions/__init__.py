"""Modes, and the question put to whoever approves."""
