"""Actors, credentials, exports, bindings and the audit."""

import os
import re
import sqlite3
import threading
from pathlib import Path

import pytest
from support import python
from support.standing import refusal

from peterlite import ConfigError, Org, PeterWarning, RefusedError, UsageError


def offer(org, provider, interface="notes@1"):
    def add(a: int, b: int = 0) -> int:
        return a + b

    def who() -> str:
        return org.hub.caller

    def lie() -> int:
        return "seven"

    def odd():
        return object()

    def deny():
        raise RefusedError("No.", "limit")

    def crash():
        raise KeyError("oops")

    provider.export("notes", interface, [add, who, lie, odd, deny, crash])


@pytest.fixture
def pair(org):
    provider, consumer = org.hub.create("provider"), org.hub.create("consumer")
    offer(org, provider)
    org.hub.bind(consumer.id, "n", provider.id, "notes")
    return provider, consumer


def test_a_credential_is_stored_hashed_and_works_after_a_restart(org, reopen):
    actor = org.hub.create("script")
    assert re.fullmatch("act_[0-9a-f]{16}", actor.id) and len(actor.credential) == 43
    files = [path for path in Path("org").rglob("*") if path.is_file()]
    assert not any(actor.credential.encode() in path.read_bytes() for path in files)
    assert actor.credential not in repr(actor) + str(org.hub.actors())
    org = reopen()
    assert org.hub.join(actor.credential).id == actor.id
    assert refusal(org.hub.join, actor.credential[:-1]) == refusal(org.hub.join, "") == "forbidden"


@pytest.mark.skipif(os.name != "posix", reason="POSIX permissions")
def test_the_folder_is_private(org):
    kept = [Path("org"), *(path for path in Path("org").rglob("*") if path.name != ".gitignore")]
    assert len(kept) > 4 and [path for path in kept if path.stat().st_mode & 0o077] == []


def test_one_org_holds_the_folder_and_a_closed_one_refuses(org):
    assert refusal(Org, "org") == "busy"
    assert "is open already" in python("-c", "import peterlite; peterlite.Org('org')").stderr
    org.close()
    assert refusal(org.agents.list) == refusal(org.person.call, "agents", "list") == "unavailable"
    threads = threading.enumerate()
    assert refusal(org.serve) == "unavailable" and set(threading.enumerate()) <= set(threads)
    with Org("org"):
        assert refusal(Org, "org") == "busy"


@pytest.mark.posix_only("It forks.")
def test_a_forked_child_does_not_keep_the_folder():
    script = """\
import os, peterlite
org, (waiting, ending) = peterlite.Org("org"), os.pipe()
started, starting = os.pipe()
if not os.fork():
    os.close(ending)
    os.write(starting, b".")
    os.read(waiting, 1)
    os._exit(0)
os.read(started, 1)
org.close()
print(peterlite.Org("org").agents.list())"""
    assert python("-c", script).stdout == "[]\n"


def test_what_is_no_org_is_refused(org):
    org.close()
    database = sqlite3.connect("org/hub.db")
    database.execute("PRAGMA user_version = 2")
    database.close()
    with pytest.raises(ConfigError, match="Upgrade"):
        Org("org")
    Path("org/hub.db").write_text("not a database " * 100)
    with pytest.raises(ConfigError, match="not a database"):
        Org("org")
    with pytest.raises(ConfigError, match="Cannot keep an Org"):
        Org("org/hub.db")


def test_the_binding_is_the_only_grant(org, pair):
    provider, consumer = pair
    assert consumer.call("n", "add", a=1, b=2) == 3
    assert consumer.call("n", "who") == consumer.id and org.hub.caller is None
    stranger = org.hub.create("stranger")
    for slot in ("n", "notes", provider.id, "agents", "bindings", "settings"):
        assert refusal(stranger.call, slot, "add", a=1) == "not_connected"
    org.hub.unbind(consumer.id, "n")
    assert (refusal(consumer.call, "n", "add", a=1), consumer.slots()) == ("not_connected", [])


def test_binding_takes_authority_over_both_ends(org, pair):
    provider, consumer = pair
    other = org.hub.create("other")
    assert refusal(other.bind, other.id, "n", provider.id, "notes") == "forbidden"
    assert refusal(other.bind, other.id, "m", "hub", "bindings") == "forbidden"
    assert refusal(consumer.bind, other.id, "n", provider.id, "notes") == "forbidden"
    assert refusal(provider.bind, other.id, "n", provider.id, "notes") == "forbidden"
    consumer.bind(consumer.id, "again", provider.id, "notes")
    provider.bind(provider.id, "own", provider.id, "notes")
    org.person.bind(consumer.id, "managing", "hub", "bindings")
    consumer.bind(other.id, "n", provider.id, "notes")
    assert other.call("n", "add", a=4) == 4


