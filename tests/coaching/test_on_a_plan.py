"""Coaching through a subscription's program, on stand-ins."""

import gc
import os

import pytest
from support.plans import LIMIT, RESETS_AT, Plan

from peterlite import coach

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the stand-ins are shell scripts")


@pytest.fixture(params=["claude-cli", "codex"])
def plan(request, monkeypatch, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bin")
    monkeypatch.setenv("PATH", f"{folder}:/usr/bin:/bin")
    made = Plan(request.param, folder)
    gc.disable()  # programs must end when their run does, and not at some later sweep
    try:
        with made.server:
            yield made
    finally:
        gc.enable()


def test_it_coaches_and_leaves_no_program_running(plan):
    plan.script = lambda _: ['{"note": "Be brief."}']
    assert coach("Go.", model=plan.route, focus="domain").report.suggestion.note == "Be brief."
    assert len(plan.started) == 5 and not plan.running


def test_the_plans_limit_stops_it(plan):
    plan.script = [["Done."], LIMIT]
    record = coach("Go.", model=plan.route, focus="domain").record
    assert (record.decision, record.resets_at.timestamp()) == ("stopped", RESETS_AT)
    assert len(plan.bodies) == 2 and not plan.running
