"""Write the example's cassette from scripted replies: python -m tools.script_example"""

import runpy
from pathlib import Path

from peterlite import FakeModel, cassette, configure

EXAMPLE = Path(__file__).resolve().parent.parent / "docs" / "examples" / "seedlings.py"
LOOK = 'print(sum(not pot["height_cm"] for pot in pots), "of", len(pots), "have no height")'
COMPUTE = """\
from statistics import mean

heights = {}
for pot in pots:
    if pot["height_cm"]:
        heights.setdefault(pot["soil"], []).append(float(pot["height_cm"]))
peter.result({soil: round(mean(values), 1) for soil, values in heights.items()})"""
ANSWER = "Compost is tallest, then loam, then sand. I left out 3 of 36 pots that have no height."

if __name__ == "__main__":
    calls = [{"tool": "python", "input": {"code": code}} for code in (LOOK, COMPUTE)]
    configure(model=FakeModel([*calls, ANSWER], name="scripted"))
    with cassette(EXAMPLE.parent / "cassettes" / "seedlings.jsonl", replay="record"):
        runpy.run_path(str(EXAMPLE), run_name="__main__")
