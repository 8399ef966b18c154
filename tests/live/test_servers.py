"""Real llama.cpp and Ollama. Each run that passes replaces its recording in cassettes/."""

import os
import shutil

import pytest
from support import real

from peterlite import cassette

pytestmark = pytest.mark.live


def address(server):
    return os.environ[f"LIVE_{server.upper()}_URL"]


@pytest.mark.parametrize("run", real.RUNS, ids=real.name_of)
@pytest.mark.filterwarnings("ignore:The answer was cut off")
def test_record(run, tmp_path):
    function, server, api = run
    function(server, address(server), api)  # first with nothing between us and the socket
    draft = tmp_path / f"{real.name_of(run)}.yaml"
    with real.tape(draft, "all"):
        function(server, address(server), api)
    shutil.copy(draft, real.CASSETTES)


def test_record_the_peterlite_cassette(tmp_path):
    draft = tmp_path / real.REAL_RUN.name
    with cassette(draft):
        real.agent("llamacpp", address("llamacpp"), "openai-chat")
    shutil.copy(draft, real.CASSETTES)