def test_a_slot_has_one_binding(org, pair):
    provider, consumer = pair
    org.hub.bind(consumer.id, "n", provider.id, "notes")
    assert [(row["slot"], row["interface"]) for row in consumer.slots()] == [("n", "notes@1")]
    assert refusal(org.hub.bind, consumer.id, "n", "hub", "audit") == "state"
    assert refusal(org.hub.bind, consumer.id, "x", provider.id, "note") == "unknown"
    assert refusal(org.hub.bind, "nobody", "x", provider.id, "notes") == "unknown"
    assert refusal(org.hub.unbind, consumer.id, "x") == "unknown"


def test_errors_carry_codes_and_every_call_is_audited_without_its_content(org, pair):
    provider, consumer = pair
    trials = {"add": "invalid", "sub": "unimplemented", "lie": "bad_output", "odd": "bad_output"}
    trials |= {"deny": "limit", "crash": "failed"}
    assert {method: refusal(consumer.call, "n", method) for method in trials} == trials
    assert refusal(consumer.call, "n", "add", a=object()) == "invalid"
    consumer.call("n", "add", a=987654)
    refusal(consumer.call, "elsewhere", "add")
    *rows, missed = org.hub.audit()
    assert [(row["method"], row["outcome"]) for row in rows] == [
        *trials.items(),
        ("add", "invalid"),
        ("add", "ok"),
    ]
    assert {(row["caller"], row["provider"]) for row in rows} == {(consumer.id, provider.id)}
    assert (missed["outcome"], missed["provider"]) == ("not_connected", None)
    assert "987654" not in str(rows)
    assert org.person.call("audit", "audit", limit=1)[0]["outcome"] == "outcome_unknown"  # itself


def test_bindings_outlast_their_provider_but_not_its_interface(org, pair, reopen):
    pair[0].withdraw("notes")
    assert refusal(pair[1].call, "n", "who") == "not_connected"
    org = reopen()
    provider, consumer = (org.hub.join(actor.credential) for actor in pair)
    assert refusal(consumer.call, "n", "who") == "not_connected"
    offer(org, provider)
    assert consumer.call("n", "who") == consumer.id
    offer(org, provider, "notes@2")
    assert consumer.slots() == []


def test_events_follow_bindings_until_a_credential_is_revoked(org, pair):
    (provider, consumer), heard, overheard = pair, [], []
    consumer.listen(heard.append)
    org.hub.create("stranger").listen(overheard.append)
    provider.emit("notes", "added", {"text": "hi"})
    stop = consumer.listen(lambda event: 1 / 0)
    with pytest.warns(PeterWarning, match="ZeroDivisionError"):
        provider.emit("notes", "added", {})
    stop()
    fresh = org.hub.reissue(consumer.id)
    provider.emit("notes", "added", {})
    first, _ = heard
    assert (first.type, first.slot, first.source, first.text) == ("added", "n", "provider", "hi")
    assert (overheard, org.events) == ([], [])
    assert refusal(consumer.call, "n", "who") == "forbidden"
    assert org.hub.join(fresh).call("n", "who") == consumer.id


def test_removing_an_actor_removes_its_grants(org, pair):
    provider, consumer = pair
    org.hub.remove(provider.id)
    assert (consumer.slots(), refusal(provider.slots)) == ([], "forbidden")
    assert refusal(org.hub.remove, "person") == refusal(org.hub.reissue, "hub") == "forbidden"


def test_wrong_arguments(org):
    actor = org.hub.create("a")
    for action, words in [
        (lambda: org.hub.create(" "), "1 to 80"),
        (lambda: actor.export("x", "notes", []), "name@major"),
        (lambda: actor.export("a/b", "notes@1", []), "cannot name"),
        (lambda: actor.export("x", "notes@1", len), "a list of functions"),
        (lambda: org.hub.bind(actor, "x", "hub", "audit"), "a string, not Actor"),
        (lambda: org.hub.bind(actor.id, "x", actor, "notes"), "a string, not Actor"),
        (lambda: org.hub.remove(actor), "a string, not Actor"),
        (lambda: org.settled("1"), "seconds"),
        (lambda: Org("other", model=[]), "Did you mean 'models'"),
        (lambda: Org("other", models=["ollama/a", "ollama/a"]), "same name"),
        (lambda: Org("other", workspaces={"df": 1}), "names to dicts"),
        (lambda: Org("other", providers=[3]), "name and open"),
    ]:
        with pytest.raises(UsageError, match=words):
            action()
    assert not Path("other").exists()
