"""Finding secrets, hiding them, loading them from .env, and cleaning files of them."""

import base64
import json
import os
import subprocess
import traceback
from pathlib import Path
from unittest import mock
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import py, unreachable

from peterlite import (
    ConfigError,
    FakeModel,
    PeterWarning,
    UsageError,
    cassette,
    load_env,
    peter,
    scrub,
)
from peterlite._system import secrets
from peterlite._system.secrets import redact, redact_error

KEY = "sk_own--4f9a8b7c6d5e4f3a2b1c"
ODD = "p@ss \"w'\\ord/\xe9+?>~1"


@pytest.fixture(autouse=True)
def environment_put_back():
    with mock.patch.dict(os.environ):
        yield


def test_names():
    secret = "OPENAI_API_KEY HF_TOKEN PGPASSWORD MYSQL_PWD AWS_ACCESS_KEY_ID db_pass API_KEY_2 "
    secret += "SECRET_KEY_BASE AWS_BEARER_TOKEN_BEDROCK jev-key GITHUB_PAT API_KEY_PROD"
    plain = "PWD OLDPWD PATH MAX_TOKENS TOKENIZERS_PARALLELISM SSH_AUTH_SOCK API_KEY_FILE MONKEY "
    plain += "PUBLIC_KEY KEYBOARD BYPASS PASSWORD_STORE_DIR"
    assert list(filter(secrets.is_secret_name, f"{secret} {plain}".split())) == secret.split()


@pytest.mark.parametrize(
    "encode",
    [str, repr, json.dumps, quote, quote_plus, lambda text: repr(text.encode())],
)
def test_escaped_spellings(encode):
    secrets.remember("ODD", ODD)
    assert redact(encode(ODD)).strip("b'\"") == "[secret:ODD]"


@pytest.mark.parametrize("before", ["", "a", "ab", "user:"])
@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode])
def test_base64_at_any_offset(before, encode):
    secrets.remember("ODD", ODD)
    for after in ("", "\n", "more"):
        cleaned = redact(encode(f"{before}{ODD}{after}".encode()).decode())
        assert len(cleaned.replace("[secret:ODD]", "")) <= 2 * len(before + after) + 4


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ("postgres://app:hunter%402024@db/x", "postgres://app:[secret:DATABASE_URL]@db/x"),
        ("postgres://postgres:postgres@db/x", "postgres://[secret:DATABASE_URL]@db/x"),
        ("redis://:pw@db", "[secret:DATABASE_URL]"),
        ("https://0123456789abcdef@db/x", "https://[secret:DATABASE_URL]@db/x"),
        ("Server=db;Pwd=hunter-2024;", "Server=db;Pwd=[secret:DATABASE_URL];"),
        ("https://db/?sig=0123456789abcdef", "https://db/?sig=[secret:DATABASE_URL]"),
        ("postgres://app@db:5432/x?key=name", "postgres://app@db:5432/x?key=name"),
    ],
)
def test_passwords_inside_variables(value, shown):
    os.environ["DATABASE_URL"] = value
    assert ("DATABASE_URL" in secrets.clean_environment()) == (value == shown)
    assert (redact(value), redact("postgres pw")) == (shown, "postgres pw")


def test_children_lose_short_secrets_and_copies_but_keep_what_they_need():
    Path("id").touch()
    os.environ.update(DB_PASSWORD="abc", A_TOKEN="postgres", COPY="x postgres", SORT_KEY="id")
    os.environ.update(PATH="/usr/lib/postgresql/bin", SSH_KEY=os.path.abspath("id"), NO_TOKEN="1")
    names = {"NO_TOKEN", "DB_PASSWORD", "A_TOKEN", "COPY", "SORT_KEY", "PATH", "SSH_KEY"}
    assert names & secrets.clean_environment().keys() == names - {"DB_PASSWORD", "A_TOKEN", "COPY"}


def test_an_unchanged_environment_is_not_searched_again():
    secrets.remember_environment()
    with mock.patch.object(secrets, "holds_secret", side_effect=AssertionError):
        secrets.remember_environment()
    os.environ["A_TOKEN"] = KEY
    secrets.remember_environment()
    assert (secrets.name_in(f"a{KEY}b"), secrets.name_in("nothing here")) == ("A_TOKEN", "")


