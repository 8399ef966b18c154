"""Which soil grows the tallest seedlings? Run: python -m peterlite docs/examples/seedlings.py

The data is made up. The replies in cassettes/seedlings.jsonl were recorded from SmolLM3-3B on
llama.cpp. The code in them really runs, on the CSV as it is now.
"""

import csv
from pathlib import Path

from peterlite import peter

with open(Path(__file__).with_name("seedlings.csv"), newline="", encoding="utf-8") as file:
    pots = list(csv.DictReader(file))

prompt = "Loop over pots in plain Python to find the mean height_cm in each soil. Skip empty ones."
s = peter(prompt, pots, returns=dict[str, float], mode="auto")

print(f"{s.text}\n\nThe code that ran:\n\n{s.code}\n\ns.value is {s.value}")
