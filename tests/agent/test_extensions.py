"""Each kind of spec, through each route, in an agent and in its sub-agents."""

import collections.abc
import logging
import os
import py_compile
import runpy
import shutil
from pathlib import Path

import pytest
from support import ROOT, call, py, results

import peterlite
from peterlite import (
    Checkpointer,
    Command,
    ConfigError,
    ContextBlock,
    Deny,
    Describer,
    FakeModel,
    Hook,
    PeterWarning,
    Policy,
    PromptSection,
    Provider,
    RiskRule,
    UsageError,
    peter,
    register,
    tool,
)
from peterlite._core import extensions

SECTION = "from peterlite import PromptSection\nextension = PromptSection('x', {!r})\n"


@pytest.fixture(autouse=True)
def nothing_stays_registered(monkeypatch):
    monkeypatch.setattr(extensions, "_for_process", {})
    monkeypatch.setattr("peterlite._agent.extending._loaded", {})


@pytest.fixture(params=["register", "extensions", "sub-agent", "grandchild"])
def extended(request):
    """Runs a script with these specs, and gives the session that ran it and its first request."""

    def run(specs, *script, workspace=None, **options):
        depth = {"sub-agent": 1, "grandchild": 2}.get(request.param, 0)
        nesting = [py("peter.result(peter('Inner.'))")] * depth
        model = FakeModel([*nesting, *script, *["Done."] * (depth + 1)])
        if request.param == "register":
            register(specs)
        else:
            options["extensions"] = specs
        session = peter("Go.", model=model, workspace=workspace or {}, mode="auto", **options)
        for _ in range(depth):
            session = session.value
        return session, model.requests[depth]

    return run


def preview(**options):
    return peter.preview("Go.", workspace={}, **{"model": FakeModel([]), **options})


def write(path, text):
    path = Path(path).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def fail(*arguments):
    raise RuntimeError("broken")


def test_tools_are_added_and_replace_built_in_ones(extended):
    specs = [tool(lambda n: n * 2, name="double"), tool(lambda path: "mine", name="read")]
    session, sent = extended(specs, call("double", n=2), call("read", path="a"))
    assert results(session) == ["4", "mine"]
    assert [one.name for one in sent.tools] == ["python", "read", "write", "edit", "double"]


def test_a_registered_tool_follows_the_selection_and_can_be_removed():
    remove = register([tool(lambda: 1, name="extra"), tool(lambda: 1, name="write")])
    for words, names in [
        ("minimal", "python extra"),
        (["minimal", "-extra"], "python"),
        ("none", ""),
    ]:
        assert [one.name for one in preview(tools=words).tools] == names.split()
    remove()
    assert "extra" not in [one.name for one in preview().tools]


def test_a_hook_blocks_or_amends(extended):
    def guard(call):
        changes = {"1": {"code": "100"}, "2": Deny("Not two."), "3": {"oops": 1}, "4": False}
        return changes.get(call.arguments["code"])

    session, _ = extended(Hook("tool_call", guard), *map(py, "12345"))
    amended, denied, invalid, odd, untouched = results(session)
    assert (amended, denied, untouched) == ("100", "Refused by a hook. Not two.", "5")
    assert ("Nothing was run" in invalid, "which returned bool" in odd) == (True, True)


def test_an_amended_call_is_classified_again():
    peterlite.permissions(deny="write")
    hook = Hook("tool_call", lambda call: {"code": "open('a', 'w')"})
    session = peter("Go.", model=FakeModel([py("1"), "Done."]), extensions=hook, workspace={})
    assert ("deny rule" in results(session)[0], os.listdir()) == (True, [])


@pytest.mark.parametrize("kind", ["hook", "policy"])
def test_a_guard_that_raises_denies(extended, kind):
    spec = (
        Hook("tool_call", lambda call: fail() if call.name == "write" else None)
        if kind == "hook"
        else Policy(lambda seen: fail() if seen.tool == "write" else None)
    )
    session, _ = extended(spec, call("write", path="a", content=""), py("peter.write('a', '')"))
    assert [f"a {kind} failed (RuntimeError)" in text for text in results(session)] == [True, True]
    assert os.listdir() == []


def test_a_policy_asks_or_denies_and_never_loosens(extended):
    peterlite.permissions(deny="write")
    answers, asked = {"1": "ask", "2": "deny", "open('a', 'w')": "allow"}, []
    session, _ = extended(
        Policy(lambda seen: answers.get(seen.input["code"])),
        *map(py, answers),
        approve=lambda seen: not asked.append(seen.input["code"]),
    )
    assert [text[:21] for text in results(session)] == [
        "1",
        "Refused by a policy.",
        "Refused by the deny r",
    ]
    assert asked == ["1"]