def test_overlaps_and_markers():
    secrets.remember("A", "abcdefgh12")
    secrets.remember("B", "12345678")
    secrets.remember("proxy password", "password")
    once = redact("abcdefgh12345678 password [secret:12345678]")
    assert once == redact(once) == "[secret:A] [secret:proxy password] [secret:[secret:B]]"


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.sampled_from(
            [KEY, KEY[:20], KEY[:5], "2b1c-and-on", "-and-on", ODD, "...", ".", "…", " "]
        )
    ),
    st.integers(1, 40),
)
def test_a_stream_gives_what_the_whole_text_would(parts, size):
    for name, value in (("KEY", KEY), ("ODD", ODD), ("NEXT", "2b1c-and-on")):
        secrets.remember(name, value)
    text, stream = "".join(parts), secrets.StreamRedactor()
    shown = [stream.feed(text[at : at + size]) for at in range(0, len(text), size)]
    assert "".join(shown) + stream.flush() == redact(text)


def test_a_stream_holds_back_only_a_possible_start():
    stream = secrets.StreamRedactor()
    assert stream.feed("sk_") == "sk_"
    secrets.remember("KEY", KEY)
    shown = [stream.feed(delta) for delta in ("Use sk_ow", "a. ", KEY[:9], KEY[9:] + "!")]
    assert shown == ["Use ", "sk_owa. ", "", "[secret:KEY]!"]


class Hiding(Exception):
    def __str__(self):
        return f"failed with {KEY}"


@pytest.mark.parametrize(
    "make",
    [
        lambda: KeyError(KEY),
        lambda: ValueError({"key": KEY}, KEY.encode(), 3),
        lambda: FileNotFoundError(2, f"no {KEY}", KEY),
        lambda: SyntaxError("bad", ("f.py", 1, 1, f"x = {KEY}")),
        lambda: subprocess.CalledProcessError(1, ["curl", KEY]),
        Hiding,
    ],
)
def test_tracebacks(make):
    secrets.remember("KEY", KEY)
    inner, error = make(), RuntimeError("outer")
    kind, error.__cause__, inner.__context__, error.__notes__ = type(inner), inner, error, [KEY]
    redact_error(error)
    shown = "".join(traceback.format_exception(error))
    assert KEY not in shown + repr(inner)
    assert "[secret:KEY]" in str(inner) + str(getattr(inner, "text", ""))
    assert isinstance(inner, kind)


DOTENV = r"""# comment
export A = one two  # why
B="x # y\n\"z\"" # why
C='${A}\n'

D=${A}/${UNSET:-else}#1
E=
F="C:\new\"
G="two
lines"
H= # nothing
SET=file
"""


