"""Copy peterlite into another project: `python tools/vendor.py yourapp/_vendor/peterlite`.

DEST is the new package's own folder, and may have any name. An earlier copy there is replaced.
"""

import argparse
import keyword
import shutil
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PACKAGE = ROOT / "peterlite"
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


def vendor(destination: Path) -> None:
    sys.path.insert(0, str(ROOT))
    from peterlite import __version__

    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=destination.parent) as drafts:
        draft = Path(drafts, "new")
        shutil.copytree(PACKAGE, draft, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(ROOT / "LICENSE", draft)
        (draft / MARK).write_text(NOTE.format(version=__version__), "utf-8")
        if destination.exists():
            destination.rename(Path(drafts, "old"))
        draft.rename(destination)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("destination", metavar="DEST", type=lambda text: Path(text).resolve())
    destination = parser.parse_args().destination
    if problem := problem_with(destination):
        parser.error(problem)
    vendor(destination)
    print(f"Copied peterlite to {destination}.")
