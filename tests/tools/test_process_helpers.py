"""peter.sh, script and bg."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import py, python, results, run_code
from support.mcp_server import until

from peterlite import ConfigError, FakeModel, UsageError, permissions, peter

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the commands are for a POSIX shell")
WITH_CHILD = "sleep 300 & echo $! > draft; echo started; mv draft pid; wait"


def longer_timeouts():
    """Until one has let WITH_CHILD get as far as its wait, however busy the machine is."""
    for timeout in (0.2, 1, 5, 30):
        if not Path("pid").exists():
            yield timeout


def await_the_childs_end():
    def is_gone():
        stat = Path(f"/proc/{pid}/stat")
        try:
            os.kill(pid, 0)
            return stat.exists() and ") Z" in stat.read_text()
        except (ProcessLookupError, FileNotFoundError):
            return True

    pid = int(Path("pid").read_text())
    until(is_gone)


def questions(code, **workspace):
    """What a person would be asked. Each answer is no, so nothing runs."""
    asked = []
    model = FakeModel([py(code), "Done."])
    peter("Go.", model=model, workspace=workspace, approve=lambda a: bool(asked.append(a)))
    return asked


def test_a_command_gives_its_streams_and_status():
    done = peter.sh("cat; echo oops >&2; exit 3", input="é\r\n")
    assert (done.returncode, done.stdout, done.stderr) == (3, "é\n", "oops\n")
    assert repr(done) == "é\n[stderr]\noops\n[exit 3]"
    with pytest.raises(ChildProcessError, match=r"(?s)oops.*exit 1"):
        peter.sh("echo oops; false", check=True)


def test_a_list_is_not_read_by_a_shell_and_input_is_never_awaited():
    os.mkdir("in")
    assert peter.sh(["echo", "$HOME;", 1, Path("a")]).stdout == "$HOME; 1 a\n"
    assert peter.sh("cat; pwd", cwd="in").stdout == os.path.realpath("in") + "\n"
    assert peter.sh("true", input="x" * 10**6).returncode == 0
    with pytest.warns(UserWarning, match="not UTF-8"):
        assert peter.sh(r"printf 'a\377'").stdout == "a\ufffd"


def test_secrets_are_not_inherited(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "0123456789abcdef")
    monkeypatch.setenv("SHOP", "north")
    assert peter.sh("echo $SHOP $SHOP_TOKEN").stdout == "north\n"


def test_output_is_bounded():
    flood = "yes 0123456789 | head -c 9000000"
    with pytest.raises(UsageError, match="Redirect its output to a file"):
        peter.sh(flood)
    stderr = peter.sh(f"({flood}; echo end) >&2").stderr
    assert len(stderr) < 4_100_000 and "characters were not kept" in stderr
    assert stderr.endswith("end\n")


def test_a_timeout_kills_the_whole_group_and_quotes_the_output():
    for timeout in longer_timeouts():
        with pytest.raises(TimeoutError, match=f"killed after {timeout} s") as caught:
            peter.sh(WITH_CHILD, timeout=timeout)
    assert "started" in str(caught.value)
    await_the_childs_end()


def test_what_a_finished_command_left_running_is_ended():
    assert peter.sh("sleep 300 & echo $! > pid").returncode == 0
    await_the_childs_end()


def test_the_steps_own_timeout_ends_the_group():
    run_code("peter.sh('true')")  # so that the timeout strikes in no import
    for timeout in longer_timeouts():
        assert "Timeout" in run_code(f"peter.sh({WITH_CHILD!r})", timeout=timeout)
    await_the_childs_end()


@pytest.mark.parametrize("code", ["peter.sh({!r})", "peter.bg({!r}).wait()"])
def test_cancelling_the_run_ends_the_group(code):
    model = FakeModel([py(code.format(WITH_CHILD)), "Done."])
    session = peter("Go.", model=model, mode="auto", workspace={}, background=True)
    until(Path("pid").exists)
    assert session.cancel().wait().status == "aborted"
    await_the_childs_end()


def test_a_job_can_be_talked_to():
    job = peter.bg("read a; echo $a >&2; cat; exit 2")
    assert (job.wait(0), repr(job)) == (None, "<Job running>")
    job.write("one\n")
    until(lambda: job.read() == "one\n")
    job.write("two", close=True)
    assert (job.wait(), job.read(), job.read(), repr(job)) == (2, "two", "", "<Job exit 2>")
    with pytest.raises(BrokenPipeError, match="no more input"):
        job.write("three")
    with pytest.raises(UsageError, match="must be a string"):
        job.write(3)


def test_a_job_outlasts_its_turn_until_it_is_killed():
    workspace = {}
    run_code(f"job = peter.bg({WITH_CHILD!r})", workspace)
    job = workspace["job"]
    until(Path("pid").exists)
    assert (job.returncode, os.getpgid(job.pid)) == (None, job.pid)
    assert questions("job.read(), job.wait(0), job.returncode", job=job) == []
    job.kill()
    assert job.returncode is not None
    await_the_childs_end()


def test_jobs_end_with_python():
    code = f"import os, peterlite\njob = peterlite.peter.bg({WITH_CHILD!r})\n"
    assert python("-c", code + "while not os.path.exists('pid'): job.wait(0.01)").returncode == 0
    await_the_childs_end()


@pytest.mark.parametrize(
    ("lang", "program", "suffix", "code"),
    [
        ("sh", "sh", ".sh", 'echo "$1"'),
        ("bash", "bash", ".sh", '#!/usr/bin/env bash\n[[ 1 ]] && echo "${@: -1}"'),
        ("python", sys.executable, ".py", "import sys\nprint(sys.argv[1])"),
        ("js", "node", ".js", "console.log(process.argv.at(-1))"),
        ("perl", "perl", ".pl", 'print "$ARGV[0]\\n"'),
        ("R", "Rscript", ".R", 'a <- commandArgs(TRUE)\ncat(a[1], "\\n", sep = "")'),
    ],
)
def test_scripts_as_code_and_as_files(lang, program, suffix, code):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    Path("a" + suffix).write_text(code + "\n")
    Path("plain").write_text(code + "\n")
    for arguments in [(code, lang), ("a" + suffix,), (Path("plain"), lang)]:
        assert peter.script(*arguments, args=["-x y"]) == (0, "-x y\n", "")


def test_bad_input_is_explained(monkeypatch):
    Path("a.xyz").write_text("#!/bin/sh\necho hi")
    for use, said in [
        (lambda: peter.sh(" "), "empty"),
        (lambda: peter.sh(None), "a string, or a list"),
        (lambda: peter.sh("true", timeout=0), "seconds above 0"),
        (lambda: peter.script("x <- 1"), "name its language"),
        (lambda: peter.script("x", "pyton"), "Did you mean 'python'"),
        (lambda: peter.script("a.xyz"), "language of a.xyz is unknown"),
    ]:
        with pytest.raises(UsageError, match=said):
            use()
    for start in (peter.sh, peter.bg):
        with pytest.raises(FileNotFoundError, match="nowhere"):
            start("true", cwd="nowhere")
    os.chmod("a.xyz", 0o755)
    assert peter.script("a.xyz").stdout == "hi\n"
    monkeypatch.setenv("PATH", "")
    with pytest.raises(ConfigError, match="Rscript is not installed"):
        peter.script("1", "R")


@pytest.mark.parametrize(
    "code",
    [
        "peter.sh(' '.join(['rm', 'in/a']))",
        "peter.sh(['rm', 'a'], cwd='in')",
        "peter.sh('sh', input='rm in/a')",
        "peter.bg('rm in/a')",
        "job.write('rm in/a\\n')",
        "peter.script('rm in/a', 'bash')",
        "peter.script('clean.sh')",
        "peter.script('import os; os.remove(\"in/a\")', 'python')",
    ],
)
def test_the_gate_sees_what_would_really_run(code):
    os.mkdir("in")
    Path("in/a").touch()
    Path("clean.sh").write_text("rm in/a\n")
    job = peter.bg("sh")
    [question] = questions(code, job=job)
    job.kill()
    assert "deletes in/a" in question.risk.findings
    assert Path("in/a").exists()


def test_a_script_that_may_not_be_read_is_not_quoted():
    Path("private.sh").write_text("deploy hunter2\n")
    permissions(deny="read(private.sh)")
    assert "Refused by the deny rule" in run_code("peter.script('private.sh')")


def test_reading_commands_need_no_approval_and_rules_apply():
    assert questions("r = peter.sh('ls | wc -l')") == []
    assert questions("r.stdout.split(), r.returncode", r=peter.sh("true")) == []
    permissions(allow="python(sh:touch *)", deny="python(fn:peter.bg)")
    assert questions("peter.sh('touch ' + 'a')") == []
    assert os.listdir() == ["a"]
    assert "Refused" in run_code("peter.bg('ls')")


def test_undo_restores_what_a_command_overwrote():
    Path("a").write_text("old")
    model = FakeModel([py("peter.sh('echo new > a; cp a b')"), "Done."])
    session = peter("Go.", model=model, mode="auto", workspace={})
    assert (results(session), session.changes.files) == (["[exit 0]"], ["a", "b"])
    session.undo()
    assert subprocess.check_output("ls; cat a", shell=True) == b"a\nold"


def test_a_background_job_that_outlasts_its_step_is_unchecked():
    model, workspace = FakeModel([py("job = peter.bg('sleep 300')"), "Done."]), {}
    s = peter("Start it.", model=model, mode="auto", workspace=workspace)
    workspace["job"].kill()
    assert "a program that was left running" in s.undo().unchecked


def test_a_child_keeps_the_proxy_without_its_login(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://ann:p@ss-w0rd-9@127.0.0.1:3128")
    assert "http://127.0.0.1:3128" in run_code("peter.sh('echo $HTTPS_PROXY').stdout")
