"""What real servers said, replayed. `nox -s live` made these recordings."""

import pytest
from support import ROOT, python, real

from peterlite import DriftError, cassette


@pytest.mark.parametrize("run", real.RUNS, ids=real.name_of)
@pytest.mark.filterwarnings("ignore:The answer was cut off")
def test_real_servers(run):
    function, server, api = run
    with real.tape(real.CASSETTES / f"{real.name_of(run)}.yaml", "none") as tape:
        function(server, "http://127.0.0.1:9", api)
    assert tape.all_played


def test_the_real_models_run_replays_on_a_bare_interpreter():
    code = f"""
import sys
sys.path.append({str(ROOT / "tests")!r})
sys.addaudithook(lambda event, _: event.startswith("socket.") and sys.exit("a socket was used"))
from peterlite import cassette
from support import real
with cassette(real.REAL_RUN, replay="replay"):
    s = real.largest_age()
print(s.replayed, s.model, s.code, s.messages[2].text, "93" in s.text, "urllib3" in sys.modules)
"""
    done = python("-S", "-c", code)
    assert (done.stdout, done.stderr) == ("True llamacpp/smol print(max(ages)) 93 True False\n", "")


def test_the_real_models_run_notices_other_data():
    with cassette(real.REAL_RUN, replay="replay"), pytest.raises(DriftError, match="ages"):
        real.largest_age(values=[*real.AGES[:-1], 42])
