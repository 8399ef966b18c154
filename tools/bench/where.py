"""Where a step's CPU time goes: samples of 25 runs of 200 steps, by the innermost part named."""

import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))

from peterlite import Provider, peter

PARTS = {
    "urllib3/": "HTTP, in urllib3 and http.client",
    "_system/settings": "Checking that settings and the policy have not changed",
    "_models/": "Encoding, signing and decoding",
    "_analysis/classify": "Reading the code for risk",
    "_workspace/undo/": "The checkpoint",
    "_workspace/execute": "Compiling and running the code, with capture and a timeout",
    "_agent/gate": "The rest of the gate",
    "_agent/session": "The loop, history, events and redaction",
}
samples: Counter[str] = Counter()


def sample(number, frame):
    while frame:
        if part := next((p for key, p in PARTS.items() if key in frame.f_code.co_filename), None):
            samples[part] += 1
            return
        frame = frame.f_back


command = [sys.executable, Path(__file__).with_name("server.py")]
with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
    try:
        url = server.stdout.readline().strip()
        signal.signal(signal.SIGPROF, sample)
        signal.setitimer(signal.ITIMER_PROF, 0.001, 0.001)
        for run in range(25):
            where = {"base_url": f"{url}/{run}/steps/200", "api_key": "sk-bench-0123456789"}
            model = Provider("bench", api="openai-chat", proxy="", **where).model("m")
            peter("Go.", model=model, mode="auto", workspace={}, budget={"steps": None})
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        server.kill()
for part, count in samples.most_common():
    print(f"| {part} | {count / samples.total():.0%} |")
