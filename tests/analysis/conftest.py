import os

import pytest

from peterlite._analysis.paths import PathContext

KEY = "sk-made-up-0123456789"


@pytest.fixture
def scene(tmp_path):
    home = os.path.realpath(tmp_path / "people" / "me")
    project = os.path.join(home, "project")
    os.makedirs(os.path.join(project, "data"))
    return PathContext(
        project,
        home,
        project,
        (os.path.join(home, ".config", "peterlite"),),
        lambda name: name.endswith("_KEY"),
        lambda text: "API_KEY" * (KEY in text),
    )
