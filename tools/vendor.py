"""Copy peterlite into another project: `python tools/vendor.py yourapp/_vendor/peterlite`.

DEST is the new package's own folder, and may have any name. An earlier copy there is replaced.
With --core, the optional features and the front ends are left out.
"""

import argparse
import keyword
import shutil
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PACKAGE = ROOT / "peterlite"
OPTIONAL = ("_features", "_frontends")
MARK = "VENDORED.txt"
NOTE = """This folder is an unchanged copy of peterlite {version}, made by its tools/vendor.py.
Running that again replaces the whole folder. Live models need urllib3, and Python 3.10 needs tomli.
"""


def problem_with(destination: Path) -> str | None:
    if not destination.name.isidentifier() or keyword.iskeyword(destination.name):
        return f"{destination.name!r} cannot name a package. Use letters, digits and _."
    if destination.is_relative_to(PACKAGE):
        return "that is inside peterlite itself. Name a folder in the other project."
    is_empty = destination.is_dir() and not any(destination.iterdir())
    if destination.exists() and not (is_empty or (destination / MARK).is_file()):
        return (
            f"{destination} exists and is not an earlier copy, so it is left alone. "
            f"Name the package's own folder, such as {destination / 'peterlite'}."
        )
    return None


def vendor(destination: Path, *, core: bool = False) -> None:
    sys.path.insert(0, str(ROOT))
    from peterlite import __version__

    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=destination.parent) as drafts:
        draft = Path(drafts, "new")
        left_out = shutil.ignore_patterns("__pycache__", *(OPTIONAL if core else ()))
        shutil.copytree(PACKAGE, draft, ignore=left_out)
        shutil.copy(ROOT / "LICENSE", draft)
        (draft / MARK).write_text(NOTE.format(version=__version__), "utf-8")
        if destination.exists():
            destination.rename(Path(drafts, "old"))
        draft.rename(destination)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("destination", metavar="DEST", type=lambda text: Path(text).resolve())
    parser.add_argument(
        "--core",
        action="store_true",
        help="copy only the agent, gate, undo, cassettes, providers and pytest plugin",
    )
    arguments = parser.parse_args()
    destination = arguments.destination
    if problem := problem_with(destination):
        parser.error(problem)
    vendor(destination, core=arguments.core)
    print(f"Copied peterlite to {destination}.")
