"""Analysis questions with known answers, in the form of InfiAgent-DABench, and its scoring rule."""

import json
import random
import re
import sys
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Task:
    id: str
    level: str
    prompt: str
    table: Path
    answers: dict[str, str]

    def is_right(self, text: str) -> bool:
        """Tell whether `text` holds `@name[value]` for every answer. Numbers compare as numbers."""
        given = dict(re.findall(r"@(\w+)\[(.*?)\]", text))
        return all(name in given and _same(given[name], v) for name, v in self.answers.items())


def read_tasks(folder: Path) -> list[Task]:
    """Read `tasks.jsonl`, in an order that is shuffled but always the same."""
    listing = folder / "tasks.jsonl"
    if not listing.is_file():
        sys.exit(f"{listing} does not exist. Name a folder with tasks.jsonl and tables/ in it.")
    tasks = []
    for number, line in enumerate(listing.read_text("utf-8-sig").split("\n"), 1):
        try:
            if line.strip():
                tasks.append(_task(json.loads(line), folder))
        except (ValueError, KeyError, TypeError) as error:
            sys.exit(f"Line {number} of {listing} is not a task: {error!r}")
    random.Random(0).shuffle(tasks)
    return tasks


def _task(fields: dict, folder: Path) -> Task:
    prompt = "{question}\n\nConstraints: {constraints}\n\nAnswer format: {format}".format(**fields)
    answers = {name: str(value) for name, value in fields["answers"]}
    table = folder / "tables" / fields["file_name"]
    return Task(str(fields["id"]), fields["level"].lower(), prompt, table, answers)


def _same(given: str, wanted: str) -> bool:
    try:
        return given == wanted or abs(float(given) - float(wanted)) < 1e-6
    except ValueError:
        return False
