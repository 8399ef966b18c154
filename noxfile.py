"""`python tools/check.py` runs the default sessions; add `-s NAME` for another."""

import nox

nox.options.sessions = ["lint", "types", "tests"]
nox.options.default_venv_backend = "venv"
nox.options.reuse_venv = "yes"

PROJECT = nox.project.load_toml("pyproject.toml")


def install(session: nox.Session, group: str, *more: str) -> None:
    session.install(*nox.project.dependency_groups(PROJECT, group), *more)


@nox.session
def lint(session: nox.Session) -> None:
    """Ruff on everything."""
    install(session, "lint")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")


@nox.session
def types(session: nox.Session) -> None:
    """Strict mypy on the source."""
    install(session, "types")
    session.run("mypy")


@nox.session
def tests(session: nox.Session) -> None:
    """The offline suite, with branch coverage."""
    install(session, "test", "-e", ".")
    session.env["PYTHONDONTWRITEBYTECODE"] = ""  # or each child process compiles the package anew
    session.run("coverage", "erase")
    session.run("coverage", "run", "-m", "pytest", "-q", "-n", "auto", *session.posargs)
    session.run("coverage", "combine", "-q")
    session.run("coverage", "report", *(["--fail-under=0"] if session.posargs else []))


@nox.session(python=["3.10", "3.11", "3.12", "3.13"])
def versions(session: nox.Session) -> None:
    """The offline suite on each supported Python that is on the PATH."""
    tests(session)


@nox.session
def fuzz(session: nox.Session) -> None:
    """The property tests of parsers and undo, unseeded and far longer."""
    install(session, "test", "-e", ".")
    long = [
        "tests/stress/test_fuzz.py",
        "tests/stress/test_undo_programs.py",
        "--hypothesis-profile",
        "long",
    ]
    session.run("pytest", "-q", "-n", "auto", *long, *session.posargs)


@nox.session
def bench(session: nox.Session) -> None:
    """Race the peers and a bare loop. Run it on a quiet machine."""
    install(session, "bench")
    session.run("python", "tools/bench/race.py", *session.posargs)


@nox.session
def quality(session: nox.Session) -> None:
    """Score a real model on analysis questions, beside smolagents. Pass `-- --model NAME`."""
    install(session, "quality", "-e", ".")
    session.run("python", "tools/quality/score.py", *session.posargs)


@nox.session
def live(session: nox.Session) -> None:
    """Real model servers and other interpreters. Records cassettes/ afresh."""
    install(session, "live", "-e", ".")
    folder = session.cache_dir.absolute() / "live"
    pytest = ["python", "-m", "pytest", "-q", "-m", "live", "tests/live", *session.posargs]
    session.run(
        "python", "tools/model_servers.py", folder, *pytest, env={"LIVE_FOLDER": str(folder)}
    )
