"""Draw the manual's pictures from real runs on a pseudo-terminal.

docs/console.svg is the console with a scripted model. docs/question.svg and docs/heights.png come
from the tutorial's recording. Run `python -m tools.console_picture` with the test dependencies.
"""

import itertools
import os
import shutil
import sys
import tempfile
from html import escape
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from support import py  # noqa: E402
from support.terminal import Terminal  # noqa: E402

COLUMNS, CELL, LINE, MARGIN = 84, 8.4, 19, 16
COLOURS = {"red": "#f47067", "green": "#6bc46d", "brown": "#daaa3f", "magenta": "#dcbdfb"}
COLOURS |= {"cyan": "#56d4dd", "brightblack": "#8b949e", "default": "#e6edf3"}
REPLIES = [
    py("print(plants.height_cm.isna().sum())"),
    py("plants = plants.dropna()"),
    py('means = plants.groupby("soil").height_cm.mean().round(1)\nmeans'),
    "Seedlings grew tallest in **compost**. I dropped the rows with no height, and the\n"
    "mean for each soil is in `means`.",
]
PROGRAM = f"""
import pandas as pd
from peterlite import FakeModel, peter
plants = pd.read_csv({str(ROOT / "docs/examples/seedlings.csv")!r})
peter(model=FakeModel({REPLIES!r}, name="scripted"))
"""


class Dimming(Terminal):
    """The emulator has no faint text, so it is told that faint is grey."""

    def feed(self, data):
        super().feed(data.replace(b"\x1b[2m", b"\x1b[90m"))


def draw(terminal, title, first=0):
    """Return the screen as SVG, from row `first` on."""
    parts = []
    lines = terminal.lines[first:]
    for y, line in enumerate(lines):
        cells = [(x, terminal.screen.buffer[first + y][x]) for x in range(len(line))]
        for (colour, bold), run in itertools.groupby(cells, lambda c: (c[1].fg, c[1].bold)):
            # Each character is placed, so that columns line up in whatever font is at hand.
            if inked := [(x, cell.data) for x, cell in run if cell.data != " "]:
                places = " ".join(f"{MARGIN + x * CELL:.0f}" for x, _ in inked)
                text, weight = "".join(data for _, data in inked), ' font-weight="bold"' * bold
                parts.append(
                    f'<text x="{places}" y="{MARGIN + 14 + y * LINE}" fill="{COLOURS[colour]}"'
                    f"{weight}>{escape(text)}</text>"
                )
    width, height = COLUMNS * CELL + 2 * MARGIN, len(lines) * LINE + 2 * MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height}" '
            'font-family="Menlo, Consolas, DejaVu Sans Mono, monospace" font-size="14">',
            f"<title>{title}</title>",
            '<rect width="100%" height="100%" rx="8" fill="#161b22"/>',
            *parts,
            "</svg>\n",
        ]
    )


def console(environment):
    with Dimming("-c", PROGRAM, columns=COLUMNS, environment=environment) as terminal:
        terminal.prompt().type("Which soil suits @plants best? Drop incomplete rows.\r")
        terminal.see("Allow it?").type("y\r").see("4 requests").prompt()
        terminal.type("!means.to_dict()\r").see("'sand'").prompt()
        terminal.type("/undo\r").see("0 turns").prompt()
        picture = draw(terminal, "The peterlite console: a real run, with a scripted model")
    (ROOT / "docs/console.svg").write_text(picture, "utf-8")


def tutorial(environment):
    shutil.copytree(ROOT / "docs/examples", ".", dirs_exist_ok=True)
    command = ("-m", "peterlite", "tutorial.py")
    with Dimming(*command, columns=COLUMNS, environment=environment) as terminal:
        terminal.see("Allow it?")
        first = next(y for y, line in enumerate(terminal.lines) if "wants to" in line)
        picture = draw(terminal, "A question with its data diff", first)
        terminal.type("y\r").status()
    (ROOT / "docs/question.svg").write_text(picture, "utf-8")
    shutil.copy("heights.png", ROOT / "docs")


def main():
    with tempfile.TemporaryDirectory() as home:
        os.chdir(home)
        environment = {"HOME": home, "PYTHONPATH": str(ROOT), "MPLBACKEND": "Agg"}
        console(environment)
        tutorial(environment)
        os.chdir(ROOT)


if __name__ == "__main__":
    main()
