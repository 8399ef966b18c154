"""Modes and rules, the question put to whoever approves, and the guard on running code."""
