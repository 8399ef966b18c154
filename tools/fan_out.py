"""Measure a large fan-out's threads and memory: python -m tools.fan_out"""

import os
import resource
import tempfile
import threading
import time

from peterlite import Reply, ToolCall, peter

MANY = 10_000
CALL = ToolCall("1", "python", {"code": "def size(): return len(item)\npeter.result(size())"})


class Model:
    name, threads = "quick", 0

    def stream(self, request):
        self.threads = max(self.threads, threading.active_count())
        yield Reply("Done.") if request.messages[1:] else Reply("", tool_calls=(CALL,))


def main():
    """Each child gets a megabyte, and defines a function over it."""
    model, items = Model(), (b"x" * 10**6 for _ in range(MANY))
    s = peter("Go.", items, parallel=8, model=model, mode="auto", budget={"tokens": None})
    assert list(s.value.values()) == [10**6] * MANY
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000  # kB, on Linux
    print(f"{model.threads} threads, {peak:.0f} MB at the peak, {time.process_time():.0f} s of CPU")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:  # no settings, and nothing is stored
        os.environ["HOME"] = home
        os.chdir(home)
        main()
