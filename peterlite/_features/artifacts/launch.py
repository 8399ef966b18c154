"""One child process that serves one frozen version."""

from __future__ import annotations

import builtins
import contextlib
import json
import os
import subprocess
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

from ..._core.errors import RefusedError
from ..._system import audit, processes, secrets

START_SECONDS = 60.0
_STOP_SECONDS = 3.0
_LOG_BYTES = 4000


class Launch:
    """A child process that serves one version, and ends when its input is closed.

    Making one raises RefusedError if the version does not start.
    """

    def __init__(self, folder: Path, number: int) -> None:
        self.number, self.url, self._owner = number, "", os.getpid()
        self._log, self._stopping = "", threading.Lock()
        token = os.urandom(16).hex()
        secrets.remember("ARTIFACT_URL", token)
        with audit.watching(None):
            self._scratch = tempfile.TemporaryDirectory(
                prefix="peterlite-app-", ignore_cleanup_errors=True
            )
            self._log_file = Path(self._scratch.name, "log")
            with open(self._log_file, "ab") as log:
                self._process = processes.start(
                    processes.python_command("_features.artifacts.child", "main"),
                    cwd=self._scratch.name,
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                )
            try:
                report = self._order({"folder": str(folder), "number": number, "token": token})
            except BaseException:
                self.stop()
                raise
        if "port" not in report:
            self.stop()
            raise self._failure(folder.name, report)
        self.url = f"http://127.0.0.1:{report['port']}/?token={token}"
        # Hidden whole, so that neither the token nor the port reaches a model or a cassette.
        secrets.remember("ARTIFACT_URL", self.url)

    @property
    def is_running(self) -> bool:
        """Whether the process is alive."""
        return self._process.poll() is None

    @property
    def log(self) -> str:
        """The end of what the process has printed, redacted."""
        with audit.watching(None), contextlib.suppress(OSError), open(self._log_file, "rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - _LOG_BYTES, 0))
            self._log = secrets.redact(file.read().decode("utf-8", "replace"))
        return self._log

    def stop(self) -> None:
        """End the process, and remove its working folder."""
        with self._stopping, audit.watching(None):
            assert self._process.stdin
            if self._owner == os.getpid() and not self._process.stdin.closed:
                processes.stop(self._process, _STOP_SECONDS)
                self._process.stdin.close()
                self._log = self.log
                self._scratch.cleanup()

    def _order(self, order: dict[str, Any]) -> dict[str, Any]:
        """Tell the child what to serve. Its report has a `port` or an `error`."""
        process, lines = self._process, list[bytes]()

        def exchange() -> None:
            assert process.stdin and process.stdout
            with process.stdout, contextlib.suppress(OSError, ValueError):
                process.stdin.write(json.dumps(order).encode() + b"\n")
                lines.append(process.stdout.readline())

        thread = threading.Thread(target=exchange, name="peterlite-app", daemon=True)
        thread.start()
        deadline = time.monotonic() + START_SECONDS
        while thread.is_alive():  # in slices, between which a step's timeout or Ctrl-C can arrive
            if time.monotonic() > deadline:
                return {"error": f"It was not serving after {START_SECONDS:g} s."}
            thread.join(0.1)
        said = b"".join(lines)
        return dict(json.loads(said)) if said else {"error": "Its process ended."}

    def _failure(self, id: str, report: dict[str, Any]) -> RefusedError:
        output = "" if "kind" in report else self.log.strip()
        text = f"The app {id} did not start. {report['error']}\n{output}".strip()
        error = RefusedError(secrets.redact(text), "failed")
        # Under context="schema" our message is withheld, but the kind of its cause can be told.
        kind = getattr(builtins, str(report.get("kind")), None)
        if isinstance(kind, type) and issubclass(kind, Exception):
            with contextlib.suppress(TypeError):
                error.__cause__ = kind(secrets.redact(str(report["argument"])))
        return error
