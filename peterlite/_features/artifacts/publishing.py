"""`peter.app`: freeze an artifact with its data, and serve it."""

from __future__ import annotations

import builtins
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import FrameType
from typing import Any

from ..._analysis.paths import PathContext, file_effect
from ..._analysis.targets import ANY_TARGET
from ..._core.depth import is_too_deep
from ..._core.errors import UsageError, expect
from ..._core.risk import Effect, effects_of
from ..._system import audit, places, secrets, terminal
from ..._tools.helpers.calling import text, through_gate
from ..._workspace.capture import as_host
from . import versions
from .data import encode
from .listing import Artifact, serve


def app(id: str, data: Any, files: Any, caller: FrameType) -> Artifact:
    """Do the work of `peter.app`: freeze a new version with its data, and serve it."""
    if not versions.ID.fullmatch(id := text("id", id)):
        raise UsageError("An app's id is up to 64 letters, digits, - and _, such as 'sales-map'.")
    objects, given = _objects(data, caller), _files(files)
    with audit.watching(None):
        is_kept = bool(places.project_folder())
        folder = Path(versions.home(make=True) or "", id)
        if any(path.is_symlink() for path in (folder, folder / "data")):
            raise UsageError(f"The folder of {id} is a link. Put a copy in its place.")
        source = versions.read_source(folder) | given
    if source.keys().isdisjoint(versions.ENTRIES):
        there = f", or write it in .peterlite/artifacts/{id}/" if is_kept else ""
        raise UsageError(f"{id} has no index.html or app.py. Pass files={{name: text}}{there}.")
    # What will run as Python is shown whole to whoever approves it.
    code = {n: x.decode("utf-8-sig", "replace") for n, x in source.items() if n.endswith(".py")}
    code = code if "app.py" in source else {}
    if code and (taken := objects.keys() & {*vars(builtins), "app"}):
        raise UsageError(f"In app.py the name {min(taken)} is taken. Use data={{'other': obj}}.")

    def effects(scene: PathContext, **_: object) -> Iterator[Effect]:
        if is_kept:
            yield file_effect("write", os.path.realpath(folder), scene)
            yield from (file_effect("read", str(folder / name), scene) for name in source)
            yield from (file_effect("write", str(folder / name), scene) for name in given)
        with_data = f", with a copy of {', '.join(objects)}" if objects else ""
        yield Effect(2, "network", f"serves {id} to your browser{with_data}")
        yield from _foreseen(code, objects, scene)

    def publish(**_: object) -> Artifact:
        stored = {name: _stored(name, obj) for name, obj in objects.items()}
        for name, content in (source | stored).items():
            if secret := secrets.name_in(content.decode("utf-8", "replace")):
                raise UsageError(f"{name} holds the secret {secret}, which no app may be given.")
        for name, content in given.items():
            versions.write(folder / name, content)
        launch = serve(folder, versions.freeze(folder, source, stored))
        with as_host():
            unkept = "" if is_kept else " (peterlite.init() would keep it in the project)"
            terminal.tell(f"{id}, version {launch.number}, is here until Python exits{unkept}:")
            terminal.tell(launch.url, verbatim=True)
        return Artifact(folder)

    return through_gate(publish, effects, "app", id=id, data=list(objects), **code)


def _foreseen(
    code: Mapping[str, str], objects: dict[str, Any], scene: PathContext
) -> Iterator[Effect]:
    """Yield the predicted effects of an app's code. No guard watches its process."""
    if code:
        from ..._analysis.python import classify

        yield Effect(3, "process", "runs app.py in a process of its own")
    for source in code.values():
        for effect in effects_of(classify(source, dict(objects), scene)):
            if effect.category == "file_delete" and effect.is_computed:
                yield ANY_TARGET["delete"]
            elif effect.category != "object_write":  # the child has copies
                is_minor = effect.category in ("unlisted", "session") and not effect.alarm
                yield effect._replace(level=0 if is_minor else effect.level, name="", native=False)


def _objects(data: Any, caller: FrameType) -> dict[str, Any]:
    names = [data] if isinstance(data, str) else data
    is_fine = isinstance(names, list | tuple | Mapping) and all(type(x) is str for x in names)
    expect("data", data, is_fine, "names such as ['sales'], or a dict such as {'sales': df}")
    scope = data if isinstance(data, Mapping) else {**caller.f_globals, **caller.f_locals}
    for name in names:
        if not name.isidentifier() or name not in scope:
            raise UsageError(f"data= takes the names of variables, and {name!r:.60} is not one.")
    return {name: scope[name] for name in names}


def _files(files: Any) -> dict[str, bytes]:
    wanted = "a dict such as {'index.html': text}"
    expect("files", files, files is None or isinstance(files, Mapping), wanted)
    found = {}
    for key, content in (files or {}).items():
        name = text("A file's name", key)
        if not versions.is_source(name) or set(name) & set("\\:\0"):
            raise UsageError(
                f"{name!r:.60} cannot be a file of an app. Use a name such as js/chart.js, which "
                "is not hidden, and not in data/ or a version's folder."
            )
        expect(name, content, isinstance(content, str | bytes), "text or bytes")
        found[name] = str.encode(content) if isinstance(content, str) else bytes(content)
    return found


def _stored(name: str, obj: object) -> bytes:
    try:
        node = encode(obj)
        if not is_too_deep([node]):  # its file adds a level
            return versions.data_file(node)
    except UsageError as error:
        raise UsageError(f"{name}: {error}") from None
    except RecursionError:
        pass
    raise UsageError(f"{name} holds itself, or is nested too deeply for an app.")
