"""Record the example's cassette from SmolLM3-3B, served as docs/quality.md describes.

Run `python -m tools.record_example` where only urllib3 is installed. The model is told which
libraries it has, and the example must replay with none.
"""

import runpy
from pathlib import Path

from peterlite import Provider, cassette, configure

EXAMPLE = Path(__file__).resolve().parent.parent / "docs" / "examples" / "seedlings.py"

if __name__ == "__main__":
    configure(model=Provider("llamacpp").model("SmolLM3-3B", temperature=0, max_tokens=1024))
    with cassette(EXAMPLE.parent / "cassettes" / "seedlings.jsonl", replay="record"):
        runpy.run_path(str(EXAMPLE), run_name="__main__")