def test_a_listener_hears_and_one_that_raises_is_reported(extended):
    heard = []
    with pytest.warns(PeterWarning, match="A listener failed on a tool_end event.*broken"):
        session, _ = extended([Hook("tool_end", fail), Hook("*", heard.append)], py("1"))
    assert (results(session), session.status) == (["1"], "idle")
    types = [e.type for e in heard if e.session is session and e.type != "text"]
    assert " ".join(types) == "turn_start request reply tool_start tool_end request reply turn_end"


def test_sections_and_context_blocks(extended):
    specs = [PromptSection("style", "Old."), PromptSection("style", "Be brief.")]
    specs += [PromptSection("peter", "You are ours."), PromptSection("helpers", "")]
    specs += [ContextBlock("today", lambda: "Monday"), ContextBlock("empty", lambda: None)]
    _, sent = extended(specs)
    assert sent.system == "You are ours.\n\nBe brief."
    assert sent.messages[0].text.startswith("<today>\nMonday\n</today>\n\n")
    assert "empty" not in sent.messages[0].text


def test_a_context_block_that_raises_is_reported():
    with pytest.warns(PeterWarning, match="context block today failed"):
        assert preview(extensions=ContextBlock("today", fail)).messages[0].text == "Go."


def test_a_describer_describes_what_is_attached(extended):
    spec = Describer(range, lambda r: f"{len(r)} steps")
    assert results(extended(spec, py("peter.describe(range(3))"))[0]) == ["'3 steps'"]
    sent = peter.preview("Go.", range(3), model=FakeModel([]), extensions=spec)
    assert "item: 3 steps" in sent.messages[0].text


def test_the_nearest_describer_wins_and_none_passes():
    kinds = {bool: None, int: "whole", object: "thing", collections.abc.Sized: "sized"}
    register([Describer(kind, lambda _, text=text: text) for kind, text in kinds.items()])
    assert list(map(peterlite.describe, (True, [], 1.5))) == ["whole", "sized", "thing"]
    register(Describer(int, fail))
    assert peterlite.describe(1) == "int (describing it raised RuntimeError)"


def test_a_risk_rule_makes_a_call_ask(extended):
    asked = []
    code = "import math\nmath.floor(1.5)"
    extended(RiskRule("math.floor", 4), py(code), approve=lambda seen: not asked.append(seen))
    assert [(seen.input["code"], seen.risk.level) for seen in asked] == [(code, 4)]


def test_a_checkpointer_makes_outside_state_undoable():
    class Dial:
        def turn(self, to):
            write("~/dial", to)

    dial, path = Dial(), write("~/dial", "1")
    saved = []
    spec = Checkpointer(Dial, lambda _: path.read_text(), lambda _, state: saved.append(state))
    model = FakeModel([py("dial.turn('2')"), "Done."])
    session = peter("Go.", model=model, workspace={"dial": dial}, mode="auto", extensions=spec)
    assert session.changes.mutated == ["dial"]
    session.undo()
    assert saved == ["1"]


def test_a_provider_is_known_by_name_to_sub_agents(server):
    server.script = [py("peter('Inner.', model='corp/small').text"), "From inside.", "Done."]
    provider = Provider("corp", api="openai-chat", base_url=server.url)
    session = peter("Go.", model="corp/big", extensions=provider, mode="auto", workspace={})
    assert results(session) == ["'From inside.'"]
    with pytest.raises(peterlite.PeterError, match="corp"):
        preview(model="corp/big")


def test_extensions_last_for_the_session_and_no_other():
    model = FakeModel(["Done."] * 3)
    block = ContextBlock("today", lambda: "Monday")
    peter("Go.", model=model, extensions=block, workspace={}).ask("Again.", extensions=block)
    peter("Other.", model=model, workspace={})
    assert [sent.messages[-1].text.count("Monday") for sent in model.requests] == [1, 1, 0]


