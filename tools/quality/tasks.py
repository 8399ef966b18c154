"""Analysis questions with known answers, in the form of InfiAgent-DABench, and its scoring rule."""

import hashlib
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

    def digest(self) -> str:
        """Identify what an agent is given, so that a result is not kept for a task that changed."""
        return hashlib.sha256(self.prompt.encode() + self.table.read_bytes()).hexdigest()

    def is_right(self, text: str) -> bool:
        """Tell whether `text` holds `@name[value]` for every answer. Numbers compare as numbers."""
        given = dict(re.findall(r"@(\w+)\[(.*?)\]", text))
        return all(name in given and _same(given[name], v) for name, v in self.answers.items())


def read_tasks(folder: Path) -> list[Task]:
    """Read `tasks.jsonl`, in an order that is shuffled but always the same."""
    listing = folder / "tasks.jsonl"
    if not listing.is_file():
        sys.exit(f"{listing} does not exist. Name a folder with tasks.jsonl and tables/ in it.")
    tasks: list[Task] = []
    for number, line in enumerate(listing.read_text("utf-8-sig").split("\n"), 1):
        if not line.strip():
            continue
        try:
            task = _task(json.loads(line), folder)
            if any(task.id.lower() == other.id.lower() for other in tasks):
                raise ValueError(f"an earlier task also has the id {task.id}")
        except KeyError as error:
            sys.exit(f"Line {number} of {listing} lacks the field {error}.")
        except json.JSONDecodeError as error:
            sys.exit(f"Line {number} of {listing} must be one JSON object: {error.msg}.")
        except (ValueError, TypeError) as error:
            sys.exit(f"Line {number} of {listing} is not a task: {error}")
        tasks.append(task)
    random.Random(0).shuffle(tasks)
    return tasks


def _task(fields: dict, folder: Path) -> Task:
    parts = [fields["question"]]
    if fields.get("constraints"):
        parts.append(f"Constraints: {fields['constraints']}")
    parts.append(f"Answer format: {fields['format']}")
    answers = {name: str(value) for name, value in dict(fields["answers"]).items()}
    if not (answers and fields["question"]):
        raise ValueError("it has no answers or no question")
    table = folder / "tables" / fields["file_name"]
    if not table.is_file():
        raise ValueError(f"{table} does not exist")
    level = str(fields["level"]).strip().lower()
    return Task(str(fields["id"]), level, "\n\n".join(parts), table, answers)


def _same(given: str, wanted: str) -> bool:
    try:
        return given == wanted or abs(float(given) - float(wanted)) < 1e-6
    except ValueError:
        return False
