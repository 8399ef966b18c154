"""A real Jupyter kernel, driven as a front end would drive it."""

import pytest

from . import child_environment

jupyter_client = pytest.importorskip("jupyter_client")
pytest.importorskip("ipykernel")


class Cell:
    """Runs as a front end would. It interrupts when it sees `stop_at`, or with no answer left."""

    def __init__(self, manager, client, code, answers=(), stop_at=None):
        self.outputs, self.prompts, answers = {}, [], list(answers)

        def asked(message):
            self.prompts.append(message["content"]["prompt"])
            client.input(answers.pop(0)) if answers else manager.interrupt_kernel()

        def heard(message):
            nonlocal stop_at
            content = message["content"]
            data = content.get("data") or {"text/plain": content.get("text", "")}
            self.outputs[content.get("transient", {}).get("display_id", len(self.outputs))] = data
            if stop_at and stop_at in self.shown():
                stop_at = manager.interrupt_kernel()

        hooks = {"output_hook": heard, "stdin_hook": asked}
        self.reply = client.execute_interactive(code, timeout=120, **hooks)["content"]
        self.error = self.reply.get("ename")

    def shown(self, kind="text/plain"):
        return "".join(data.get(kind, "") for data in self.outputs.values())


@pytest.fixture
def kernel():
    manager, client = jupyter_client.manager.start_new_kernel(env=child_environment())
    yield lambda *arguments, **options: Cell(manager, client, *arguments, **options)
    client.stop_channels()
    manager.shutdown_kernel(now=True)