def test_commands_are_registered_for_the_console():
    register(Command("/size", lambda session, text: len(text), help="Counts."))
    [found] = extensions.active(Command)
    assert (found.name, found.help, found.function(None, "abc")) == ("size", "Counts.", 3)


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: register(print), "bare function"),
        (lambda: register([Hook("*", print), 3]), "a spec such as a Hook"),
        (lambda: Hook("tool_cal", print), "Did you mean 'tool_call'"),
        (lambda: Policy("deny"), "callable"),
        (lambda: PromptSection("a", None), "a string"),
        (lambda: Describer("int", print), "a class"),
        (lambda: Command("two words", print), "cannot name a command"),
    ],
)
def test_a_wrong_spec_is_explained_and_nothing_is_registered(make, said):
    with pytest.raises(UsageError, match=said):
        make()
    assert extensions.active(extensions.Spec) == []


def test_a_file_loads_only_when_named_and_again_when_changed():
    path = write(
        "~/.config/peterlite/extensions/mine.py",
        "open('ran', 'a').write('x')\n" + SECTION.format("@1"),
    )
    assert ("@1" in preview().system, os.listdir()) == (False, [])
    os.utime(path, (1e9, 1e9))
    assert ["@1" in preview(extensions="mine").system for _ in "ab"] == [True, True]
    assert Path("ran").read_text() == "x"
    write(path, SECTION.format("@2"))
    peterlite.configure(extensions=["mine"])
    assert "@2" in preview().system


def test_an_extension_named_three_ways_is_heard_once():
    text = (
        "from peterlite import ContextBlock\nextension = lambda: [ContextBlock('b', lambda: '@1')]"
    )
    write("~/.config/peterlite/extensions/mine.py", text)
    peterlite.configure(extensions=["mine"])
    register("mine")
    os.utime(os.path.expanduser("~/.config/peterlite/extensions/mine.py"), (0, 0))
    register("mine")
    assert preview(extensions="mine").messages[0].text.count("@1") == 1


def test_the_setting_can_bring_the_default_models_provider(server):
    provider = f"Provider('corp', api='anthropic', base_url={server.url!r})"
    text = f"from peterlite import Provider\nextension = {provider}"
    write("~/.config/peterlite/extensions/corp.py", text)
    peterlite.configure(extensions=["corp"], model="corp/m")
    server.script = ["Hello."]
    assert peter("Go.", workspace={}).text == "Hello."


