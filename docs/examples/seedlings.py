"""Ask, approve and undo, with no key. Run: python -m peterlite docs/examples/seedlings.py

The heights are made up. The replies in cassettes/seedlings.jsonl were recorded from SmolLM3-3B,
with `tool_calling=False`. The code in them really runs, on the CSV as it is now.
"""

import csv
from pathlib import Path

from peterlite import peter

with open(Path(__file__).with_name("seedlings.csv"), newline="", encoding="utf-8") as file:
    heights = [float(r["height_cm"]) if r["height_cm"] else None for r in csv.DictReader(file)]


def approve(question):
    print(f"{question}\nThis script says yes.\n")
    return True


prompt = (
    "Reassign heights with a list comprehension that drops None. "
    "Then print sum(heights) / len(heights)."
)
print(f"Asking SmolLM3-3B: {prompt}\n")
s = peter(prompt, heights, approve=approve)
print(f"It answered:\n{s.text.strip()}\n")

print(f"There are {len(heights)} heights now.")
s.undo()
print(f"After s.undo() there are {len(heights)}.")
