"""Measure a fan-out against a bare urllib3 thread pool, and a large one's threads and memory.

python -m tools.fan_out
"""

import asyncio
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

CHILDREN, AT_ONCE, LATENCY, PASSES, MANY = 200, 50, 0.2, 7, 10_000
ROOT = Path(__file__).resolve().parents[1]


async def serve():
    """Chat completions that, after the latency, repeat the number in the request."""

    async def answer(reader, writer):
        while not reader.at_eof():
            try:
                head = (await reader.readuntil(b"\r\n\r\n")).lower()
            except (asyncio.IncompleteReadError, ConnectionError):
                break
            size = int(head.split(b"content-length:")[1].split()[0])
            sent = json.loads(await reader.readexactly(size))
            await asyncio.sleep(LATENCY)
            text = "n" + sent["messages"][-1]["content"].split("#")[1]
            chunk = {"choices": [{"delta": {"content": text}, "finish_reason": "stop"}]}
            body = f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode()
            writer.write(
                b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n"
                b"content-length: %d\r\n\r\n%s" % (len(body), body)
            )
        writer.close()

    server = await asyncio.start_server(answer, "127.0.0.1", 0, backlog=500)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


def bare(url, items):
    from concurrent.futures import ThreadPoolExecutor

    import urllib3

    def ask(item):
        body = {"model": "m", "stream": True, "messages": [{"role": "user", "content": item}]}
        data = http.request("POST", f"{url}/chat/completions", json=body).data
        return json.loads(data.split(b"\n")[0][6:])["choices"][0]["delta"]["content"]

    began, http = time.perf_counter(), urllib3.PoolManager(maxsize=AT_ONCE)
    with ThreadPoolExecutor(AT_ONCE) as pool:
        return list(pool.map(ask, items)), time.perf_counter() - began


def ours(url, items):
    import urllib3  # noqa: F401  (neither side's clock includes it)

    from peterlite import Provider, peter

    began = time.perf_counter()
    model = Provider("local", api="openai-chat", base_url=url, api_key="unused").model("m")
    s = peter("Repeat the number.", items, parallel=AT_ONCE, model=model)
    return [child.text for child in s.children.values()], time.perf_counter() - began


def many():
    """Each child gets a megabyte, and defines a function over it."""
    import resource

    from peterlite import Reply, ToolCall, peter

    call = ToolCall("1", "python", {"code": "def size(): return len(item)\npeter.result(size())"})

    class Model:
        name, threads = "quick", 0

        def stream(self, request):
            self.threads = max(self.threads, threading.active_count())
            yield Reply("Done.") if request.messages[1:] else Reply("", tool_calls=(call,))

    began, model, items = time.perf_counter(), Model(), (b"x" * 10**6 for _ in range(MANY))
    s = peter("Go.", items, parallel=8, model=model, mode="auto", budget={"tokens": None})
    assert list(s.value.values()) == [10**6] * MANY
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000  # kB, on Linux
    seconds = time.perf_counter() - began
    print(f"{MANY:,} children: {seconds:.0f} s, {model.threads} threads, {peak:.0f} MB at most")


def main():
    print(
        f"Python {platform.python_version()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}"
    )
    with tempfile.TemporaryDirectory() as home:
        command = [sys.executable, "-m", "tools.fan_out"]
        fresh = {"env": {**os.environ, "HOME": home, "PYTHONPATH": str(ROOT)}, "cwd": home}
        with subprocess.Popen([*command, "serve"], stdout=subprocess.PIPE, **fresh) as server:
            try:
                url = f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
                times = {"bare": [], "ours": []}
                for name in [*times] * PASSES:  # each in a new process, in turn
                    times[name].append(
                        float(subprocess.check_output([*command, name, url], **fresh))
                    )
            finally:
                server.terminate()
        for name, found in times.items():
            print(
                f"{name}: {statistics.median(found):.3f} s ({min(found):.3f} to {max(found):.3f})"
            )
        print(f"ratio {statistics.median(times['ours']) / statistics.median(times['bare']):.2f}")
        if "--quick" not in sys.argv:
            subprocess.run([*command, "many"], check=True, **fresh)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["serve"]:
            asyncio.run(serve())
        case ["many"]:
            many()
        case [("bare" | "ours") as side, url]:
            texts, seconds = globals()[side](url, [f"#{n}#" for n in range(CHILDREN)])
            assert texts == [f"n{n}" for n in range(CHILDREN)]
            print(seconds)
        case _:
            main()
