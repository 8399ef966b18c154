"""Which soil grows the tallest seedlings? Run: python -m peterlite docs/examples/seedlings.py

The data is made up, and the model's replies in cassettes/seedlings.jsonl were scripted, not
recorded from a model. The code in them really runs, on the CSV as it is now.
"""

import csv
from pathlib import Path

from peterlite import peter

with open(Path(__file__).with_name("seedlings.csv"), newline="", encoding="utf-8") as file:
    pots = list(csv.DictReader(file))

s = peter("What is the mean height in each soil?", pots, returns=dict[str, float], mode="auto")

print(f"{s.text}\n\nThe code that ran:\n\n{s.code}\n\ns.value is {s.value}")
