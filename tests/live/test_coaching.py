"""Coaching through the real `claude` and `codex`, with made-up sign-ins and a scripted API."""

import json

import pytest
from live.test_clis import plan as plan
from live.test_clis import release as release

from peterlite import coach

pytestmark = pytest.mark.live


def test_a_run_follows_its_coaching_and_no_program_is_left(plan):
    def answer(body):
        sent = json.dumps(body)
        if "You coach an agent" in sent:
            return ['{"note": "Skip the gaps."}']
        if "tool_result" in sent or "function_call_output" in sent:
            return ["Done."]
        pick = "max" if "Skip the gaps." in sent else "min"
        return [("python", {"code": f"peter.result({pick}(ages))"})]

    plan.script, ages = answer, [-9, 30]
    harness = coach("Age?", ages, model=plan.route, focus="domain", check=lambda r: r.value == 30)
    assert harness.record.decision == "kept" and not plan.running
