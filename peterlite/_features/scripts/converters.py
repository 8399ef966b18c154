"""Run a document and render it as a report: a notebook by nbconvert, and a page by Quarto."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from ..._core.errors import ConfigError, UsageError
from . import formats
from .layout import Layout

_OPTION = re.compile(r"""([\w.]+)\s*=\s*("[^"]*"|'[^']*'|[^,}]+)""")
_IN_YAML = {"TRUE": "true", "T": "true", "FALSE": "false", "F": "false", "False": "false"}


def render(path: Path, to: str) -> int:
    """Write the report beside the document, in the format `to`. Return the tool's exit status."""
    file = formats.read(path.absolute())
    Layout(file)  # a damaged block fails here, with its line
    if isinstance(file, formats.MarkdownFile):
        return _with_quarto(file, to)
    if not isinstance(file, formats.NotebookFile):
        raise UsageError(f"{path} is a script. Only .ipynb, .qmd, .Rmd and .md can be rendered.")
    if not find_spec("nbconvert"):
        raise ConfigError("Rendering a notebook needs nbconvert: pip install nbconvert ipykernel.")
    return _run([sys.executable, "-m", "nbconvert", str(file.path), "--execute", f"--to={to}"])


def _with_quarto(file: formats.MarkdownFile, to: str) -> int:
    quarto = shutil.which("quarto")
    if quarto is None:
        raise ConfigError(f"Rendering {file.path.name} needs Quarto, from quarto.org, on the PATH.")
    for opening, start, _ in file.fenced():
        if re.match(r"\{\s*[rR]\b", opening[3]):
            raise UsageError(
                f"{file.path}, line {start}: this chunk is R, and a Python kernel cannot run it. "
                "Write a copy with `peterlite export`, and knit that."
            )
    options = ["--no-execute-daemon", f"--to={to}"]
    if file.path.suffix.lower() == ".qmd":
        return _run([quarto, "render", str(file.path), *options])
    # Quarto runs no code in a .md, and hands an .Rmd to knitr, where no block can be found.
    copy = file.path.with_suffix(".qmd")
    if os.path.lexists(copy):
        raise UsageError(f"{copy} is in the way of rendering {file.path.name}. Rename it.")
    try:
        copy.write_text(_as_quarto(file), "utf-8", "surrogateescape")
        return _run([quarto, "render", str(copy), *options])
    except OSError as error:
        raise ConfigError(f"{file.path} cannot be rendered: {error}.") from None
    finally:
        copy.unlink(missing_ok=True)


def _as_quarto(file: formats.MarkdownFile) -> str:
    """Return the page with Quarto's chunk headers, and knitr's options as `#|` lines."""
    lines = formats.split(file.text)
    for opening, start, _ in file.fenced():
        if file.is_python(opening[3]):
            header = [f"{opening[2]}{{python}}"]
            for name, value in _OPTION.findall(opening[3]):
                value = _IN_YAML.get(value.strip(), value)
                header.append(f"#| {name.replace('.', '-')}: {value}")
            lines[start - 1] = "\n".join(opening[1] + line for line in header)
    return "\n".join([*lines, ""])


def _run(command: list[str]) -> int:
    """Run the tool with all of our environment, since the document is the user's own code."""
    env = {"QUARTO_PYTHON": sys.executable, **os.environ}
    return subprocess.run(command, env=env).returncode
