"""Run the command line, as `python -m peterlite`."""

import sys

from ._optional import require

require("the command line")
from ._frontends.cli import main  # noqa: E402

if __name__ == "__main__":
    sys.exit(main())
