"""Write the bundled catalog afresh from models.dev, whose data is under the MIT licence.

python tools/catalog.py                          reads https://models.dev/api.json
python tools/catalog.py FILE SOURCE YYYY-MM-DD   reads a copy of it, and notes where that is from
"""

import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LATEST_RESOLD = 40


def main(words: list[str]) -> None:
    sys.path.insert(0, str(ROOT))
    from peterlite._models import modelsdev

    if len(words) == 3:
        data, source, date = Path(words[0]).read_bytes(), words[1], words[2]
    elif not words:
        data, source = modelsdev.download(modelsdev.URL), "models.dev (MIT licence)"
        date = time.strftime("%Y-%m-%d", time.gmtime())
    else:
        sys.exit(__doc__)
    catalog = modelsdev.condense(data, source, date)
    # OpenRouter lists hundreds, and reports each request's cost itself: its latest are enough.
    resold = catalog["providers"]["openrouter"].items()
    latest = sorted(resold, key=lambda pair: pair[1].get("released", ""))[-LATEST_RESOLD:]
    catalog["providers"]["openrouter"] = dict(sorted(latest))
    (ROOT / "peterlite/_models/catalog.json").write_bytes(modelsdev.dumps(catalog).encode())
    print(sum(map(len, catalog["providers"].values())), "models")


if __name__ == "__main__":
    main(sys.argv[1:])
