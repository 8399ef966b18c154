"""Input far larger or deeper than real use gets a result or a clear refusal."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import act, call, py, results, unreachable

from peterlite import (
    PeterWarning,
    ProviderError,
    Reply,
    UsageError,
    blocks,
    cassette,
    decide,
    permissions,
    peter,
    trust,
)
from peterlite._analysis.classify import classify_shell
from peterlite._permissions.policy import current_path_context
from peterlite._system import globs, jsonrpc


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


def test_a_deep_message_from_a_server_is_refused():
    with pytest.raises(jsonrpc.RpcError, match="over 100 deep"):
        jsonrpc.decode(json.dumps({"result": nested(600)}))


def test_a_skill_with_deep_front_matter_is_skipped():
    skill = Path(".agents/skills/a/SKILL.md")
    skill.parent.mkdir(parents=True)
    skill.write_text("---\n" + "".join(" " * n + "k:\n" for n in range(1000)) + "---\n")
    trust()
    with pytest.warns(PeterWarning, match="over 20 deep"):
        assert act().text == "Done."


def test_globs_of_many_stars_still_end():
    """As one regular expression, each of these would outlast the machine."""
    glob, name = "*a" * 40 + "b", "a" * 200
    permissions(deny=[f"write({glob})"])
    act(*(call("write", path=path, content="") for path in (name, f"{name}b")))
    assert [path.name for path in Path().iterdir()] == [name]
    Path(f"{name}b").touch()
    assert list(peter.find(glob)) == [f"{name}b"]
    Path(".gitignore").write_text(glob)
    with pytest.warns(PeterWarning, match="git ignores"):
        assert list(peter.find("a*")) == [name]


@pytest.mark.parametrize("glob", ["{a,b}" * 40, "{a," * 12 + "b" + "}" * 12])
def test_braces_for_too_many_globs_are_refused(glob):
    with pytest.raises(UsageError, match="over 1,000 globs"):
        peter.find(glob)


def test_a_very_long_line_of_a_gitignore_is_skipped():
    Path("a").touch()
    Path(".gitignore").write_text("*" * 1001)
    assert list(peter.find("a")) == ["a"]


def test_a_shell_command_of_many_braces_still_ends():
    """Looking ahead from each brace to the end took cubic time."""
    assert classify_shell("rm " + "{a," * 20_000, current_path_context()).level >= 3


def test_a_very_long_glob_in_a_shell_command_is_not_expanded():
    assert (
        "a glob is too long"
        in classify_shell("cat " + "[" * 300, current_path_context()).findings[0]
    )


@pytest.mark.parametrize("files", ["[" * 300, "a " * 300])
def test_too_much_to_read_does_not_hide_the_next_command(files):
    assert classify_shell(f"cat {files}; rm -rf ~", current_path_context()).level == 4


@given(
    st.lists(st.sampled_from(["a", "/", "[^/]", *globs._STRETCHING]), min_size=4, max_size=8),
    st.text("ab/", max_size=8),
)
def test_many_stars_match_as_one_expression_would(pieces, text):
    assert bool(globs.matcher(pieces)(text)) == bool(re.fullmatch("".join(pieces), text))


def test_a_deep_notebook_is_refused():
    Path("n.ipynb").write_text("[" * 100_000)
    with pytest.raises(UsageError, match="over 100 deep"):
        blocks("n.ipynb")


def test_deep_data_for_an_app_is_refused_before_it_is_stored():
    with pytest.raises(UsageError, match="nested too deeply"):
        peter.app("a", {"tree": nested(100)}, files={"index.html": ""})


def test_an_input_that_holds_itself_is_refused():
    row = {}
    row["parent"] = row
    with pytest.raises(UsageError, match="holds itself"):
        decide("Is it?", row, model=unreachable())
