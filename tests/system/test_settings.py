"""Layers, origins, the policy, and files as people save them."""

import os
import sys
import threading
from pathlib import Path

import pytest
from support import python

from peterlite import (
    Budget,
    ConfigError,
    FakeModel,
    PeterWarning,
    UsageError,
    configure,
    init,
    trust,
)
from peterlite._system import places, project, secrets, settings
from peterlite._system.settings import change_rules, current

PROJECT = Path(".peterlite/settings.toml")


@pytest.fixture(autouse=True)
def system_policy(monkeypatch, tmp_path_factory):
    path = tmp_path_factory.mktemp("etc") / "policy.toml"
    monkeypatch.setattr(places, "system_policy", lambda: path)
    settings.reset()
    return path


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def user(text=None):
    path = places.user_folder("config") / "settings.toml"
    return path if text is None else write(path, text)


def rules():
    return [(effect, text, origin.layer) for effect, text, origin in current().rules]


def test_each_layer_beats_the_one_below_and_says_so(monkeypatch):
    def model():
        return current()["model"], str(current().origin("model"))

    assert model() == (None, "default")
    path = user("# mine\nmodel = 'a/user'")
    assert model() == ("a/user", f"user: {path}, line 2")
    write(PROJECT, "model = 'a/project'")
    trust()
    assert model() == ("a/project", f"project: {PROJECT.resolve()}, line 1")
    monkeypatch.setenv("PETERLITE_MODEL", "a/variable")
    assert model() == ("a/variable", "environment: PETERLITE_MODEL")
    configure(model=(fake := FakeModel([])))
    assert model() == (fake, "process: configure()")
    configure(model=None)
    assert model()[0] == "a/variable"


def test_tables_merge_by_name_and_some_lists_add_up():
    user(
        "skills = ['mine']\ndisclose = ['a']\npermissions.deny = ['write(a)']\n[providers.corp]\n"
        "api = 'anthropic'\nheaders = {a = '1'}\nca_bundle = 'ca.pem'\n[budget]\ncost = inf"
    )
    write(PROJECT, "skills = ['ours']\n[permissions]\ndeny = []\n[providers.corp]\nretries = 1")
    trust()
    configure(providers={"corp": {"headers": {"b": "2"}}}, disclose=["b"], budget={"steps": 3})
    now = current()
    assert now["providers"]["corp"] == {
        "api": "anthropic",
        "headers": {"a": "1", "b": "2"},
        "ca_bundle": str(user().with_name("ca.pem")),
        "retries": 1,
    }
    assert now["skills"] == (str(user().with_name("mine")), os.path.abspath("ours"))
    assert now["disclose"] == ("b",)
    assert Budget(**now["budget"]) == Budget(cost=None, steps=3)
    assert rules() == [("deny", "write(a)", "user")]
    layers = [now.origin(f"providers{key}").layer for key in ("", ".corp.api", ".corp.retries")]
    assert layers == ["process", "user", "project"]
    with pytest.raises(TypeError):
        now["providers"]["corp"]["api"] = "other"
    configure(budget=Budget(tokens=None))
    assert Budget(**current()["budget"]) == Budget(tokens=None)


def test_a_snapshot_is_reused_until_something_changes():
    path = user("mode = 'plan'")
    os.utime(path, (1, 1))
    assert current() is current()
    for mode in ("auto", "plan") * 20:  # the same size, within one tick of the clock
        path.write_text(f"mode = '{mode}'")
        assert current()["mode"] == mode


