"""The front ends: command line, console, IPython, and servers. They hold no agent logic."""
