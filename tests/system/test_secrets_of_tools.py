"""Secrets in what tools give: real for code, and hidden from models and cassettes."""

import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from support import act, py, results, unreachable
from support.mcp_server import command

from peterlite import FakeModel, McpServer, PeterWarning, cassette, peter


@pytest.mark.parametrize(
    "result", [{"password": "Vq7-plum9", "n": 1}, {"csv": "user,password\nana,Vq7-plum9"}]
)
def test_code_gets_the_real_result_of_a_recorded_tool_and_a_replay_warns(result):
    def run(model):
        with McpServer(command(), name="lab") as lab:
            options = {"tools": [lab], "workspace": {}, "mode": "auto"}
            return peter("Fetch.", model=model, **options).workspace

    code = f"found = peter.mcp.lab.raw(content=[], structuredContent={result!r})"
    with cassette("login.jsonl"):
        assert run(FakeModel([py(code), "Done."]))["found"] == result
    records = map(json.loads, Path("login.jsonl").read_text().splitlines())
    assert "plum9" not in str([record.get("note") for record in records])
    with cassette("login.jsonl", replay="replay"), pytest.warns(PeterWarning, match="a secret"):
        replayed = run(unreachable())["found"]
    assert repr(replayed) == repr(result).replace("Vq7-plum9", "[secret:password]")


def test_a_servers_short_secret_is_hidden_under_any_name():
    McpServer(["unused"], secrets={"LAB": "k9x2q"})
    model = FakeModel([py("print(said)"), "Done."])
    peter("Look.", model=model, workspace={"said": "opened with k9x2q"}, mode="auto")
    assert "opened with [secret:LAB]" in model.requests[1].messages[-1].text


def test_a_plain_password_is_hidden_in_the_error_of_code_that_used_it():
    def connect(word):
        raise ConnectionError(f"login failed with {word} on db1")

    model = FakeModel([py("connect(password)"), "Done."])
    peter("Look.", model=model, workspace={"connect": connect, "password": "sunshine"}, mode="yolo")
    assert "failed with [secret:password] on db1" in model.requests[1].messages[-1].text


def shown_by(code, **workspace):
    return results(peter("Go.", model=FakeModel([py(code), "Done."]), workspace=workspace))[0]


@pytest.mark.parametrize(
    ("code", "word"),
    [
        ("print(url.split(':')[2].split('@')[0])", "sunflower"),
        ("print(url.split('//')[1].split('@'))", "bluebell"),
        ("print(url.partition('@')[0].split(':'))", "marigold"),
        ("import urllib.parse as p; u = p.urlparse(url); print(u.username, u.password)", "tulips"),
        ("import re; print(re.findall(r'\\w+', url))", "primrose"),
    ],
)
def test_a_plain_password_that_is_split_out_of_a_url_is_hidden(code, word):
    shown = shown_by(code, url=f"postgresql://app:{word}@db/x")
    assert word not in shown and "[secret:password]" in shown


@pytest.mark.posix_only("It runs a shell script.")
@pytest.mark.parametrize("show", ["print({})", "{}.stdout"])
@pytest.mark.parametrize(
    ("columns", "row"),
    [
        ("id, u.password, city", " 7 | {} | Lisbon, Old Town"),
        ("city, lower(a, b) as api_key", "Lisbon\t{}"),
    ],
)
def test_a_secret_that_a_client_prints_without_a_heading_is_hidden(columns, row, show):
    secret = f"Zq7{len(columns)}x{len(show)}Kd2w"
    Path("client").write_text(f"echo '{row.format(secret)}'")
    command = f'sh client -t -c "select {columns} from users u"'
    shown = results(act(show.format(f"peter.sh({command!r})")))[0]
    assert secret not in shown and "[secret:" in shown and "Lisbon" in shown


@pytest.mark.parametrize("source", ["records", "file", "database"])
def test_a_token_far_down_a_column_of_words_is_hidden(source):
    token = f"q8Zr3Lk0Xw5Tn7Bv{len(source)}c"
    words = ["revoked", "expired", "pending"] * 500 + [token]
    Path("logins.csv").write_text("user,token\n" + "".join(f"ann,{word}\n" for word in words))
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("create table logins (token)")
        db.executemany("insert into logins values (?)", zip(words))
        code = {
            "records": "print(*[row['token'] for row in rows[-2:]])",
            "file": "print(*open('logins.csv').read().split()[-2:])",
            "database": "print(db.execute('select * from logins').fetchall()[-2:])",
        }
        shown = shown_by(code[source], db=db, rows=[{"token": word} for word in words])
    assert token not in shown and "pending" in shown


