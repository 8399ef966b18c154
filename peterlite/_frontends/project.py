"""The `init` command."""

from __future__ import annotations

import argparse

from .._system import places, project
from .terminal import say, show


def add_init(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `peterlite init`."""
    parser.add_argument("path", nargs="?", help="the project's folder (default: this one)")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument(
        "--trust",
        action="store_true",
        help="let its settings, extensions, agents and MCP servers apply, as they are now",
    )
    choice.add_argument("--untrust", action="store_true", help="take that back, and make nothing")
    parser.set_defaults(handler=_init)


def _init(arguments: argparse.Namespace) -> int:
    path = arguments.path or "."
    if arguments.untrust:
        show(f"{project.trust(path, revoke=True)} is not trusted.")
        return 0
    around = places.project_root(path)
    is_inside = (around / places.FOLDER).is_dir()
    # Trusting from a subfolder must not start a new project there, which would hide the rules.
    if not (arguments.trust and is_inside and arguments.path is None):
        folder = project.init(path)
        show(f"{folder} is ready.")
        if is_inside and folder.parent != around:
            say(f"the settings and rules of {around} no longer apply in {folder.parent}")
    if arguments.trust:
        root = project.trust(path)
        show(f"{root} is trusted, until one of these changes or another is added:")
        show("\n".join(f"  {name}" for name in project.fingerprint(root)) or "  (no files yet)")
    return 0
