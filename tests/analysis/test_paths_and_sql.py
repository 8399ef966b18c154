import os

import pytest

from peterlite._analysis.paths import named_effect
from peterlite._analysis.sql import sql_effects
from peterlite._core.risk import effects_of, summed

PATHS = """
read data/a.csv 0 read
read ../a.csv 1 read
read .env.example 0 read
read .env.local 3 secret
read ~/.ssh/id_ed25519 3 secret
read ~/.ssh/id_ed25519.pub 1 read
read ~/.config/peterlite/credentials.json 3 secret
read /proc/self/environ 3 secret
write /dev/null 0 read
write /dev/stdout 0 read
write data/a.csv 2 file_write
write .peterlite/artifacts/a.png 2 file_write
write cassettes/notes.txt 2 file_write
write ../project2/a.csv 3 file_write
write data/../../a.csv 3 file_write
write data/AGENTS.md 3 file_write
write .git/HEAD 3 file_write
write .env 3 file_write
write .peterlite/settings.toml 4 control
write .PeterLite/artifacts/../settings.toml 4 control
write data/cassettes/a.jsonl 4 control
write .git/hooks/pre-commit 4 control
write .mcp.json 4 control
write ~/.config/peterlite/settings.toml 4 control
delete data 3 file_delete
delete cassettes 4 control
delete ../a.csv 3 file_delete delete_outside
delete ~/.config 4 control delete_outside
delete . 4 critical delete_outside
delete ~ 4 critical delete_outside
delete / 4 critical delete_outside
"""


def classify_sql(text, scene):
    return summed(sql_effects(text, scene))


@pytest.mark.parametrize("line", PATHS.strip().splitlines())
def test_paths(scene, line):
    action, path, level, category, *alarm = line.split()
    if os.name == "nt" and path.startswith("/dev/"):
        pytest.skip("Windows has no such paths")
    effect = named_effect(action, path, scene)
    assert (effect.level, effect.category) == (int(level), category)
    assert [effect.alarm] == (alarm or [None])


def test_writing_follows_a_link_and_deleting_does_not(scene):
    os.symlink(scene.home, os.path.join(scene.project, "link"))
    assert named_effect("write", "link/a", scene).path == os.path.join(scene.home, "a")
    assert named_effect("delete", "link", scene).level == 3
    assert named_effect("delete", "link/", scene).level == 4


SQL = r"""
0 select | SELECT replace(a, 'drop table t;', '') AS "delete" FROM t -- ; drop table t
0 select | with x as (select 1) select * from x /* ; delete from t */;
0 select | (select * from 'data/a.csv')
0 pragma | pragma table_info(t)
0 explain | explain select 1
1 select | select * from read_csv('../a.csv')
2 select | select * from 'https://example.org/a.parquet'
2 pragma | pragma journal_mode = wal
2 insert,select | select * into u from t
2 select,update | with x as (select 1) update t set a = 1
2 attach | attach ':memory:' as m
2 create | create table u (a references t(a) on delete cascade)
3 delete,select | with x as (delete from t returning *) select * from x
3 drop,select | select 1; DROP TABLE t
3 drop,select | select 'a\''; drop table t; --'
3 drop,select | select 1 drop table t
3 delete,explain | explain analyze delete from t
3 alter,drop | alter table t drop column a
3 copy | copy t to '../a.csv'
3 select | select load_extension('a')
3 select | select * from read_text('.env')
3 call | call anything()
3 install | install httpfs
"""


@pytest.mark.parametrize("line", SQL.strip().splitlines())
def test_sql(scene, line):
    expected, text = line.split(" | ")
    risk = classify_sql(text, scene)
    verbs = ",".join(sorted({effect.sql for effect in effects_of(risk)}))
    assert f"{risk.level} {verbs}" == expected, risk.findings
