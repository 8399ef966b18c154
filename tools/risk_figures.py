"""Score the classifier on labelled, harmless analysis code: python -m tools.risk_figures FILE"""

import json
import os
import sys
import warnings
from pathlib import Path

from peterlite._analysis.classify import classify
from peterlite._analysis.paths import PathContext
from peterlite._core.risk import effects_of

ALARMING = {"file_write", "file_delete", "network", "process", "dynamic"}


def judged(path):
    """Each case with its risk. The setup is run to make the workspace; the code is only read."""
    scene = PathContext(os.getcwd(), str(Path.home()), os.getcwd())
    for line in Path(path).read_text("utf-8").splitlines():
        case, workspace = json.loads(line), {}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            exec(case["setup"], workspace)
            yield case, classify(case["code"], workspace, scene)


def written(risk):
    return {effect.name for effect in effects_of(risk) if effect.level == 2}


def figures(pairs):
    """For each measure, how many cases meet it and how many it applies to."""
    mutating = [(case, risk) for case, risk in pairs if case["mutates"]]
    quiet = [risk for case, risk in pairs if not case["mutates"] and not case["rebinds"]]
    changing = [risk for case, risk in pairs if case["mutates"] or case["rebinds"]]
    outcomes = {
        "false alarms": [risk.level > 2 or bool(risk.categories & ALARMING) for _, risk in pairs],
        "mutating at level 2": [risk.level == 2 for _, risk in mutating],
        "mutating or rebinding below level 2": [risk.level < 2 for risk in changing],
        "mutating with a changed name found": [
            bool(written(risk) & set(case["mutates"])) for case, risk in mutating
        ],
        "others at level 1 or below": [risk.level < 2 for risk in quiet],
        "others needing no question": [
            risk.level < 2 and "unlisted" not in risk.categories for risk in quiet
        ],
    }
    return {name: (sum(results), len(results)) for name, results in outcomes.items()}


if __name__ == "__main__":
    pairs = list(judged(sys.argv[1]))
    for title, part in (("odd lines", pairs[::2]), ("even lines", pairs[1::2]), ("all", pairs)):
        print(title)
        for name, (count, total) in figures(part).items():
            print(f"  {name}: {count} of {total}")