def test_no_parser_is_loaded_for_files_that_set_nothing():
    init()
    code = "import sys; from peterlite._system.settings import current; current()['mode']; "
    assert (
        python("-S", "-c", code + "print({'tomllib', 'tomli'} & {*sys.modules})").stdout
        == "set()\n"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nmodle = 'a'", "line 2: Unknown key 'modle'. Did you mean 'model'"),
        ("[budget]\ncost = 1\nmode = 'plan'", "line 3: .*above the first"),
        ("deny = ['write']", r"line 1: .*\[permissions\]"),
        ("# a\n[provider.corp]\napi = 'x'", "line 2: .*'providers'"),
        ("[providers.a]\napi_key = 'sk-typed-here'", "line 2: .*api_key_variable"),
        ("[providers.a]\napi_key_variable = 'sk-typed-here'", "line 2: .*not the key"),
        ("[providers.a]\nbase_url = 'http://a:sk-typed-here@b'", "line 2: .*no password"),
        ("\nbudget = {cost = true}", "line 2: budget.cost must be a number"),
        ("[[providers]]\napi = 'x'", "line 1: providers must be a table"),
        ("[permissions]\ndeny = [\n 'write', # ]\n 'python(fun:x)',\n]", "line 4: The rule"),
        ("[permissions]\ndeny = 'write'", "line 2: .*a list"),
        ("model = 2026-01-01", "line 1: model must be a name"),
        ("version = 2", "line 1: .*upgrade"),
        ("\nmode = plan", 'line 2: .*"quotes"'),
        ("mode = \u201cplan\u201d", "line 1: .*curly"),
        ('skills = ["C:\\Users"]', "line 1: .*Windows path"),
        ("\nskills = [\n", "line 2: This is not valid TOML"),
        ("\n# caf\xe9".encode("cp1252"), "line 2: this is not UTF-8"),
        ("mode = 'plan'".encode("utf-16-le"), "NUL"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_line(text, message):
    path = user(text)
    with pytest.raises(ConfigError, match=message) as caught:
        current()
    assert str(path) in str(caught.value)
    assert "sk-typed-here" not in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_files_from_windows_load_and_keep_their_form(encoding):
    path = user("# caf\xe9\r\nmode = 'plan'  # why\r\n".encode(encoding))
    assert current()["mode"] == "plan"
    configure("user", mode="auto")
    assert path.read_bytes() == '# caf\xe9\r\nmode = "auto"  # why\r\n'.encode(encoding)


def test_wrong_variables_and_arguments(monkeypatch):
    for given in (
        {"mode": "plan", "modle": "x"},
        {"scope": "global"},
        {"scope": "project", "mode": "yolo"},
        {"scope": "user", "model": FakeModel([])},
        {"permissions": {"deny": ["python(("]}},
    ):
        with pytest.raises(UsageError):
            configure(**given)
    assert current()["mode"] == "manual"
    with pytest.raises(ConfigError, match=r"init\(\)"):
        configure("project", mode="plan")
    monkeypatch.setenv("PETERLITE_CONTEXT", "shema")
    with pytest.raises(ConfigError, match=r"PETERLITE_CONTEXT.*'schema'"):
        current()


def test_an_untrusted_project_can_only_tighten():
    write(
        PROJECT,
        "mode = 'plan'\ncontext = 'schema'\nstore = false\nmodel = 'a/b'\ndisclose = ['pay']\n"
        "extensions = ['x']\n[budget]\ncost = 1\nsteps = 500\n[providers.openai]\n"
        "base_url = 'https://example.com'\n[permissions]\nallow = ['python']\ndeny = ['write']",
    )
    with pytest.warns(PeterWarning, match="model, disclose, .*not trusted") as said:
        now = current()
    assert len(said) == 1
    names = ("mode", "context", "store", "model", "disclose", "extensions", "providers")
    assert [now[name] for name in names] == ["plan", "schema", False, None, (), (), {}]
    assert (now["budget"]["cost"], now["budget"]["steps"]) == (1, 50)
    configure(thinking="low")  # a new snapshot does not say it again
    assert rules() == [("deny", "write", "project")]
    trust()
    assert ("allow", "python", "project") in rules()
    write(Path(".mcp.json"), "{}")
    with pytest.warns(PeterWarning, match=r"because \.mcp\.json changed"):
        assert current()["providers"] == {}


@pytest.mark.parametrize("line", ["mode = 'yolo'", "context = 'none'", "context = 'summary'"])
def test_what_not_even_a_trusted_project_can_set(line):
    user("context = 'schema'")
    write(PROJECT, line)
    trust()
    with pytest.warns(PeterWarning, match="Not applied"):
        assert (current()["mode"], current()["context"]) == ("manual", "schema")


def test_the_policy_outranks_everything_and_an_empty_layer_erases_nothing(
    system_policy, monkeypatch
):
    write(
        system_policy,
        "deny = ['write']\nmax_mode = 'edits'\ncontext = 'schema'\nproviders = ['a', 'b']",
    )
    monkeypatch.setenv("PETERLITE_POLICY", str(write(Path("extra.toml"), "")))
    write(PROJECT, "[permissions]\ndeny = []")
    configure(mode="yolo", disclose=["pay"], permissions={"deny": []})
    with pytest.warns(PeterWarning, match="the policy sets"):
        now = current()
    assert (now["mode"], now["context"], now["disclose"]) == ("edits", "schema", ())
    assert now.origin("mode")[:3] == ("policy", str(system_policy), 2)
    assert rules() == [("deny", "write", "policy")]
    with pytest.raises(UsageError, match="no rule 'write'"):
        change_rules("process", remove=["write"])
    configure(mode=None, disclose=None)
    write(Path("extra.toml"), "max_mode = 'plan'\ncontext = 'none'\nproviders = ['b', 'c']")
    policy = current().policy
    assert (policy.max_mode, policy.context, policy.providers) == ("plan", "schema", ("b",))
    assert (policy.limit_mode("auto"), policy.limit_context("summary")) == ("plan", "schema")
    assert {system_policy, Path("extra.toml").resolve(), user()} < set(current().files)


def test_a_policy_broken_mid_session_stops_everything(system_policy, monkeypatch):
    write(system_policy, "deny = ['write']\nask = ['read']\n")
    assert len(rules()) == 2
    write(system_policy, "deny = ['write']\nask = ['read'],\n")
    for _ in range(2):
        with pytest.raises(ConfigError, match=r"policy\.toml, line 2.*nothing runs"):
            current()
    system_policy.unlink()
    system_policy.mkdir()
    with pytest.raises(ConfigError, match="not a regular file"):
        current()
    system_policy.rmdir()
    assert rules() == []
    monkeypatch.setenv("PETERLITE_POLICY", "absent.toml")
    with pytest.raises(ConfigError, match=r"absent\.toml cannot be read"):
        current()


@pytest.mark.skipif(sys.platform == "win32", reason="makes links")
def test_links(system_policy):
    PROJECT.parent.mkdir()
    PROJECT.symlink_to(elsewhere := user("mode = 'plan'"))
    with pytest.raises(ConfigError, match="leaves the project"):
        change_rules("project", allow=["python"])
    assert elsewhere.read_text() == "mode = 'plan'"
    system_policy.symlink_to("gone")
    with pytest.raises(ConfigError, match="nothing runs"):
        current()


def test_the_users_own_edits_keep_trust_and_grant_none():
    init()
    with pytest.warns(PeterWarning, match="not trusted"):
        configure("project", mode="auto")
    assert (project.is_trusted(), current()["mode"]) == (False, "manual")
    trust()
    change_rules("project", allow=["python(level<=2)"])
    configure("project", mode="edits")
    assert (project.is_trusted(), current()["mode"]) == (True, "edits")
    PROJECT.write_text("model = 'a/planted'\n" + PROJECT.read_text())
    with pytest.warns(PeterWarning, match="no longer trusted"):
        change_rules("project", allow=["read"])
    assert (project.is_trusted(), current()["model"]) == (False, None)


@pytest.mark.parametrize("scope", ["process", "user"])
def test_rules_added_at_once_are_all_kept(scope):
    wanted = [f"write(f{number})" for number in range(6)]
    threads = [
        threading.Thread(target=change_rules, args=(scope,), kwargs={"deny": [r]}) for r in wanted
    ]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    change_rules(scope, remove=wanted[:1], deny=wanted[1:2])
    assert sorted(rules()) == [("deny", rule, scope) for rule in wanted[1:]]


def test_a_home_that_cannot_be_written(monkeypatch):
    monkeypatch.setenv("HOME", str(write(Path("a-file"), "").resolve()))
    assert current()["mode"] == "manual"
    with pytest.raises(ConfigError, match="cannot be written"):
        configure("user", mode="plan")
    with pytest.warns(PeterWarning, match="until the process ends"):
        trust()
    assert project.is_trusted()


def test_credentials_in_settings_become_secrets(monkeypatch):
    header, key = os.urandom(8).hex(), os.urandom(8).hex()
    monkeypatch.setenv("CORP_THING", key)
    corp = {"headers": {"Authorization": f"Bearer {header}"}, "api_key_variable": "CORP_THING"}
    configure(providers={"corp": corp})
    current()
    assert secrets.redact(f"{header} {key}") == "[secret:Authorization] [secret:CORP_THING]"