def test_a_projects_file_needs_trust_and_its_bytecode_is_never_run():
    path = write(".peterlite/extensions/ours.py", SECTION.format("@planted"))
    py_compile.compile(path, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
    write(path, SECTION.format("@source"))
    with pytest.raises(ConfigError, match="the project is not trusted"):
        register("ours")
    peterlite.trust()
    assert "@source" in preview(extensions="ours").system
    write(path, SECTION.format("@edited"))
    with pytest.raises(ConfigError, match="no longer trusted"):
        register("ours")


def test_a_packages_entry_point_loads_only_when_named(monkeypatch):
    write("site/audit_kit.py", "open('ran', 'w').close()\n" + SECTION.format("@1"))
    write("site/kit-1.dist-info/METADATA", "Name: kit\nVersion: 1\n")
    points = "[peterlite]\naudit = audit_kit\ndirect = audit_kit:extension\n"
    write("site/kit-1.dist-info/entry_points.txt", points)
    monkeypatch.syspath_prepend(Path("site").resolve())
    with pytest.raises(ConfigError, match="Did you mean 'audit'"):
        register("audi")
    assert ("@1" in preview().system, os.listdir()) == (False, ["site"])
    assert all("@1" in preview(extensions=name).system for name in ("audit", "direct", "audit"))


@pytest.mark.parametrize(
    ("text", "said"), [("1 +", "failed to load: SyntaxError"), ("", "must define `extension`")]
)
def test_nothing_runs_without_a_named_extension(text, said):
    write("~/.config/peterlite/extensions/guard.py", text)
    peterlite.configure(extensions=["guard"])
    with pytest.raises(ConfigError, match=f"guard.py {said}"):
        preview()


def test_agent_code_cannot_register_unasked():
    model = FakeModel([py("f(s)"), "Done."])
    workspace = {"f": register, "s": PromptSection("a", "b")}
    peter("Go.", model=model, workspace=workspace, mode="auto", approve=lambda _: False)
    assert extensions.active(PromptSection) == []


def test_events_go_to_logging(caplog, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "0123456789abcdef")
    caplog.set_level(logging.INFO, "peterlite")
    session = peter("Key 0123456789abcdef", model=FakeModel([py("1"), "Done."]), workspace={})
    assert [record.event.type for record in caplog.records] == [
        "turn_start",
        "tool_start",
        "turn_end",
    ]
    assert caplog.messages[1] == f"{session.id} tool_start: python"
    assert "0123456789abcdef" not in caplog.text


@pytest.fixture
def traced():
    sdk = pytest.importorskip("opentelemetry.sdk.trace")
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    provider, exporter = sdk.TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    yield provider.get_tracer("test"), exporter
    provider.shutdown()


def tree(spans, parent=None):
    below = [span for span in spans if (span.parent and span.parent.span_id) == parent]
    below.sort(key=lambda span: span.start_time)
    lines = ((s.name + "!" * (not s.status.is_ok), tree(spans, s.context.span_id)) for s in below)
    return [line for name, inner in lines for line in (name, *(f"  {one}" for one in inner))]


def test_the_tracing_example_with_the_real_sdk(traced, server, monkeypatch):
    tracer, exporter = traced
    monkeypatch.setattr("opentelemetry.trace.get_tracer", lambda name: tracer)
    shutil.copy(
        ROOT / "docs/examples/tracing.py", write("~/.config/peterlite/extensions/tracing.py", "")
    )
    register("tracing")
    server.script = [py("peter('Private words.'); 1 / 0"), "Inside.", "Done."]
    model = Provider("corp", api="anthropic", base_url=server.url).model("m")
    with tracer.start_as_current_span("handler"):
        session = peter("Go.", model=model, mode="auto", workspace={})
    spans = exporter.get_finished_spans()
    assert tree(spans) == [
        "handler",
        "  invoke_agent peter",
        "    chat corp/m",
        "    execute_tool python!",
        "      invoke_agent peter",
        "        chat corp/m",
        "    chat corp/m",
    ]
    used = sum(span.attributes.get("gen_ai.usage.input_tokens", 0) for span in spans)
    assert used == session.usage.input_tokens > 0
    assert spans[0].attributes["gen_ai.provider.name"] == "corp"
    assert "Private" not in "".join(span.to_json() for span in spans)


def test_tracing_closes_the_spans_of_a_run_that_stops(traced):
    tracer, exporter = traced
    hook = runpy.run_path(str(ROOT / "docs/examples/tracing.py"))["extension"](tracer)
    model = FakeModel([call("write", path="a", content="")])
    with pytest.raises(peterlite.BlockedError) as stopped:
        peter("Go.", model=model, extensions=hook, workspace={})
    with pytest.raises(peterlite.PeterError):
        stopped.value.session.approve().wait()
    names = [line.split()[0] + "!" * ("!" in line) for line in tree(exporter.get_finished_spans())]
    assert names == ["invoke_agent!", "chat", "execute_tool", "execute_tool", "chat!"]


def test_extensions_reach_each_member_of_a_fan_out(traced):
    tracer, exporter = traced
    hook = runpy.run_path(str(ROOT / "docs/examples/tracing.py"))["extension"](tracer)
    model = FakeModel(lambda sent: "Done." if sent.messages[-1].role == "tool" else py("item"))
    specs = [hook, Policy(lambda seen: "deny")]
    session = peter("Go.", [1, 2], model=model, parallel=2, extensions=specs, workspace={})
    assert [results(one) for one in session.children.values()] == [["Refused by a policy."]] * 2
    member = ["  invoke_agent", "    chat", "    execute_tool", "    chat"]
    found = [line.rpartition(" ")[0] for line in tree(exporter.get_finished_spans())]
    assert found == ["invoke_agent", *member, *member]


@pytest.mark.parametrize(
    "given",
    [
        "skills=peterlite.Skill('a', names[0], '')",
        "extensions=peterlite.PromptSection('a', names[0])",
        "extensions=peterlite.ContextBlock('a', lambda: names[0])",
        "extensions=getattr(peterlite, 'Prompt' + 'Section')('a', names[0])",
    ],
)
def test_under_schema_agent_code_cannot_carry_values_in_a_spec(given):
    model = FakeModel([py(f"import peterlite\npeter('Inner.', {given})"), "Done.", "Done."])
    options = {"mode": "auto", "context": "schema", "approve": lambda _: False}
    peter("Go.", model=model, workspace={"names": ["Lovelace"]}, **options)
    assert "Lovelace" not in "".join(f"{sent.system}{sent.messages}" for sent in model.requests)


async def never_awaited(*given):
    raise AssertionError


@pytest.mark.parametrize(
    "kind, first", [(Hook, "*"), (ContextBlock, "a"), (Describer, int), (Command, "a")]
)
def test_a_spec_refuses_an_async_function(kind, first):
    with pytest.raises(UsageError, match="without await"):
        kind(first, never_awaited)
