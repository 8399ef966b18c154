"""Threads, work, routing and places, over the core's turn loop."""

from .looper import Looper as Looper
