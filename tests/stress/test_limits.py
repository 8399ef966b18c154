"""Input far larger or deeper than real use gets a result or a clear refusal."""

import json

import pytest
from support import act, py, results

from peterlite import ProviderError, Reply, UsageError, cassette, peter


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


def test_deep_arguments_are_not_run_and_the_run_goes_on(server):
    server.script = [py("xs.append(1)", note=nested(600)), "Done."]
    with cassette("c.jsonl"):
        s = peter("Go.", model=server.model(), mode="auto", workspace={"xs": []})
    assert results(s) == ["Nothing was run. The arguments nest over 100 deep."]


def test_deep_reasoning_is_refused():
    class Deep:
        name = "deep"

        def stream(self, request):
            yield Reply("Done.", opaque={"signed": nested(600)})

    with pytest.raises(ProviderError, match="over 100 deep"):
        peter("Go.", model=Deep())


def test_a_deep_schema_is_refused():
    schema = {}
    for _ in range(2000):
        schema = {"items": schema}
    with pytest.raises(UsageError, match="over 100 deep"):
        act(returns=schema)
