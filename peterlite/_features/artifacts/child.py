"""The process of an artifact: it starts it, tries it, reports, and ends with its parent."""

from __future__ import annotations

import builtins
import http.client
import inspect
import json
import os
import shutil
import signal
import sys
import threading
import time
import traceback
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO

from ..._core.errors import PeterError, UsageError
from . import serving, versions
from .data import decode
from .entrance import Entrance

_SHOWN_FRAMES = 6
_LOOK_SECONDS = 0.25


def main() -> None:
    """Serve the version that the parent names, until the parent ends or the version is undone."""
    # The pipes to the parent are put out of the app's way.
    orders, reports = open(os.dup(0), "rb"), open(os.dup(1), "wb")  # noqa: SIM115
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    sys.dont_write_bytecode = True
    order = json.loads(orders.readline())
    scratch = os.getcwd()
    threading.Thread(target=_end_with, args=(orders, scratch), daemon=True).start()
    folder, number = Path(order["folder"]), order["number"]
    with reports:
        reports.write(json.dumps(start(folder, number, order["token"])).encode() + b"\n")
    while (versions.frozen(folder, number) / versions.MANIFEST).exists():  # undo removes it
        time.sleep(_LOOK_SECONDS)
    _end(scratch)


def _end_with(parent: BinaryIO, scratch: str) -> None:
    parent.read()
    _end(scratch)


def _end(scratch: str) -> None:
    shutil.rmtree(scratch, ignore_errors=True)
    if sys.platform != "win32":
        os.killpg(0, signal.SIGKILL)  # with whatever the app has started
    os._exit(0)


def start(folder: Path, number: int, token: str) -> dict[str, Any]:
    """Serve a copy of a version, which the app may change. Report the port or the error."""
    copy = os.path.abspath("app")
    try:
        entry, data = versions.manifest(folder, number)["entry"], versions.read_data(folder, number)
        unwanted = shutil.ignore_patterns(versions.MANIFEST)
        os.chdir(shutil.copytree(versions.frozen(folder, number), copy, ignore=unwanted))
        check = Entrance(token)
        app = _load(data) if entry == "app.py" else None
        is_asgi = any(map(inspect.iscoroutinefunction, (app, type(app).__call__)))
        if is_asgi:
            port = serving.serve_asgi(app, check)
        else:
            handle = serving.page(entry, data) if app is None else serving.wsgi(app)
            port = serving.serve(handle, check)
        _try_front_page(port, token)
        if is_asgi and type(app).__module__.startswith("shiny."):
            _try_shiny_session(port, token)
    except (Exception, SystemExit) as error:
        return _explained(error, copy + os.sep)
    return {"port": port}


def _load(data: dict[str, Any]) -> Any:
    # As builtins, the names reach every module of the app, and Shiny Express's own namespaces.
    vars(builtins).update({name: decode(node) for name, node in data.items()})
    sys.path.insert(0, os.getcwd())
    if b"express" in (source := Path("app.py").read_bytes()) and b"shiny" in source:
        express = import_module("shiny.express")
        if express.is_express_app("app.py", os.getcwd()):
            return express.wrap_express_app(Path("app.py").resolve())
    sys.modules.pop("app", None)  # a package of that name may have vendored us
    names = vars(import_module("app"))
    app = names.get("app", names.get("application"))
    if not callable(app):
        raise UsageError("app.py must define `app`, a WSGI or Shiny app, and not run it itself.")
    return app


def _try_front_page(port: int, token: str) -> None:
    connection = http.client.HTTPConnection("127.0.0.1", port)
    try:
        connection.request("GET", "/", headers={"Authorization": f"Bearer {token}"})
        response = connection.getresponse()
        if response.status >= 400:
            if serving.errors:
                raise serving.errors[0]
            raise PeterError(f"Its front page, /, answers with status {response.status}.")
    finally:
        connection.close()


def _try_shiny_session(port: int, token: str) -> None:
    """Connect as a browser does, since only then does Shiny call the server function."""
    sockets, failures = import_module("websockets.sync.client"), import_module("websockets")
    headers, address = {"Authorization": f"Bearer {token}"}, f"ws://127.0.0.1:{port}/websocket/"
    own = import_module("socket").create_connection(("127.0.0.1", port))  # never through a proxy
    try:
        with sockets.connect(address, sock=own, additional_headers=headers) as session:
            session.send(json.dumps({"method": "init", "data": {}}))
            while "values" not in json.loads(session.recv()):
                pass
    except failures.ConnectionClosed:
        raise PeterError("Its server function fails when a browser connects.") from None


def _explained(error: BaseException, copy: str) -> dict[str, Any]:
    """Report an error with the app's own frames only, and no path that varies between runs."""
    if isinstance(error, PeterError):
        return {"error": str(error)}
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.filename.startswith(copy)][-_SHOWN_FRAMES:]
    lines = ["Traceback:", *(f"  {f.filename}, line {f.lineno}: {f.line}" for f in own)]
    text = "\n".join([*lines, "".join(traceback.format_exception_only(error)).rstrip()])
    kind = next(k for k in type(error).__mro__ if k.__module__ == "builtins")
    argument = error.args[0] if isinstance(error, KeyError) and error.args else error
    found = {"error": text[-3000:], "kind": kind.__name__, "argument": str(argument)[:300]}
    return {name: said.replace(copy, "") for name, said in found.items()}
