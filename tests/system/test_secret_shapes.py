"""Secrets that nobody declared are hidden by their shape and place, and other text stays whole."""

import datetime
import gzip
import io
import json
import random
import re
import shutil
import string
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from support import act, call, py, results, run_code, unreachable

from peterlite import FakeModel, Message, UsageError, cassette, complete, init, peter, scrub
from peterlite._system import secrets
from peterlite._system.secrets import redact

SHARED = Path(__file__).resolve().parents[3] / "shared"
PASSWORD = "Vq7-plum9"


def made_up(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


def private_key(lines=5):
    body = "\n".join(made_up(64 + line)[:64] for line in range(lines))
    return "-----{0} {2} KEY-----\n{3}\nQq==\n-----{1} {2} KEY-----\n".format(
        "BEGIN", "END", "RSA PRIVATE", body
    )


# § stands for the secret.
PLACES = [
    "ENV DB_PASSWORD §",
    "requirepass §",
    "**Password:** §",
    '<property name="db.password">§</property>',
    "<name>fs.password</name><value>§</value>",
    'variable "db_password" {\n  default = "§"\n}',
    "postgresql://ana:§@db.example/sales",
    "redis://:§@cache:6379",
    "https://ana@example.org:§@host/x",
    "'postgresql://ana:§...",
    "https://api.example/v1?api_key=§&page=2",
    "jdbc:mysql://db/x?user=ana&password=§",
    "{'host': 'db', 'password': '§', 'port': 5432}",
    "{'password': '§..., 'port': 5432}",
    "{'password': ['§', '§'], 'n': ['a']}",
    "{'password': {0: '§', 1: '§'}}",
    "[('user', 'ana'), ('apiKey', '§')]",
    'passwords = ["§", "§"]',
    "Config(host='db', db_password='§', port=1)",
    "Config(host=db, password=§)",
    '{\n  "client_secret": "§",\n  "accessToken":"§"\n}',
    '"{\\"password\\": \\"§\\", \\"n\\": 1}"',
    "db:\n  user: ana\n  password: §  # live\n  port: 1\n",
    "db:\r\n  - Password: '§'\r\n",
    "password: |\n  §\nport: 1",
    "- name: DB_PASSWORD\n  value: §\n",
    "'db:\\n  password: §\\n  port: 1\\n'",
    '[db]\npassword = "§"\nsecret_key = """§"""\n',
    "[default]\naws_secret_access_key = §\nregion = x\n",
    "spring.datasource.password=§\n",
    "export PGPASSWORD=§\nSMTP_PASS='§'\nHF_TOKEN=\"§\"\n",
    "Server=db;Uid=ana;Pwd=§;Database=x",
    "Password=§;Server=db",
    "host=db password=§ dbname=x",
    "<password>§</password>",
    'password: str = "§"',
    'os.environ["API_KEY"] = "§"',
    "mysql --password § --host db",
    "machine db login ana password §",
    "{'Authorization': 'Bearer §'}",
    "API key: §",
    'user,password,n\nana,§,1\n"b,\nc","§",2\n',
    "user;API Key\r\nana;§\r\n",
    "user\tpwd\nana\t§\n",
    "'user,password\\nana,§\\n'",
    "| user | password |\n|---|---|\n| ana | § |\n",
    "password\n§\n§\n",
    "kind,secret\r\r\napi_key,§\r\r\n\npassword,§\n",
    "name,value\npassword,§\nhost,db\n",
    "password:\n  §\nport: 1",
    "telegram_token: §",
    "user          ana\npassword    §\nName: 0, dtype: object",
]


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("value", [PASSWORD, "q7x", "swordfish", "p4$$w0rd!#"])
def test_a_value_is_hidden_by_its_place_and_nothing_else_is(place, value):
    if place.startswith("[(") and value.isalpha():
        place = "password=§"  # a pair of words could be the names of two columns
    hidden = redact(place.replace("§", value))
    assert secrets.MARK.sub("§", hidden) == place
    assert redact(hidden) == hidden


@pytest.mark.parametrize("value", ["p@ss:w/rd", "a@b@c", "12345", "x%40y"])
def test_odd_passwords_in_urls(value):
    assert redact(f"mysql://a:{value}@db/x") == "mysql://a:[secret:password]@db/x"


@pytest.mark.parametrize("command", ["mysqldump -uroot -p'{}' db", 'sshpass -p "{}" ssh db'])
def test_a_quoted_password_with_a_space(command):
    assert redact(command.format("Vq7 plum9")) == command.format("[secret:password]")


def test_json_stays_json():
    text = json.dumps({"password": 1234, "secret": 'a "b" \\', "token": "abc123", "n": 1})
    assert json.loads(redact(text)) == {
        "password": "[secret:password]",
        "secret": "[secret:secret]",
        "token": "[secret:token]",
        "n": 1,
    }


@pytest.mark.parametrize(
    "key",
    [
        *(start + made_up(40) for start in ("sk-", "sk-ant-api03-", "sk_live_", "ghp_", "hf_")),
        *(start + made_up(35) for start in ("AIza", "glpat-", "xoxb-", "github_pat_", "npm_")),
        *(start + made_up(35) for start in ("lsv2_pt_", "pcsk_", "ntn_", "ATATT3", "dckr_pat_")),
        "AKIA" + made_up(16, "ABCDEFGH234567"),
        ".".join(["eyJ" + made_up(17), "eyJ" + made_up(30), made_up(43)]),
    ],
    ids=lambda key: key[:6],
)
def test_well_known_formats_whole_or_cut(key):
    assert secrets.MARK.sub("§", redact(f"Use {key}, or '{key[:-4]}...")) == "Use §, or '§..."


@pytest.mark.parametrize(
    "show", [str, repr, json.dumps, lambda key: key[:110] + "...", lambda key: key[97:]]
)
def test_private_keys_whole_or_cut(show):
    hidden = redact(show(private_key()))
    assert "[secret:private key]" in hidden
    assert not any(line[:8] in hidden for line in private_key().splitlines()[1:-2])


@pytest.mark.parametrize(
    "text",
    [
        "token = text.split()\nkey = 'price'\nrows.sort(key=len)",
        'df.sort_values(by="a", key="price"); tokens = ["a1", "b2"]',
        "{'token': 'the', 'key': 'north', 'max_tokens': 100, 'eos_token': '</s>', 'pass': 12}",
        "{'next_page_token': 'a1b2c3', 'has_password': 'yes', 'password': None}",
        "{'customer_key': '9e107d9d372bb6826bd81d3542a419d6', 'Key': 'raw/2024/a1.csv'}",
        'password = os.environ["DB_PASSWORD"]\nsecret = load()\nconnect(password=password)',
        'password = input("Password: ")\ndef f(password: str, api_key: str | None = None): pass',
        "user, password = split(info)\nself.pwd = pwd\npassword = password + salt",
        "from .system import keys, secrets, files\nfrom .parts import Rules, made, other\n",
        "if password == other:\n    self.password = self.other",
        "password: ${DB_PASSWORD}\napi_key: <your key>\nsecret: ''\nPWD=/home/ana",
        "postgresql://{user}:{password}@db http://db:8080/a@b https://example.org:443/lo...",
        "Wrong password: please try again. The secret is out.",
        "    password: The password of the user.",
        "['user', 'password', 'email'] ('password', 'email')",
        "user        object\npassword    object\ndtype: object",
        "token,count\nthe,3\ncovid19,2\n",
        "sk-learn-compatible-estimators task-0123456789abcdefghij0 ASIAPACIFIC hf_hub_download",
        '{"password": {"type": "string"}}',
    ],
)
def test_ordinary_text_stays_whole(text):
    assert redact(text) is text


def test_printed_frames_and_series():
    pd = pytest.importorskip("pandas")
    values = ["swordfish", "two words", "z" * 70]
    frame = pd.DataFrame({"full name": ["Ana B", "Bo", "Cy"], "password": values, "n": [7, 8, 9]})
    wide = frame.assign(**{f"column_{n}": "text" for n in range(12)})
    for text in (
        str(frame),
        str(frame[["password", "n"]]),
        str(frame.set_index("full name")),
        str(frame.password),
        str(frame.iloc[0]),
        str(frame.password.value_counts()).replace("two words", "two_words"),
        str(pd.concat([frame] * 50)),
        str(frame.to_dict()),
        wide.to_string(line_width=60),
        frame.to_string(index=False),
        frame.to_csv(),
        frame.to_json(),
    ):
        hidden = redact(text)
        assert not any(word in hidden for word in ("fish", "two", "zzz")), hidden
        assert hidden.count("Ana B") == text.count("Ana B")


def test_a_frame_drawn_by_polars():
    pl = pytest.importorskip("polars")
    frame = pl.DataFrame({"user": ["ana", "bo"], "password": ["swordfish", "z" * 70]})
    for shown in (
        frame,
        frame.select("password", "user"),
        frame.select("password"),
        frame["password"],
    ):
        hidden = redact(str(shown))
        assert ("fish" in hidden, "zzz" in hidden) == (False, False), hidden
        assert hidden.count("ana") == str(shown).count("ana")


def test_a_password_that_is_a_word_leaves_longer_words_whole():
    secrets.remember("DB_PASSWORD", "postgres")
    text = "postgresql postgres_version mypostgres 'postgres' a\\npostgres"
    expected = "postgresql postgres_version mypostgres '§' a\\n§"
    assert secrets.MARK.sub("§", redact(text)) == expected
    stream = secrets.StreamRedactor()
    assert "".join(map(stream.feed, text)) + stream.flush() == redact(text)


def test_a_short_password_of_the_environment(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "hunter2")
    monkeypatch.setenv("FTP_PASSWORD", "admin")
    secrets.remember_environment()
    hidden = redact("got hunter2, hunter22 and the admin\nadmin")
    assert secrets.MARK.sub("§", hidden) == "got §, hunter22 and the admin\n§"


@dataclass
class Login:
    user: str
    password: str


def test_nothing_is_sent_or_stored_and_the_models_code_replays():
    Path(".peterlite").mkdir()
    Path("config.yaml").write_text("db:\n  password: yaml-word\n")
    code = (
        "token = 'a1 b2'.split(); password = 'made-up'; key = 'price'\n"
        "print(config['password'], login, url)\n"
        "peter.result([token, password, key])"
    )

    def run(model, **options):
        config, login = {"password": PASSWORD}, Login("ana", "long-word-" * 30)
        url = "postgresql://ana:url-word@db/" + "x" * 900
        names = {"config": config, "login": login, "url": url}
        with cassette("c.jsonl", **options):
            return peter("Go.", config, login, url, model=model, workspace=names, mode="auto")

    model = FakeModel([call("read", path="config.yaml"), py(code), "Set password: abc1."])
    first = run(model)
    stored = [Path("c.jsonl"), *Path(".peterlite/sessions").glob("*.jsonl")]
    assert len(stored) == 2
    for text in repr(model.requests), *(path.read_text("utf-8") for path in stored):
        assert not [x for x in (PASSWORD, "long-word", "url-word", "yaml-word") if x in text]
        assert "password = 'made-up'" in text.replace("\\'", "'")
    again = run(unreachable(), replay="replay")
    assert first.value == again.value == [["a1", "b2"], "made-up", "price"]
    assert first.text == again.text == "Set password: abc1."
    assert scrub() == {}


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_the_description_of_a_frame(library):
    frame = pytest.importorskip(library).DataFrame({"user": ["ana"], "password": ["swordfish"]})
    model = FakeModel(["Done."])
    peter("Go.", frame, frame["password"], model=model, workspace={})
    sent = model.requests[0].messages[0].text
    assert ("'ana'" in sent, "swordfish" in sent) == (True, False)


def test_a_cassette_that_holds_such_secrets_replays_before_and_after_scrub(monkeypatch):
    def run(model, **options):
        with cassette("c.jsonl", **options):
            names = {"config": {"password": PASSWORD}}
            return peter("Use db://a:swordfish@b.", model=model, workspace=names, mode="auto")

    with monkeypatch.context() as patch:
        patch.setattr("peterlite._system.secrets._undeclared", lambda *given: [])
        patch.setattr("peterlite._system.secrets._notice", lambda values: None)
        run(FakeModel([py("print(config)"), "Done."]))
    for is_held in True, False:
        text = Path("c.jsonl").read_text("utf-8")
        assert (PASSWORD in text, "swordfish" in text) == (is_held, is_held)
        assert run(unreachable(), replay="replay").replayed
        scrub()


def test_a_plain_completion_sends_and_records_none():
    model = FakeModel(["Done."])
    earlier = [Message("user", "password: swordfish"), Message("assistant", "Noted.")]
    with cassette("c.jsonl"):
        complete([*earlier, Message("user", "db://a:marlin@b")], model=model, system="pwd=tuna")
    seen = repr(model.requests) + Path("c.jsonl").read_text("utf-8")
    assert [word for word in ("swordfish", "marlin", "tuna", "Noted") if word in seen] == ["Noted"]


def test_a_part_of_a_file_is_hidden_by_the_lines_above_it():
    Path("users.csv").write_text(
        "Staff\n\nuser,password\n" + "ana,swordfish\n" * 200 + "bo,marlin\n"
    )
    Path("notes.txt").write_text(private_key(50))
    reads = [
        call("read", path="users.csv", offset=204),
        call("read", path="notes.txt", offset=40, limit=2),
    ]
    row, key = results(peter("Go.", model=FakeModel([*reads, "Done."]), workspace={}))
    assert (row, key.partition("\n")[0]) == ("bo,[secret:password]\n", "[secret:private key]")
    assert "'bo,[secret:password]'" in run_code("peter.grep('bo', 'users.csv')")


@pytest.mark.parametrize(
    "change",
    [
        lambda seen: peter.write("app.yaml", seen + "debug: true\n"),
        lambda seen: peter.write("copy.yaml", seen),
        lambda seen: peter.edit("app.yaml", seen, seen + "debug: true\n"),
        lambda seen: peter.edit("app.yaml", "port: 1\n", seen),
    ],
)
def test_a_mark_is_never_written_for_a_value(change):
    text = "password: swordfish\nport: 1\n"
    Path("app.yaml").write_text(text)
    with pytest.raises(UsageError, match=r"\[secret:password\]"):
        change(redact(text))
    assert (peter.ls(), peter.read("app.yaml")) == (["app.yaml"], text)


@pytest.mark.parametrize(
    "save",
    [
        "open('app.yaml', 'w').write(%r)",
        "settings = %r",
        "new = %r",
        "peter.sh('echo \"%%s\" > app.yaml' %% %r)",
    ],
)
def test_code_does_not_save_a_mark_over_a_value(save):
    text = "password: swordfish\nport: 1\n"
    Path("app.yaml").write_text(text)
    model = FakeModel([py(save % redact(text)), "Done."])
    s = peter("Change the port.", model=model, mode="auto", workspace={"settings": text})
    assert "is a mark for a hidden value" in model.requests[-1].messages[-1].text
    assert peter.read("app.yaml") == s.workspace["settings"] == text


def test_code_may_look_for_a_mark():
    code = "# it shows as [secret:password]\nassert '[secret:password]' not in 'a'\npeter.result(1)"
    assert peter("Go.", model=FakeModel([py(code), "Done."])).value == 1


def test_scrub_cleans_our_records_by_shape_but_not_the_users_files():
    line = json.dumps({"type": "message", "role": "tool", "text": "password: swordfish"}) + "\n"
    Path("s.jsonl").write_text('{"format": "peterlite-session"}\n' + line)
    Path("mine.jsonl").write_text(line)
    assert scrub(".") == {Path("s.jsonl").resolve(): ["password"]}
    assert "swordfish" not in Path("s.jsonl").read_text()


@pytest.mark.skipif(not (SHARED / "dabench").is_dir(), reason="needs ../shared/dabench")
def test_real_tables_stay_whole():
    pd = pytest.importorskip("pandas")
    paths = sorted((SHARED / "dabench/tables").glob("*.csv"))
    assert paths
    for path in paths:
        frame = pd.read_csv(path, low_memory=False)
        head = frame.head(50)
        printed = (frame, head.to_string(), head.to_dict("records"), frame.dtypes, frame.iloc[0])
        for text in path.read_text("utf-8"), *map(str, printed):
            assert secrets.MARK.findall(redact(text)) == [], path.name


@pytest.mark.skipif(not (SHARED / "analysis-code").is_dir(), reason="needs ../shared/analysis-code")
def test_real_analysis_code_stays_whole():
    lines = (SHARED / "analysis-code/cases.jsonl").read_text("utf-8").splitlines()
    programs = [f"{case['setup']}\n{case['code']}" for case in map(json.loads, lines)]
    assert programs
    assert [program for program in programs if redact(program) != program] == []


def shown_to_the_model(text):
    model = FakeModel([py("print(text)"), "Done."])
    peter("Look.", model=model, workspace={"text": text}, mode="auto")
    return model.requests[1].messages[-1].text.rstrip()


@pytest.mark.parametrize(
    "place",
    [
        "mysql -uroot -p§ sales",
        "sshpass -p '§' ssh db",
        "CREATE USER ana WITH PASSWORD '§';",
        "CREATE USER ana IDENTIFIED BY '§';",
        "jdbc:oracle:thin:ana/§@db:1521:sales",
        "ana:§@tcp(db:3306)/sales",
        "db.example:5432:sales:ana:§",
        "os.getenv('DB_PASSWORD', '§')",
        'os.environ.get("API_KEY", "§")',
        "[('user','ana'),('password','§')]",
        "PASSWORD_READONLY=§",
        "api_key_openai = '§'",
        "AccountKey: §",
    ],
)
def test_logins_in_commands_defaults_and_qualified_names(place):
    value = made_up(len(place), string.ascii_letters) + "7"
    shown = shown_to_the_model(place.replace("§", value))
    assert secrets.MARK.sub("§", shown) == place


@pytest.mark.parametrize(
    "text",
    [
        "AccountKey,client_key,amount\n1001,17,5\n1002,18,6",
        "{'reset_password': 40, 'session_tokens': 500}",
        "user,changed_password\nana,1\nbo,0",
        "pl,pw\n1.4,0.2",
        "id,PWD\n1,Yes\n2,No",
        "password_changed: 2024-01-05T10:00\npassword_file: db1.txt\npassword_strength: medium",
        "mysql -u root -p sales --port=3306",
    ],
)
def test_row_keys_counts_and_facts_about_passwords_stay_whole(text):
    assert shown_to_the_model(text) == text


def test_a_declared_short_password_outlasts_any_number_of_found_ones(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "k9-plum")
    shown_to_the_model("\n".join(f"password: found-{number}" for number in range(300)))
    assert shown_to_the_model("it is k9-plum") == "it is [secret:DB_PASSWORD]"


@pytest.mark.parametrize("code", ["pass", "print(df)", "print(df.to_csv())"])
def test_a_table_of_names_and_values(code):
    pd = pytest.importorskip("pandas")
    df = pd.DataFrame({"name": ["user", "db_password"], "value": ["ana", "plumtree"]})
    model = FakeModel([py(code), "Done."])
    peter("Look.", df, model=model, workspace={"df": df}, mode="auto")
    sent = " ".join(message.text for message in model.requests[-1].messages)
    assert "plumtree" not in sent and "'ana'" in sent


@pytest.mark.parametrize("value", ["Tr0ub4dor3x", "swordfish", b"q8Zr2LmX0vTb"])
def test_a_variable_with_a_secrets_name_is_hidden_when_attached(value):
    db_password, model = value, FakeModel(["Connected."])
    s = peter("Connect.", db_password, model=model)
    assert "[secret:db_password]" in model.requests[0].messages[0].text
    assert repr(value)[2:-1] not in s.dumps()


@pytest.mark.parametrize(
    "code",
    [
        "print(smtp_password)",
        "print(config['db']['password'])",
        "print([row['password'] for row in rows])",
        "users.T",
        "users.values",
        "users.password.unique()",
        "users.password.astype(float)",
    ],
)
def test_what_an_object_holds_under_a_secrets_name_is_hidden_however_it_is_printed(code):
    pandas, value = pytest.importorskip("pandas"), PASSWORD
    rows = [{"user": "ana", "password": value}]
    workspace = {"smtp_password": value, "config": {"db": rows[0]}, "rows": rows}
    with cassette("c.jsonl"):
        told = run_code(code, workspace | {"users": pandas.DataFrame(rows)})
    assert "[secret:" in told and value not in told + Path("c.jsonl").read_text("utf-8")


def test_a_tables_business_keys_stay_whole():
    table = "client_key,account_key,pw\nC001,ACC-001,14\n"
    assert redact(table) == table


@pytest.mark.parametrize("value", [PASSWORD, "swordfish"])
@pytest.mark.parametrize(
    "code",
    [
        "open('users.csv').readlines()",
        "open('users.csv').read().splitlines()",
        "open('users.csv', 'rb').read()",
        "for number, line in enumerate(open('users.csv')):\n    print(number, repr(line))",
        "import csv\nlist(csv.reader(open('users' + '.csv')))[1:]",
        "import csv\nlist(csv.reader(open('users.csv')))",
        "import csv\nfor row in csv.reader(open('users.csv')):\n    print(row)",
    ],
)
def test_a_file_that_is_printed_as_a_list(code, value):
    def opened(name, mode="r"):
        data = Path(name).read_bytes()
        return io.BytesIO(data) if "b" in mode else io.StringIO(data.decode())

    Path("users.csv").write_bytes(f"id,password,city\r\n1,x9-first,Rome\r\n2,{value},Oslo".encode())
    told = run_code(code.replace("open(", "opened("), {"opened": opened})
    assert "Oslo" in told and value not in told and "x9-first" not in told


@pytest.mark.parametrize("value", [PASSWORD, "swordfish"])
@pytest.mark.parametrize("library", ["sqlite3", "duckdb"])
@pytest.mark.parametrize(
    "steps",
    [
        ["print(db.execute('select * from users').fetchall())"],
        ["for row in db.execute('select * from users').fetchall():\n    print(*row)"],
        ["rows = db.execute('select city, password from users').fetchall()", "rows"],
        ["import {0}\nown = {0}.connect('a.db')\nprint(own.execute(ALL).fetchone())\nown.close()"],
    ],
)
def test_the_rows_of_a_database(library, steps, value):
    db = pytest.importorskip(library).connect("a.db")
    db.execute("create table users (id int, password text, city text)")
    db.execute("insert into users values (1, ?, 'Oslo')", [value])
    db.commit()
    if "own" in steps[0]:
        db.close()
    model = FakeModel([*(py(step.format(library)) for step in steps), "Done."])
    peter("Look.", model=model, mode="auto", workspace={"db": db, "ALL": "select * from users"})
    db.close()
    told = model.requests[-1].messages[-1].text
    assert "Oslo" in told and value not in told


def test_a_password_that_is_a_word_stays_whole_where_it_is_data():
    pandas = pytest.importorskip("pandas")
    users = {"password": ["password", "manager", "sunflower"], "role": ["manager", "a", "b"]}
    code = "print(list(df), df.values.tolist())"
    told = run_code(code, {"df": pandas.DataFrame(users)})
    assert told.startswith("['password', 'role']") and "'manager']" in told
    assert "sunflower" not in told and redact("['rose', 'sunflower']") == "['rose', 'sunflower']"


def test_the_search_for_secrets_runs_no_view():
    db, seen = pytest.importorskip("sqlite3").connect(":memory:"), []
    db.create_function("noted", 1, lambda number: seen.append(number) or number)
    db.execute("create table t (n int)")
    db.executemany("insert into t values (?)", [(number,) for number in range(1000)])
    db.execute("create view sales as select noted(n) as customer_key from t")
    assert run_code("db.execute('select 1').fetchone()", {"db": db}) == "(1,)"
    db.close()
    assert seen == []


@pytest.mark.parametrize(
    "text",
    [
        "['id', 'password', 'username']",
        "[('id', 'INTEGER'), ('password', 'VARCHAR'), ('email', 'VARCHAR')]",
        "(0, 'id', 'INT')\n(1, 'password', 'TEXT')\n(2, 'email', 'TEXT')",
        "['id', 'name', 'password']\n['id', 'user_id', 'total']",
    ],
)
def test_lists_of_columns_stay_whole(text):
    assert redact(text) == text


@pytest.mark.parametrize("fetch", ["all()[0][0]", "scalar()", "scalars().all()[0]"])
def test_the_rows_of_an_engine_in_memory(fetch):
    engine = pytest.importorskip("sqlalchemy").create_engine("sqlite://")
    code = f"with engine.connect() as db:\n    print(db.exec_driver_sql(query).{fetch})"
    told = run_code(code, {"engine": engine, "query": f"select '{PASSWORD}' as password"})
    engine.dispose()
    assert told.startswith("[secret:password]")


def test_the_rows_of_an_engine():
    engine = pytest.importorskip("sqlalchemy").create_engine("sqlite:///a.db")
    with engine.begin() as db:
        db.exec_driver_sql("create table users (id int, password text)")
        db.exec_driver_sql("insert into users values (1, ?)", (PASSWORD,))
    code = (
        "with engine.connect() as db:\n    print(db.exec_driver_sql('select * from users').all())"
    )
    told = run_code(code, {"engine": engine})
    engine.dispose()
    assert told.startswith("[(1, '[secret:password]')]")


def test_a_secret_column_that_starts_empty():
    users = pytest.importorskip("pandas").DataFrame({"api_key": [None] * 299 + [PASSWORD]})
    assert run_code("df.api_key.dropna().tolist()", {"df": users}) == "['[secret:api_key]']"


@pytest.mark.parametrize("library", ["sqlite3", "duckdb"])
def test_the_search_for_secrets_keeps_the_users_lock(library):
    db = pytest.importorskip(library).connect("a.db")
    db.execute("create table users (password text)")
    db.execute("begin")
    db.execute("insert into users values ('x')")
    code = f"import duckdb, sqlite3\nprint(len('a.db'))\n{library}.connect('a.db').close()"
    assert run_code(code, {"db": db}).startswith("4")
    writer = (
        f"import {library}; {library}.connect('a.db', timeout=0).execute('create table t (a int)')"
    )
    writer = writer if library == "sqlite3" else writer.replace(", timeout=0", "")
    other = subprocess.run([sys.executable, "-c", writer], capture_output=True, text=True)
    db.close()
    assert re.search("lock|Cannot open file", other.stderr)


class ServerCursor:
    """A driver's cursor, of a database that peterlite cannot read by itself."""

    description = (("id",), ("password",), ("city",))

    def __init__(self):
        self._rows = iter([(1, PASSWORD, "Oslo")])

    def __iter__(self):
        return self._rows

    def __next__(self):
        return next(self._rows)

    def execute(self):
        return self

    def fetchone(self):
        return next(self._rows)

    async def fetchmany(self):
        return list(self._rows)

    def fetchall(self):
        return tuple(self._rows)


@pytest.mark.parametrize(
    "steps",
    [
        ["print(connect().fetchall())"],
        ["print(*connect().fetchone())"],
        ["for row in connect():\n    print(row[2], row[1])"],
        ["[f'{city} {word}' for _, word, city in connect()]"],
        ["list(connect())"],
        ["print(*connect())"],
        ["print(*map(str, connect()))"],
        ["import pandas\nprint(pandas.DataFrame(connect()))"],
        ["import pandas\nprint(pandas.DataFrame.from_records(connect()))"],
        ["import csv, sys\ncsv.writer(sys.stdout).writerows(connect())"],
        ["import itertools\nlist(itertools.islice(connect(), 1))"],
        ["def show(c):\n    c.execute()\n    for row in c:\n        print(row)", "show(connect())"],
        ["print(await connect().fetchmany())"],
        ["def rows(db):\n    return [row for row in db.execute()]", "rows(connect())"],
        ["def rows():\n    return connect().fetchall()", "rows()"],
        ["rows = connect().fetchall()", "rows"],
    ],
)
def test_rows_fetched_from_any_driver(steps):
    model = FakeModel([*map(py, steps), "Done."])
    peter("Look.", model=model, mode="auto", workspace={"connect": ServerCursor})
    told = model.requests[-1].messages[-1].text
    assert "Oslo" in told and "[secret:password]" in told and PASSWORD not in told


@pytest.mark.parametrize(
    ("name", "save", "code"),
    [
        ("u.parquet", "to_parquet", "pd.read_parquet(F).values.tolist()"),
        ("u.parquet", "to_parquet", "pl.scan_parquet(F).collect().rows()"),
        ("u.parquet", "to_parquet", "duckdb.sql(f'from \"{F}\"').fetchall()"),
        ("u.parquet", "to_parquet", "duckdb.read_parquet(F).df().values"),
        ("u.parquet", "to_parquet", "def main():\n    print(pd.read_parquet(F).values)\nmain()"),
        ("u.csv.gz", "to_csv", "t = pd.read_csv(F)\nprint(t.values)\ndel t"),
        ("u.csv.gz", "to_csv", "[*pd.read_csv(F, index_col='password').city.items()]"),
    ],
)
def test_a_table_that_no_variable_holds(name, save, code):
    libraries = {"pd": "pandas", "pl": "polars", "duckdb": "duckdb", "pa": "pyarrow"}
    workspace = {short: pytest.importorskip(library) for short, library in libraries.items()}
    getattr(workspace["pd"].DataFrame({"password": [PASSWORD], "city": ["Oslo"]}), save)(name)
    told = run_code(code, workspace | {"F": name})
    assert "Oslo" in told and PASSWORD not in told


@pytest.mark.parametrize(
    "code",
    [
        "import json\nprint(*json.load(open('c.json'))['db'].values())",
        "import configparser\nc = configparser.ConfigParser()\nc.read('c.ini')\n"
        "print(*c['db'].values())",
        "print(*users[-1].values())",
    ],
)
def test_a_setting_or_a_late_record_printed_alone(code):
    record = {"city": "Oslo", "password": PASSWORD}
    Path("c.json").write_text(json.dumps({"db": record}))
    Path("c.ini").write_text(f"[db]\ncity = Oslo\npassword = {PASSWORD}\n")
    users = [*({"city": "Rome", "password": f"Zx{n}-pear"} for n in range(500)), record]
    assert run_code(code, {"users": users}).startswith("Oslo [secret:password]")


@pytest.mark.posix_only("these are POSIX programs")
@pytest.mark.parametrize(
    ("command", "folder"),
    [
        ("grep -r Oslo --include=*.CSV .", "."),
        ("grep -rh Oslo data", "."),
        ("find . -iname '*sv' -exec tail -n 1 {} +", "."),
        ("tail -n 1 users.CSV", "data/old"),
        ("tail -qn 1 data/old/*", "."),
        ("cd data && tail -n 1 old/users.CSV", "."),
        ("find . -type f | xargs tail -n 1", "."),
        ("sqlite3 data/app.db 'select * from users'", "."),
    ],
)
def test_a_table_that_only_a_program_reads(command, folder):
    if "sqlite3" in command and not shutil.which("sqlite3"):
        pytest.skip("the sqlite3 command is not installed")
    Path("data/old").mkdir(parents=True)
    if "sqlite3" in command:
        table = f"create table users as select 'Oslo' as city, '{PASSWORD}' as password"
        subprocess.run(["sqlite3", "data/app.db", table], check=True)
    else:
        Path("data/old/users.CSV").write_text(f"city;password\r\nOslo;{PASSWORD}\r\n")
    told = run_code(f"peter.sh({command!r}, cwd={folder!r})")
    assert "Oslo" in told and PASSWORD not in told


@pytest.mark.posix_only("these are POSIX programs")
@pytest.mark.parametrize("command", ["zcat users.csv.gz", "gzip -dc *.gz", "zgrep O users.csv.gz"])
def test_a_compressed_table_that_only_a_program_reads(command):
    Path("users.csv.gz").write_bytes(gzip.compress(f"city,password\nOslo,{PASSWORD}\n".encode()))
    told = run_code(f"peter.sh('{command} | tail -n 1')")
    assert "Oslo" in told and PASSWORD not in told


@pytest.mark.posix_only("these are POSIX programs")
def test_a_table_that_a_program_does_not_read_hides_nothing():
    Path("users.csv").write_text(f"id,password\n1,{PASSWORD}\n2,localhost\n")
    Path("notes.md").write_text("run it on localhost")
    assert run_code("peter.sh('grep run notes.md | tr / _')") == "run it on localhost"


def test_a_library_gets_a_relation_itself():
    workspace = {name: pytest.importorskip(name) for name in ("duckdb", "polars")}
    told = run_code("polars.DataFrame(duckdb.sql('select 7 as api_key')).rows()", workspace)
    assert told.startswith("[(7,)]")


def test_following_fetches_leaves_results_alone():
    db = pytest.importorskip("sqlite3").connect(":memory:")
    db.execute("create table t as select 7 as customer_key union select 8")
    code = """
def fetch_all(rows):
    return [key for key, in rows]
c = db.execute('select * from t')
print(c.fetchmany(size=1), list(c), c.fetchone(), fetch_all(db.execute('select * from t')))
print(sorted(db.execute('select * from t'), reverse=True), list(*[range(2)]), list())
"""
    assert run_code(code, {"db": db}).startswith(
        "[(7,)] [(8,)] None [7, 8]\n[(8,), (7,)] [0, 1] []"
    )
    db.close()


def everything_sent_or_stored(*steps, attached=(), **options):
    """Take these steps under a cassette, and return all the text that came of it."""
    model = FakeModel([*(py(step) if isinstance(step, str) else step for step in steps), "Done."])
    model.takes_images = True
    with cassette("c.jsonl"):
        s = peter("Look.", *attached, model=model, **{"mode": "auto", "workspace": {}, **options})
    texts = [message.text for request in model.requests for message in request.messages]
    return "\n".join([*texts, Path("c.jsonl").read_text(), s.dumps(), s._repr_html_()])


@pytest.fixture
def users():
    table = {"city": ["Oslo", "Rome"], "password": [PASSWORD, "sunflower"]}
    return pytest.importorskip("pandas").DataFrame(table)


@pytest.mark.parametrize(
    "steps",
    [
        ["rows = df.values.tolist()", "rows"],
        ["print(df.values)\ndf = df.drop(columns='password')"],
        ["df.password.head(1).astype(float)"],
        ["print(get_users().values, everyone().values)"],
    ],
)
def test_a_secret_column_is_still_known_in_later_steps_and_errors(users, steps):
    workspace = {"df": users, "get_users": users.copy, "everyone": lambda: users}
    text = everything_sent_or_stored(*steps, workspace=workspace)
    assert "[secret:password]" in text and PASSWORD not in text and "sunflower" not in text


@pytest.mark.parametrize("gives", ["a frame", "rows", "an error"])
def test_the_secret_columns_behind_a_tool(users, gives):
    def look_up() -> object:
        """Look the users up."""
        if gives == "an error":
            raise ValueError(f"Cannot read {users.values[0]}")
        return users if gives == "a frame" else users.values.tolist()

    text = everything_sent_or_stored(call("look_up"), tools=[look_up])
    assert "Oslo" in text and PASSWORD not in text


def test_a_key_that_pandas_cuts_short():
    keys = pytest.importorskip("pandas").DataFrame({"n": [1], "api_key": [made_up(64)]})
    told = run_code("df.T", {"df": keys})
    assert "[secret:api_key]" in told and made_up(64)[:10] not in told


def test_the_password_of_an_address_that_is_taken_apart():
    addresses = {"a": f"postgresql://ann:{PASSWORD}@db/x", "b": "postgres://ann:postgres@db"}
    told = run_code("a.split('@')[0].split(':'), b.split(':')[0]", addresses)
    assert told == "(['postgresql', '//ann', '[secret:password]'], 'postgres')"


def test_a_table_that_starts_in_the_middle_of_a_line(users):
    hidden = redact(f"Summarise this table: {users}")
    assert "Oslo" in hidden and PASSWORD not in hidden and "sunflower" not in hidden


def test_a_sub_agent_is_not_sent_a_secret_column(users):
    def answer(request):
        is_first = request.messages[-1].text.endswith("Look.")
        return py("peter(f'Read {df.values[0]}')") if is_first else "Done."

    model = FakeModel(answer)
    peter("Look.", model=model, mode="auto", workspace={"df": users})
    sent = str([request.messages for request in model.requests])
    assert "[secret:password]" in sent and PASSWORD not in sent


def test_what_one_session_has_learned_changes_no_other(users):
    assert run_code("len(df)", {"df": users.assign(license_key="apache-2.0")}) == "2"
    assert run_code("name", {"name": "apache-2.0"}) == "'apache-2.0'"


def test_a_figure_whose_labels_hold_a_secret_is_not_sent(users):
    pytest.importorskip("matplotlib")
    for column, count in (("city", 1), ("password", 0)):
        model = FakeModel([py(f"df.{column}.value_counts().plot.bar()"), "Done."])
        model.takes_images = True
        peter("Plot.", model=model, mode="auto", workspace={"df": users})
        assert len(model.requests[-1].messages[-1].images) == count
        sys.modules["matplotlib.pyplot"].close("all")


def test_a_question_hides_a_password_in_a_files_content():
    asked, content = [], f"url = postgres://ann:{PASSWORD}@db"
    model = FakeModel([call("write", path="a.txt", content=content), "Done."])
    peter("Write.", model=model, approve=lambda question: bool(asked.append(str(question))))
    assert "postgres://ann:[secret:" in asked[0]


def test_a_function_that_only_parses_needs_nothing_of_peterlite():
    workspace = {}
    run_code("import json\ndef parse(text):\n    return json.loads(text)", workspace)
    assert type(workspace["parse"])(workspace["parse"].__code__, {"json": json})("1") == 1


MIXED = "Tr0ub4dor-77x"


@pytest.mark.parametrize(
    "place",
    [
        "The user is ann and the password is {}.",
        "Log in as ann with password {}, please",
        "Log in as ann, password '{}'",
        "My API key is {}",
        "name,value,description\nhost,db1,where\ndb_password,{},how\n",
        "[{{'key': 'smtp_password', 'value': '{}'}}]",
        "| User | ann |\n| Password | {} |",
        "api_keys:\r\n  fred: {}\r\nport: 80",
        '[passwords]\nann = "{}"\n\n[other]\n',
        "mssql+pyodbc:///?odbc_connect=UID%3Dann%3BPWD%3D{}%3BEncrypt%3Dyes",
        'reader.option("password", "{}").load()',
        "create user ann with encrypted password '{}';",
        "CREATE SECRET (TYPE s3, SECRET '{}');",
        'HTTPBasicAuth("ann", "{}")',
        'cx_Oracle.connect("scott/{}@db")',
        'cx_Oracle.connect("scott", "{}", "db/orcl")',
        'pymysql.connect("db", "ann", "{}", "sales")',
        'ftplib.FTP_TLS("files", "ann", "{}")',
        'server.login("ann@example.org", "{}")',
        '{{"api_keys": {{"census": "{}", "note": "none"}}}}',
        '{{\n  "passwords": {{\n    "ann": "{}"\n  }}\n}}',
        "credentials:\n  fred: {}\n",
        'USER, PASSWORD = "ann", "{}"',
        'PASSWORD, USER = "{}", "ann"',
        "INSERT INTO users (id, name, password) VALUES\n(1, 'ann', NULL),\n(2, 'o''b', '{}');",
        "{{'dbpw': '{}'}}",
        "{{'pswd': '{}'}}",
        "docker login -u ann -p {} localhost",
        "redis-cli -h db -a {} ping",
        "sqlcmd -S db -U ann -P {} -Q x",
        "curl -s \\\n  --user ann:{} localhost",
    ],
)
def test_passwords_in_sentences_tables_sections_and_calls(place):
    assert re.sub(r"\[secret:\w+]", MIXED, hidden := redact(place.format(MIXED))) != hidden
    assert re.sub(r"\[secret:\w+]", MIXED, hidden) == place.format(MIXED)


@pytest.mark.parametrize(
    "text",
    [
        "id,brand,n\n1,Dove,4\n2,Secret,5\n3,Nivea,6\n",
        "[{'credential': 'M.D.', 'season_pass': '3-day', 'prior_auth': 'PA-2024-001'}]",
        "Password: expired again and I am locked out",
        "{'Reset password': 12, 'password': 0}",
        "Users without a password: 12\nVictoria's Secret: 1,234,567.50",
        "name,reuse_password\nann,yes\nbob,No\n",
        '{"host": "web1", "pass": 42, "fail": 3} user=ann pass=0.93 host=a pass=yes',
        "Empty password: 14\nUsers who forgot their password: 12",
        "{'password': 1520, 'billing': 5} Counter({'garden': 7, 'secret': 3})",
        "INSERT INTO users (name, password) VALUES (?, ?)",
        "[{'from_token': 'ETH', 'to_token': 'USDC'}]",
        "Password: 3 tickets\nBilling: 2 tickets",
        """{"Victoria's Secret": 12034.5, 'Gap': 9000.0}""",
        str([{"trip_key": f"{n}d41d8cd98f00b204e9800998ecf842e"} for n in range(3)]),
        "{'patient_key': 'd41d8cd98f00b204e9800998ecf8427e'}",
        str([{"shipment_key": f"{n}e41d8cd98f00b204e9800998ecf842e"} for n in range(2)]),
        "Args:\n    password: Used when signing in\n    api_key: Optional service key\n",
        "JOIN DimAccount a ON f.AccountKey = a.AccountKey",
        "UPDATE users SET password = :password WHERE id = 1; SET password = $1 WHERE id = $2",
        'df.rename(columns={"AccountKey": "account_id"}).astype({"account_key": "int64"})',
        '{"jsonwebtoken": "^9.0.2", "next-auth": "~4.24.5"}',
        "[{'CUSTOMER_KEY': 'e41d8cd98f00b204e9800998ecf8427e', 'PRODUCT_KEY': 'sku-1001'}]",
        'parser.add_argument("--user", help="with a password", default="ann1")',
        'connect(password=os.getenv("DB_PASSWORD"), host=os.getenv("DB_HOST") or "localhost")',
        "PGPASSWORD=${DB_PASSWORD} psql -d ${DB_NAME:-orders_2024}",
        'errors.get("password") or "Invalid login"',
        "    password: Must be longer than eight characters",
        "id,psw\n1,0.53\n2,1.2\n",
        "Uid={user};Pwd={db2_password};",
        'auth.login(request, "shop.Backend"); tokens = {"model": "gpt-4o-mini", "n": 3}',
        """sql = "INSERT INTO u (name, password) VALUES ('" + name + "', '" + pw + "')\"""",
        "student: ann\npass: merit",
        "AccountKey,n\nACC-2020-000001,4\n",
        "[{'token': 'the'}, {'token': 'COVID-19'}, {'token': 'e-mail'}, {'token': 'a'}]",
        "The password for each user is SHA256-hashed.",
        "API key for project: project1-analytics",
        "pl    2.933333\npw    0.966667\ndtype: float64",
        "[{'name': 'a', 'pwd': 'Yes'}, {'name': 'b', 'pwd': 'No'}]",
        "s3_key,n\nraw/2024/a1b2c3d4e5f6.parquet,4\n",
        "The password is required, the password varchar(255) and the password sha256 hash.",
        "secrets:\n  provider: vault\n  ttl: 30m\n",
    ],
)
def test_rows_counts_and_sentences_about_secrets_stay_whole(text):
    assert redact(text) == text


@pytest.mark.parametrize(
    ("place", "secret"),
    [
        ("my password: {}", "123"),
        ("The admin password: {}", "42"),
        ("user,Password (prod)\nann,{}\n", MIXED),
        ('connect(\n    host, password = "{}")', MIXED),
        ('connect(\n    host, password = "{}", port = 1)', MIXED),
        ("{{'port': 5432, 'password': {}}}", "4839"),
        ("{{'id': 1, 'api_key': {}}}", "8837261549201837"),
        ("Server=db;Uid=ann;Pwd={};", "{Summer2024}"),
        ("fred_key = '{}'", "d41d8cd98f00b204e9800998ecf8427e"),
        ('{{"url": "x", "census_key": "{}"}}', "b41d8cd98f00b204e9800998ecf8427e"),
        (
            "https://api.example/data?q=Oslo&appid={}&n=1",
            "c41d8cd98f00b204e9800998ecf8427e",
        ),
        ("db:\n  password: {}\n", "Blue horse battery 9"),
        ('DB_PASSWORD = env("DB_PASSWORD", default="{}")', MIXED),
        ('    db_password: str = Field(default="{}")', MIXED),
        ('PASSWORD = os.getenv("DB_PASSWORD") or "{}"', MIXED),
        ('parser.add_argument("--password", default="{}")', MIXED),
        ("echo ${{DB_PASSWORD:-{}}}", MIXED),
        ("password: ${{DB_PASSWORD:{}}}", MIXED),
        ('S3_KEY = "{}"', "f41d8cd98f00b204e9800998ecf8427e"),
        ("define( 'DB_PASSWORD', '{}' );", MIXED),
        ("url: https://data.example\nkey: {}", "3f2a1b4c-5d6e-4f70-8a91-b2c3d4e5f607"),
        ("bots = ['1234567890:{}']", "AA" + made_up(33)),
        ("use {} here", f"pat{made_up(14)}.{made_up(64, '0123456789abcdef')}"),
        ("password: ${{db-password:${{PG:-{}}}}}", MIXED),
        ("master_key: {}", "correct_horse_battery"),
        ("password:{}", "-Zq8xV2mPw9"),
        ("{{'password': {}}}", "1234"),
        ("{{'user': 'ann', 'port': 1, 'password': {}}}", "1234"),
        ("{{'password': {}, 'user': 'ann'}}", "1234"),
        ("smtp:\n  user: ann\n  pass: {}\n", "sunshine"),
        ('{{"host": "db", "pass": "{}"}}', "sunshine"),
    ],
)
def test_short_and_plain_passwords(place, secret):
    assert re.sub(r"\[secret:.*?]", "X", redact(place.format(secret))) == place.format("X")


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_cell_that_reads_like_a_heading_hides_nothing_below_it(library):
    titles = ["Jaws", "The Secret", "Alien", "Password", "Heat"]
    text = str(pytest.importorskip(library).DataFrame({"id": range(5), "title": titles}))
    assert redact(text) == text


@pytest.mark.parametrize(
    ("name", "held"),
    [
        ("config", lambda pd: {"api_keys": {"fred": MIXED}}),
        ("passwords", lambda pd: {"ann": MIXED}),
        ("auth", lambda pd: ("ann", MIXED)),
        ("t", lambda pd: pd.DataFrame({"key": ["db_password"], "value": [MIXED], "note": ["a"]})),
        ("t", lambda pd: pd.DataFrame({"Parameter": ["Password"], "Setting": [MIXED]})),
    ],
)
def test_secrets_that_are_nested_or_in_a_table_of_settings(name, held):
    workspace = {name: held(pytest.importorskip("pandas"))}
    model = FakeModel([py(f"print({name})"), "Done."])
    peter("Look.", workspace[name], model=model, workspace=workspace)
    told = [message.text for message in model.requests[-1].messages]
    assert "[secret:" in told[-1] and MIXED not in str(told)


@pytest.mark.parametrize(
    "definition",
    [
        "class c: PASSWORD = SECRET",
        "class Base: PASSWORD = SECRET\nc = type('Config', (Base,), {})()",
        "import types; c = types.SimpleNamespace(PASSWORD=SECRET)",
        "import argparse; c = argparse.Namespace(PASSWORD=SECRET)",
        "import collections; c = collections.namedtuple('Login', 'PASSWORD')(SECRET)",
        "import pandas; c = pandas.Series({'PASSWORD': SECRET})",
        "import types; c = types.ModuleType('config'); c.PASSWORD = SECRET",
    ],
)
def test_a_password_in_any_kind_of_settings_object(definition):
    made = {"__name__": "__main__", "SECRET": MIXED}
    exec(definition, made)
    model = FakeModel([py("print(c.PASSWORD)"), "Done."])
    peter("Look.", model=model, workspace={"c": made["c"]}, mode="auto")
    assert model.requests[-1].messages[-1].text == "[secret:PASSWORD]"


@pytest.mark.parametrize(
    "name",
    [
        "api_key.txt",
        "db_password",
        "secrets/fred.txt",
        "token.json",
        ".vault_pass",
        "secrets/token_fred",
        "secrets/key",
    ],
)
@pytest.mark.parametrize("in_code", [False, True])
def test_a_file_that_is_named_for_the_one_secret_in_it(name, in_code):
    value = f"{MIXED},{len(name)}{name[1]}{in_code}"  # one that no earlier test has shown
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(f"{value}\n")
    step = py(f"print(open({name!r}).read())") if in_code else call("read", path=name)
    model = FakeModel([step, "Done."])
    peter("Look.", model=model, approve=lambda _: True)
    told = model.requests[-1].messages[-1].text
    assert "[secret:" in told and value not in told


@pytest.mark.parametrize("code", ["peter.grep('r0')", "peter.sh('grep -r r0 .')"])
@pytest.mark.posix_only("It runs grep.")
def test_a_search_hides_a_file_that_is_named_for_its_secret(code):
    Path("db_password").write_text(f"{MIXED}\n")
    model = FakeModel([py(code), "Done."])
    peter("Look.", model=model)
    told = model.requests[-1].messages[-1].text
    assert "[secret:" in told and MIXED not in told


def test_rows_labels_and_small_files_with_telling_names_stay_whole():
    pd = pytest.importorskip("pandas")
    df = pd.DataFrame({"AccountKey": ["ACC-001"], "token": ["covid19"]})
    Path("second_pass.txt").write_text('{"rows":120}')
    columns = type("Columns", (), {"ACCOUNT_KEY": "account_id"})
    workspace = {"row": df.iloc[0], "last": next(df.itertuples()), "columns": columns}
    code = "print(*row, *last[1:], columns.ACCOUNT_KEY, open('second_pass.txt').read())"
    model = FakeModel([py(code), "Done."])
    peter("Look.", model=model, workspace=workspace, mode="auto")
    told = model.requests[-1].messages[-1].text
    assert told == 'ACC-001 covid19 ACC-001 covid19 account_id {"rows":120}'


def test_many_dates_do_not_end_the_search_for_secrets():
    days = [datetime.date.min + datetime.timedelta(n) for n in range(300)]
    for order in (1, -1):
        workspace = dict([("days", days), ("config", {"password": f"{MIXED}{order}"})][::order])
        model = FakeModel([py("print(len(days), config['password'])"), "Done."])
        peter("Look.", model=model, workspace=workspace)
        assert model.requests[-1].messages[-1].text == "300 [secret:password]"


@pytest.mark.parametrize(
    ("code", "shown"),
    [
        ("print('It is', config['password'], 'here')", "It is [secret:password] here"),
        ("print([k for k in flowers if k != 'password'])", "['rose', 'marigold']"),
        ("for pair in config.items(): print(*pair)", "user ann\npassword [secret:password]"),
        ("print(list(config.values()))", "['ann', '[secret:password]']"),
        ("n = len(config['password'])\nprint(flowers)", "['rose', 'marigold']"),
    ],
)
def test_a_password_that_is_a_word_is_hidden_where_code_prints_it(code, shown):
    workspace = {"config": {"user": "ann", "password": "marigold"}, "flowers": ["rose", "marigold"]}
    model = FakeModel([py(code), "Done."])
    peter("Look.", model=model, workspace=workspace)
    assert model.requests[-1].messages[-1].text.startswith(shown)


@pytest.mark.parametrize("title", ["Users\n", "Users;;\r\n\r\n", "Users\nAs of May\n"])
def test_a_file_with_a_title_above_its_header(title):
    value = f"{MIXED}{len(title)}t"
    Path("users.csv").write_bytes(f"{title}name;password;n\nann;{value};1,5\n".encode())
    model = FakeModel([py("print(open('users.csv').read().split(';')[-2])"), "Done."])
    peter("Look.", model=model)
    assert model.requests[-1].messages[-1].text == "[secret:password]"


def test_a_constant_of_letters_alone():
    config = type("Config", (), {"SMTP_PASSWORD": "qzxvkwjrplmtnbhd"})
    assert run_code("print(config.SMTP_PASSWORD)", {"config": config}) == "[secret:SMTP_PASSWORD]"


def test_a_secret_column_that_starts_with_one_word():
    key = made_up(23)
    users = pytest.importorskip("pandas").DataFrame({"token": ["pending"] * 300 + [key]})
    told = run_code("print(*users.token[-2:])", {"users": users})
    assert told == "pending [secret:token]"


def test_a_sentence_about_passwords_stays_whole_when_a_preview_cuts_it():
    texts = ["Cannot change password: error 500", "I forgot my password: please help"]
    model = FakeModel(["Done."])
    peter("Look.", pytest.importorskip("pandas").DataFrame({"text": texts}), model=model)
    told = model.requests[0].messages[0].text
    assert "I forgot my password: pl" in told and "[secret:" not in told


def test_reading_a_file_of_secrets_keeps_no_copy_of_it():
    init()
    Path(".pgpass").write_text(f"db:5432:shop:ann:{MIXED}\n")
    peter("Look.", model=FakeModel([call("read", path=".pgpass"), "Done."]), approve=lambda _: True)
    kept = [path.read_bytes() for path in Path(".peterlite").rglob("*") if path.is_file()]
    assert kept and not any(MIXED.encode() in data for data in kept)


@pytest.mark.parametrize("text", [",password\n0,{}\n", "password\n{}\nx;y\n"])
def test_a_file_of_one_column(text):
    value = f"{MIXED}{len(text)}c"
    Path("k.csv").write_text(text.format(value))
    code = "print(open('k.csv').read().split()[1].removeprefix('0,'))"
    assert results(act(code)) == ["[secret:password]"]


@pytest.mark.parametrize(
    "form", ["{n} {line}", "     {n}\t{line}", "a/k.pem:{n}:{line}", "({n}, '{line}')"]
)
def test_a_private_key_with_something_before_each_line(form):
    lines = private_key().splitlines()
    shown = "\n".join(form.format(n=n, line=line) for n, line in enumerate([*lines, "Next"]))
    hidden = redact(shown)
    assert not any(line in hidden for line in lines[1:-1]) and "Next" in hidden


def test_a_putty_key():
    public, private = made_up(64), made_up(65)[:64]
    text = f"Public-Lines: 1\r\n{public}\r\nPrivate-Lines: 2\r\n{private}\r\nQq7w\r\nPrivate-MAC: 1"
    assert public in redact(text) and not re.search(f"{private}|Qq7w", redact(text))


@pytest.mark.parametrize("show", [repr, json.dumps, lambda x: json.dumps(json.dumps(x))])
@pytest.mark.parametrize(
    "item",
    [
        "Password: swordfish",
        "user: ann\npassword: swordfish",
        "password: |\n  swordfish",
        'password = "swordfish"',
        'os.environ["API_KEY"] = "swordfish"',
        "Password: 'swordfish",
    ],
)
def test_a_secret_that_ends_a_string_takes_nothing_after_it(show, item):
    rest = [f"Invoice {n} is wrong" for n in range(50)]
    hidden = redact(show([item, *rest]))
    assert all(one in hidden for one in rest)
    assert "swordfish" not in redact(repr([item, *rest]))
    assert "swordfish" not in redact(json.dumps([item, *rest]))


def test_an_azure_account_key():
    line = 'spark.conf.set("fs.azure.account.key.lake.dfs.core.windows.net", %s)'
    assert redact(line % f'"{made_up(86)}=="') == line % '"[secret:password]"'
    for code in ("storage_account_key", 'dbutils.secrets.get("a", "b")'):
        assert redact(line % code) == line % code


def test_hashes_that_are_the_keys_of_rows_are_described():
    pd = pytest.importorskip("pandas")
    keys = [made_up(32 + n, "0123456789abcdef") for n in range(3)]
    model = FakeModel(["Done."])
    peter("Look.", pd.DataFrame({"customer_key": keys, "date_key": keys}), model=model)
    assert "[secret:" not in model.requests[0].messages[0].text


def test_a_key_that_follows_its_name_in_a_sentence():
    key = made_up(32, "0123456789abcdef")
    assert key not in redact(f"Use my api key {key} for this")
    assert redact(text := "Send the API key base64-encoded") == text


@pytest.mark.parametrize("show", [str, repr, json.dumps, lambda text: repr({"file": text})])
def test_quotes_within_a_secret_do_not_end_it(show):
    assert PASSWORD not in redact(show(f'a: 1\nsecret: |\n  {{"id": "b", "v": "{PASSWORD}"}}\n'))
    assert PASSWORD not in redact(show(f"Here's it:\npassword: ab\",{PASSWORD}\n"))


def test_a_long_key_in_a_series_of_settings():
    key, model = made_up(64, "0123456789abcdef"), FakeModel(["Done."])
    settings = pytest.importorskip("pandas").Series({"service": "a", "weather_key": key})
    peter("Look.", settings, model=model)
    assert key[:12] not in model.requests[0].messages[0].text


@pytest.mark.parametrize("delimiter", [",", "\t", " | "])
@pytest.mark.parametrize("subject", ["Password", "API key", "Invalid password"])
def test_a_row_about_passwords_is_no_header(subject, delimiter):
    subjects = ["Printer", subject, "Email bounce", "Network"]
    rows = [("id", "subject", "state"), *((f"INC-{n}", s, "open") for n, s in enumerate(subjects))]
    assert redact(text := "\n".join(map(delimiter.join, rows))) == text


@pytest.mark.parametrize(("heading", "value"), [("site", PASSWORD), ("user", "swordfish")])
def test_a_second_table_of_the_same_width_keeps_its_passwords(heading, value):
    assert value not in redact(f"shop,city\nnorth,Oslo\n{heading},password\nann,{value}\n")


@pytest.mark.parametrize(
    ("seen", "later"),
    [
        ("ask(\n    password=False,\n)", "[False, True]"),
        ('{"token": "COVID-19"}', "Deaths from COVID-19"),
        ("Forgot password: ann@example.org", "Write to ann@example.org"),
    ],
)
def test_a_doubtful_secret_does_not_damage_later_text(seen, later):
    redact(seen)
    assert redact(later) == later


def test_counts_and_dates_under_a_secrets_name_stay_whole():
    table = "month,password,secret,reset_password\nMay,120,0.25,2024-03-01\n"
    assert redact(table) == table


@pytest.mark.parametrize(
    "above", ["# Exported by IT, do not share", "(2, 2)", "Hi Tom, see below:"]
)
def test_a_header_below_a_line_with_a_comma(above):
    assert "swordfish" not in redact(f"{above}\nuser,password\nann,swordfish\n")


def test_a_header_that_also_speaks_of_changing_the_password():
    table = "Email,Password,Change Password at Next Sign-In\nann@example.org,swordfish,yes\n"
    assert "swordfish" not in redact(table)


@pytest.mark.parametrize(
    ("place", "value"),
    [
        *(
            (f'{name} = "§"', made_up(32, "0123456789abcdef"))
            for name in ("API_KEY_V2", "TOKEN_GITLAB")
        ),
        *(
            (f'{name} = "§"', "Wint3r-Harbor9")
            for name in (
                "password_sql_server",
                "X_PASSWORD_EU_PROD",
                "SECRET_CRM",
                "mypass",
                "senha",
            )
        ),
        ('PASSWORD_DB = "§"', "sunshine"),
        ("access_token_facebook: §", "1234567890123456|aB3d"),
        ('get(url, auth=("ana", "§"))', "sunshine"),
        ("CREATE LOGIN etl WITH PASSWORD = N'§';", "Wint3r-Harbor9"),
        ('ConvertTo-SecureString "§" -AsPlainText', "Wint3r-Harbor9"),
        ("aws configure set aws_secret_access_key §", made_up(40)),
        ('census_api_key("§")', made_up(40, "0123456789abcdef")),
        ("Password (prod): §", "Wint3r-Harbor9"),
        ("Password for the warehouse: §", "Wint3r-Harbor9"),
        ("Password for the warehouse: §", "Tr0ub4dor-horse"),
        ("The password for the db is §", "P@ssw0rd123"),
        ("Password for the db: §", "Shadow9!x"),
        ("API key for Maps: §", "AbC9xk-Qw3_Zr7LmN0p"),
        ("Password for the lake: §", "7Hills/Rome-2024"),
        ('[{"token": "dev"}, {"token": "test"}, {"token": "§"}]', "prod-Xy81kQ"),
        ("My API key for FRED is §", made_up(32, "0123456789abcdef")),
        ("Connect to db1 as ana, password §", "Welcome123"),
        ("My password is § so connect", "hunter2"),
        ("the password for the db is §", "Summer2024!"),
        ("The password is §.", "hunter2?x9z"),
        ("my FRED key is §", made_up(32, "0123456789abcdef")),
        ("use token §.", made_up(32, "0123456789abcdef")),
    ],
)
def test_a_name_with_qualifiers_or_in_a_sentence(place, value):
    assert secrets.MARK.sub("§", shown_to_the_model(place.replace("§", value))) == place


@pytest.mark.parametrize(
    "text",
    [
        "{'input_cost_per_token': 2.5e-06}",
        "cost per token: 1.5e-05",
        "Forward pass: 12.3ms",
        "auth: OAuth2",
        "resenha: muito-bom10",
        "the password is sha256 hashed",
        "Failed password for admin01 from 10.0.0.7",
        "password_last_changed_by: admin01",
        "secret_name: billing2024",
        "secret_region: us-east-1",
        "password_hash_function: sha256",
        "secret_number = randint(1,100)",
        "dummy_pass = 5",
        "password_last_changed: 12Jan2024",
        "Reset password for alice: ticket4521 closed",
        "token_db = 'tokens.db'",
        "The duplicate key is 507f1f77bcf86cd799439011",
        "password (str): latin1 string",
        f"token_address: {made_up(44)}",
    ],
)
def test_measures_and_facts_beside_such_names_stay_whole(text):
    assert shown_to_the_model(text) == text


def test_two_plain_passwords_on_one_short_line_are_both_hidden():
    users = pytest.importorskip("pandas").DataFrame({"password": ["sunshine", "dragon"]})
    told = run_code("users.password.tolist()", {"users": users})
    assert told == "['[secret:password]', '[secret:password]']"
