"""`python tools/check.py` runs the default sessions; add `-s NAME` for another."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import nox

nox.options.sessions = ["lint", "types", "tests"]
nox.options.default_venv_backend = "venv"
nox.options.reuse_venv = "yes"

PROJECT = nox.project.load_toml("pyproject.toml")
PYTHONS = ["3.10", "3.11", "3.12", "3.13", "3.14"]
FETCHING = "micromamba|uv"  # the first that is there; both fetch an interpreter that is missing
QUICKEST = "uv|venv"  # pip takes a minute over what uv installs in seconds
PYTEST = ["-m", "pytest", "-q", "-n", "auto", "--dist", "worksteal"]
CACHING = {"PYTHONDONTWRITEBYTECODE": ""}  # or each child process compiles the package anew
# What depends most on the version of Python: syntax, bytecode, annotations, copying and pickling.
CORE_TESTS = [
    "tests/core",
    "tests/compatibility",
    "tests/agent/test_call.py",
    "tests/agent/test_teams_workers.py",
    "tests/analysis/test_names.py",
    "tests/replay/test_keys.py",
    "tests/workspace/test_execute.py",
    "tests/workspace/test_overlay.py",
    "tests/workspace/undo/test_through_the_agent.py",
]


def install(session: nox.Session, group: str, *more: str) -> None:
    session.install("--no-compile", *nox.project.dependency_groups(PROJECT, group), *more)


@nox.session(venv_backend=QUICKEST)
def lint(session: nox.Session) -> None:
    """Ruff on everything."""
    install(session, "lint")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")


@nox.session(venv_backend=QUICKEST)
def types(session: nox.Session) -> None:
    """Strict mypy on the source."""
    install(session, "types")
    session.run("mypy")


@nox.session(venv_backend=QUICKEST)
def tests(session: nox.Session) -> None:
    """The offline suite."""
    install(session, "test", "-e", ".")
    session.run("python", *PYTEST, *session.posargs, env=CACHING)


@nox.session
def coverage(session: nox.Session) -> None:
    """The offline suite with branch coverage, child processes included."""
    install(session, "test", "-e", ".")
    session.run("coverage", "erase")
    session.run("coverage", "run", *PYTEST, *session.posargs, env=CACHING)
    for path in filter(is_torn, Path().glob(".coverage.*")):
        path.unlink()
    session.run("coverage", "combine", "-q")
    session.run("coverage", "report", *(["--fail-under=0"] if session.posargs else []))


def is_torn(path: Path) -> bool:
    """Tell whether a child wrote only part of its data, since a test killed it or cut its disk."""
    try:
        with closing(sqlite3.connect(path)) as data:
            return not data.execute("select count(*) from coverage_schema, arc").fetchone()[0]
    except sqlite3.Error:
        return True


@nox.session(python=PYTHONS, venv_backend=FETCHING)
def versions(session: nox.Session) -> None:
    """The offline suite on each supported Python."""
    tests(session)


@nox.session(python=[PYTHONS[0], PYTHONS[-1]], venv_backend=FETCHING)
def core(session: nox.Session) -> None:
    """The quick core tests, on the oldest and the newest Python."""
    libraries = ["hypothesis", "pandas", "polars", "pydantic", "pytest", "pytest-xdist"]
    session.install("--no-compile", *libraries, "-e", ".")
    session.run("python", *PYTEST, *CORE_TESTS, *session.posargs, env=CACHING)


@nox.session(venv_backend="uv")
def windows(session: nox.Session) -> None:
    """The offline suite on Windows CPython under Wine. Needs wine, micromamba and GNU ld."""
    if missing := [name for name in ("wine", "micromamba", "ld") if not shutil.which(name)]:
        session.error(f"Install {' and '.join(missing)} first; see docs/development.md.")
    folder = Path(session.virtualenv.location).absolute()
    home, version = folder / "wine/drive_c/python", "3.12"
    packages = home / "Lib/site-packages"
    session.env.update(
        CACHING,
        WINEPREFIX=str(folder / "wine"),
        WINEDEBUG="-all",
        # No installers or debugger windows. NumPy needs Microsoft's own C runtime.
        WINEDLLOVERRIDES="mscoree,mshtml=;winedbg.exe=d;ucrtbase=n,b",
    )
    if not (library := home / "bcryptprimitives.dll").exists():
        session.run("wine", "winecfg", "-v", "win10", external=True)
        create = ["create", "-qy", "-p", home, "-c", "conda-forge", "--platform", "win-64"]
        session.run("micromamba", *create, f"python={version}", external=True)
        # Wine 8 crashes in two calls of `platform` and `shutil`, which both have a fallback.
        hiding = "import sys, _winapi; sys.modules['_wmi'] = None; del _winapi.CopyFile2\n"
        (packages / "wine.pth").write_text(hiding)
        # It also lacks the source of random bytes that Rust uses, so forward that to an older one.
        exports = folder / "bcryptprimitives.def"
        exports.write_text("EXPORTS\nProcessPrng = advapi32.SystemFunction036\n")
        session.run("ld", "-m", "i386pep", "--shared", "-e0", "-o", library, exports, external=True)
    wheels = ["--python-platform=windows", f"--python-version={version}", "--only-binary=:all:"]
    install(session, "test", f"--target={packages}", *wheels, "urllib3")
    # A test that hangs ends its worker, and a new one goes on with the rest.
    limit = ["-o", "faulthandler_timeout=300", "-o", "faulthandler_exit_on_timeout=true"]
    session.run("wine", home / "python.exe", *PYTEST, *limit, *session.posargs, external=True)


@nox.session
def fuzz(session: nox.Session) -> None:
    """Far longer runs of the property tests, unseeded, and of the trials of kills and leaks."""
    install(session, "test", "-e", ".")
    long = [
        "tests/stress/test_fuzz.py",
        "tests/stress/test_undo_programs.py",
        "tests/stress/test_leaks.py",
        "tests/agent/test_store.py",
        "--hypothesis-profile",
        "long",
    ]
    session.run("python", *PYTEST, *long, *session.posargs, env=CACHING)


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