@pytest.mark.parametrize(
    ("encoding", "end"),
    [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-8", "\r")],
)
def test_dotenv_as_people_save_it(encoding, end):
    Path(".env").write_bytes(DOTENV.replace("\n", end).encode(encoding))
    os.environ["SET"] = "already"
    assert {name: os.environ[name] for name in load_env()} == {
        "A": "one two",
        "B": 'x # y\n"z"',
        "C": r"${A}\n",
        "D": "one two/else#1",
        "E": "",
        "F": "C:\\new\\",
        "G": "two\nlines",
        "H": "",
    }
    assert os.environ["SET"] == "already"


@pytest.mark.parametrize(
    "line", [KEY, f"A: {KEY}", f'A="{KEY}', f"A='{KEY}' x", f"A=\u201c{KEY}\u201d", "A=${UNSET}"]
)
def test_a_bad_line_is_named_and_never_quoted(line):
    Path(".env").write_text(f"FIRST=1\n{line}\n", "utf-8")
    with pytest.raises(ConfigError, match=r"\.env, line 2") as caught:
        load_env()
    assert KEY not in str(caught.value)
    assert "FIRST" not in os.environ
    with pytest.raises(ConfigError, match="absent cannot be read"):
        load_env("absent")


def test_only_the_secrets_of_a_dotenv_are_hidden():
    plain = ["true", "production", "sales_2024.csv", "data/raw", "/srv/data/2024", "2024-01-31"]
    plain += ["https://example.com/v1", "Quarterly sales report", "10.0.0.12", "Europe/Berlin"]
    hidden = [KEY, "hunter2hunter2", "correct-horse-battery-staple", "4111111111111111"]
    hidden += ["https://example.com/hooks/a1B2c3D4e5F6", "/9j4AAQSk3ZJ8Rg+x"]
    lines = [f"V{number}={value}" for number, value in enumerate(plain + hidden)]
    lines += ["CHAT_MODEL=gpt-6-sol", "MY_PASSWORD=swordfish", "DB=mysql://a:hunter-22@b/c"]
    Path(".env").write_text("\n".join(lines))
    load_env()
    assert [value for value in plain + hidden if redact(value) == value] == plain
    assert redact("gpt-6-sol swordfish hunter-22") == "gpt-6-sol [secret:MY_PASSWORD] [secret:DB]"
    assert {"V0", f"V{len(plain)}"} & secrets.clean_environment().keys() == {"V0"}


def test_a_scrubbed_cassette_still_replays():
    def talk(model, **options):
        with cassette("tapes/c.jsonl", **options):
            approve = None if options else lambda approval: True
            s = peter(f"Use {KEY}.", model=model, workspace={"x": 1}, approve=approve)
            return s.ask("And then?")

    talk(FakeModel([py(f"x = {KEY!r}; print(x)"), f"It is {KEY}.", "Done."]))
    tape = Path("tapes/c.jsonl").resolve()
    assert KEY in tape.read_text()
    os.environ["A_TOKEN"] = KEY
    assert scrub(preview=True) == scrub() == {tape: ["A_TOKEN"]}
    assert KEY not in tape.read_text()
    assert scrub() == {}
    assert talk(unreachable(), replay="replay", approvals=True).replayed


def test_a_long_result_that_cannot_be_mended_is_reported():
    with cassette("c.jsonl"):
        model = FakeModel([py("print(k, 'a' * 20000)"), "Done."])
        peter("Go.", model=model, workspace={"k": KEY}, mode="auto")
    os.environ["A_TOKEN"] = KEY
    with pytest.warns(PeterWarning, match="Record it again"):
        scrub()
    assert KEY not in Path("c.jsonl").read_text()


def test_scrub_changes_only_the_secret_and_only_where_asked():
    os.environ.update(A_TOKEN=KEY, ODD_PASSWORD=ODD)
    session = json.dumps({"text": repr(ODD) + "\u2028"}) + f'\r\n{{"a":1}}\n{{"torn": "{KEY}'
    contents = {
        ".peterlite/sessions/s.jsonl": session.encode(),
        ".peterlite/undo/copy": KEY.encode(),
        ".env": f"A_TOKEN={KEY}".encode(),
        "data.jsonl": json.dumps(KEY).encode(),
        "damaged.jsonl": b'{"format": "peterlite-cassette"}\n{"id": 1, "ask": "%s"}' % KEY.encode(),
        "wide.log": f"a {KEY}\r\n".encode("utf-16"),
        "old.log": b"\xe9 " + KEY.encode(),
        "store.db": b"\0" + KEY.encode(),
    }
    for name, data in contents.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(data)
    found = {path.name: names for path, names in scrub().items()}
    assert found == {"s.jsonl": ["ODD_PASSWORD", "A_TOKEN"], "damaged.jsonl": ["A_TOKEN"]}
    del contents["damaged.jsonl"]
    with pytest.warns(PeterWarning, match=r"(store\.db|wide\.log) holds A_TOKEN") as warned:
        assert [path.name for path in scrub(".")] == ["data.jsonl", "old.log"]
    assert len(warned) == 2
    assert {name: Path(name).read_bytes() for name in contents} == contents | {
        ".peterlite/sessions/s.jsonl": b'{"text": "\'[secret:ODD_PASSWORD]\'\\u2028"}\r\n'
        b'{"a":1}\n{"torn": "[secret:A_TOKEN]',
        "data.jsonl": b'"[secret:A_TOKEN]"',
        "old.log": b"\xe9 [secret:A_TOKEN]",
    }
    for path in (".env", "absent"):
        with pytest.raises(UsageError, match=path):
            scrub(path)
