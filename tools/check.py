"""Run every check, in an environment of its own: python tools/check.py [NOX ARGUMENTS]."""

import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HOME = ROOT / ".nox" / "check"
PYTHON = HOME / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


def has_nox() -> bool:
    probe = [PYTHON, "-c", "import nox, uv"]
    return PYTHON.exists() and subprocess.run(probe, capture_output=True).returncode == 0


def main() -> int:
    if not has_nox():
        venv.create(HOME, clear=True, with_pip=True, symlinks=sys.platform != "win32")
        install = [PYTHON, "-m", "pip", "install", "--quiet", "nox[uv]>=2025.2.9"]
        if subprocess.run(install).returncode:
            sys.exit("nox could not be installed. Check that pip can reach a package index.")
    return subprocess.run([PYTHON, "-m", "nox", *sys.argv[1:]], cwd=ROOT).returncode


if __name__ == "__main__":
    sys.exit(main())