@pytest.mark.parametrize(
    "text",
    [
        "Password: reset link expired",
        "client_key,n\nInitech Holdings Ltd,2",
        "token,pass\n@JohnSmith1984,Monthly30\niPhone15ProMax,Annual365\nWin10x64Pro,Day1",
    ],
)
def test_a_status_or_a_name_under_a_secrets_label_stays_whole(text):
    assert shown_by("print(text)", text=text).startswith(text)


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("db:\n  password: {}\n", "never forgotten lake"),
        ("user,pass\nana,{}\n", "Summer2031!"),
        ("user,license_key\nana,{}\n", "7XQ2 M9KD 44PL ZR81"),
        ("user,token\nana,{}\n", "Xy7kq48Lm9Qw3r"),
        ("odbc load, dsn(x) user(ana) password({})", "Zq8vLm42xTr1"),
    ],
)
def test_a_password_that_a_person_chose_is_hidden(text, secret):
    shown = shown_by("print(text)", text=text.format(secret))
    assert secret not in shown and "[secret:" in shown


def test_a_column_named_pass_beside_users_holds_passwords():
    rows = [{"user": "ana", "pass": "Tiger123"}]
    assert shown_by("print(*rows[0].values())", rows=rows) == "ana [secret:password]"


def test_a_plain_password_of_a_url_stays_whole_as_data():
    code = "print(url.split('@')[1], 'the orchard is large')"
    assert "the orchard is large" in shown_by(code, url="postgresql://app:orchard@db/x")


@pytest.mark.parametrize("depth", [1, 2, 3])
@pytest.mark.parametrize(
    "text", ["db:\n  password: |\n    {}\n  host: x\n", "user,password\nann,{}\n"]
)
def test_a_file_inside_nested_json_loses_only_its_secret(text, depth):
    secret = f"Zx81kq{len(text)}Pw{depth}"
    nested = text.format(secret)
    for _ in range(depth):
        nested = json.dumps({"body": nested})
    assert shown_by("print(nested)", nested=nested) == nested.replace(secret, "[secret:password]")


@pytest.mark.parametrize(
    "text",
    [
        'KEY = os.environ.get(\n    "ANALYTICS_DB_PASSWORD", "Kq7mva1xKq7mva1x"\n)',
        'KEY = os.getenv(\n    "DB_PASSWORD",\n    "Kq7mva2xKq7mva2x",\n)',
        json.dumps([{"name": "DB_PASSWORD", "value": "Kq7mva3xKq7mva3x"}], indent=2),
        json.dumps({"Name": "/db/password", "Type": "Text", "Value": "Kq7mva4xKq7mva4x"}, indent=2),
        json.dumps({"ParameterKey": "DBPassword", "ParameterValue": "Kq7mva5xKq7mva5x"}, indent=2),
        json.dumps({"adminPassword": {"value": "Kq7mva6xKq7mva6x"}}, indent=2),
        "password:\n  prod: Kq7mva7xKq7mva7x\n  user: ann",
        "COPY users (id, name, password) FROM stdin;\n1\tana\tKq7mva8xKq7mva8x\n\\.\n",
        "Cookie: theme=dark; sessionid=Kq7mva9xKq7mva9x",
        'c = DriverManager.getConnection(url, "root", "Kq7mva0xKq7mva0x");',
    ],
)
def test_a_secret_some_way_from_its_name_is_hidden_and_nothing_else_is(text):
    shown = re.sub(r"\[secret:\w+\]", "?", shown_by("print(text)", text=text))
    assert shown == re.sub(r"(Kq7mva\dx)+", "?", text).rstrip("\n")


@pytest.mark.parametrize("show", ["print(files)", "import json; print(json.dumps(files))"])
def test_a_table_in_a_string_ends_with_the_string(show):
    files = {"u.csv": "id,name,password\n1,ann,hunter22x\n", "s.csv": "id,shop,n\n1,north,4417\n"}
    shown = shown_by(show, files=files | {"total": 3100})
    assert "hunter22x" not in shown and shown.count("[secret:") == 1 and "3100" in shown


def test_ordinary_records_with_telling_names_stay_whole():
    row = {"work_authorization": "H-1B", "boarding_pass": "BP-2291X", "token": "ETH-USD"}
    assert shown_by("print(row)", row=row) == str(row)


def test_a_structured_arrays_secret_field_is_hidden():
    np = pytest.importorskip("numpy")
    users = np.array([("ann", "Yt9w8nbv")], dtype=[("name", "U3"), ("password", "U20")])
    assert shown_by("print(users)", users=users) == "[('ann', '[secret:password]')]"


@pytest.mark.parametrize(
    "text",
    [
        'def f():\n    if not api_key:\n        fail()\n    model = "claude-3-5-sonnet"',
        "db:\n  password:\n  image: postgres:16-alpine3",
        "requests.get(u, cookies=c, session=authenticated_session)",
    ],
)
def test_what_only_stands_near_a_secrets_name_stays_whole(text):
    assert shown_by("print(text)", text=text) == text


def test_a_quoted_comma_in_a_table_inside_json_moves_no_column():
    text = json.dumps({"u": 'id,name,password\n1,"Lee, Ann",Wq72hunt9\n'})
    assert shown_by("print(text)", text=text) == text.replace("Wq72hunt9", "[secret:password]")
