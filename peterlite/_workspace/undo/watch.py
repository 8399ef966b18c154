"""What one step does to a workspace. The model's summary and the checkpoint both come from it."""

from __future__ import annotations

import ast
import re
import sys
from collections import defaultdict
from collections.abc import Iterable
from contextvars import ContextVar
from itertools import islice
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from ..._analysis.names import Names
from ..._core.risk import Risk, effects_of
from ..changes import is_hidden, shape
from ..libraries import is_a
from ..reach import reached
from .checkpointer import SCALARS

if TYPE_CHECKING:
    from .graph import Image, Snapshot

ABSENT: Any = object()
_UNGUARDED_ROOM = 2**24  # bytes of pre-images, where they only serve to tell what changed
_SEARCHED, _SEARCHED_EACH = 50_000, 2_000  # objects looked through for other names of a change
_WORD = re.compile(r"[^\W\d]\w*")
_ANY_NAME = frozenset({"globals", "locals", "exec", "eval", "__main__", "f_globals", "get_ipython"})
# Ways to write to a frame that pandas does not notice.
_PAST_PANDAS = re.compile(
    r"\.(array|values|_values|_mgr|to_numpy|asarray|setflags|writeable)\b|\bcopy\w*\s*=\s*False"
)

current: ContextVar[Watch | None] = ContextVar("watch", default=None)


def reads_only(risk: Risk) -> bool:
    return (
        risk.level <= 1
        and "unlisted" not in risk.categories
        and not any(effect.category == "unlisted" for effect in effects_of(risk))
    )


def words(code: str) -> list[str]:
    """Every name that the code could mention, found far faster than by parsing it."""
    if not code.isascii():
        import unicodedata

        code = unicodedata.normalize("NFKC", code)  # as Python reads identifiers
    return _WORD.findall(code)


def parsed(code: str) -> Names:
    try:
        return Names(ast.parse(code))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return Names(ast.Pass())


def changes_when_read(obj: object) -> bool:
    kind = type(obj)
    if kind in SCALARS:
        return False
    is_random = is_a(obj, "random", "Random") or is_a(
        obj, "numpy.random", "Generator", "RandomState"
    )
    return is_random or hasattr(kind, "__next__") or issubclass(kind, defaultdict)


def exposed(workspace: dict[str, Any], code: str, risk: Risk | None) -> list[str]:
    """The variables whose objects the code could change, those that it names first."""
    if risk and reads_only(risk):
        near = reached(words(code), workspace)
        touchy = {name for name in near if changes_when_read(workspace.get(name))}
        return [n for n in reached(parsed(code).read, workspace) if n in touchy] if touchy else []
    names = reached(parsed(code).read, workspace)
    if (risk and "dynamic" in risk.categories) or not _ANY_NAME.isdisjoint(words(code)):
        names += [n for n in list(workspace) if isinstance(n, str) and not _is_history(n)]
    return [name for name in dict.fromkeys(names) if name in workspace and not is_hidden(name)]


def _is_history(name: str) -> bool:
    return bool(re.fullmatch(r"In|Out|_+\d*|_i+\d*|_[iod]h", name))  # IPython's


def is_careful(workspace: dict[str, Any], code: str, names: list[str]) -> bool:
    """Whether the code, or something that it uses, could write past copy-on-write."""
    if "pandas" not in sys.modules:
        return False
    texts = [code]
    for obj in (workspace.get(name) for name in names):
        if type(obj) is FunctionType:
            used = obj.__code__
            texts += [f".{name}" for name in used.co_names]
            texts += ["copy=False"] * (False in used.co_consts and "'copy" in repr(used.co_consts))
        elif type(obj).__module__.startswith("sklearn"):
            texts += [re.sub(r"\s", "", str(obj))]  # its repr lists the options that were set
    return any(map(_PAST_PANDAS.search, texts))


def snapshot(
    workspace: dict[str, Any], code: str, names: list[str], room: float, mode: str = "images"
) -> Snapshot:
    from .graph import Snapshot
    from .kinds import Kinds

    kinds = Kinds(workspace, careful=is_careful(workspace, code, names))
    taken = Snapshot(workspace, kinds, room, mode=mode)
    taken.add_names(names)
    return taken


class Watch:
    """Made just before a step; `close` compares. Without a `risk`, anything may happen."""

    def __init__(
        self,
        workspace: dict[str, Any],
        code: str | None,
        risk: Risk | None,
        names: Iterable[str] = (),
        room: float = _UNGUARDED_ROOM,
    ) -> None:
        self.workspace, self.code = workspace, code
        self.bindings: dict[str, tuple[Any, Any]] = {}  # name: before, after
        self.mutated: dict[str, list[Image]] = {}
        self.lost: dict[str, str] = {}  # name: why a change to it cannot be undone
        self.shapes: dict[str, str] = {}
        self._snapshot: Snapshot | None = None
        self._closed = False
        is_bounded = code is None or (
            risk is not None and reads_only(risk) and "*" not in _imports(code)
        )
        self._is_whole = not is_bounded
        if is_bounded:
            near = [*names, *reached(words(code or ""), workspace, assigned=True)]
            self._before = {name: workspace.get(name, ABSENT) for name in near}
        else:
            self._before = workspace.copy()
        if code and (roots := exposed(workspace, code, risk)):
            self._take(code, roots, room)

    def _take(self, code: str, roots: list[str], room: float) -> None:
        roots = [name for name in roots if type(self.workspace.get(name)) not in SCALARS]
        if not roots:
            return
        self._snapshot = taken = snapshot(self.workspace, code, roots, room)
        self.shapes = {name: shape(obj) for name, obj in taken.roots.items()}
        modules = [name for name in roots if isinstance(taken.roots.get(name), ModuleType)]
        for name in parsed(code).written_into.intersection(modules) - {"sys"} if modules else ():
            from .kinds import LIBRARY_MODULE

            taken.add(taken.roots[name], LIBRARY_MODULE)

    def close(self, *, finished: bool = True) -> dict[str, list[str]]:
        """The names that were created, rebound, mutated and deleted."""
        if not self._closed:
            self._closed = True
            self._compare_bindings()
            if self._snapshot:
                self._compare_objects(self._snapshot, finished)
            self._snapshot, self._before = None, {}
        pairs = self.bindings.items()
        found = {
            "created": [name for name, (old, _) in pairs if old is ABSENT],
            "rebound": [name for name, pair in pairs if not any(x is ABSENT for x in pair)],
            "mutated": [name for name in self.mutated if name not in self.bindings],
            "deleted": [name for name, (_, new) in pairs if new is ABSENT],
        }
        return {kind: names for kind, names in found.items() if names}

    def _compare_bindings(self) -> None:
        before, now = self._before, self.workspace
        names: Iterable[str] = before
        if self._is_whole:
            now = now.copy()
            names = [name for name, obj in now.items() if before.get(name, ABSENT) is not obj]
            names += [name for name in before if name not in now]
        for name in names:
            old, new = before.get(name, ABSENT), now.get(name, ABSENT)
            if old is not new and not is_hidden(name):
                self.bindings[name] = (old, new)

    def _compare_objects(self, taken: Snapshot, finished: bool) -> None:
        changed = {key: image for key, image in taken.images.items() if image.differs()}
        visible = {key for key, image in changed.items() if image.differs(visibly=True)}
        if visible:
            changed.update(_cells_of_frames(taken, changed))
            for name, keys in taken.holders(changed).items():
                if not visible.isdisjoint(keys):
                    self.mutated[name] = [changed[key] for key in keys]
            self._find_sharers(taken, {key: changed[key] for key in visible})
        verdicts = {key: blind.changed() for key, blind in taken.blind.items()}
        doubtful = [key for key, verdict in verdicts.items() if verdict is not False]
        for name, keys in taken.holders(doubtful).items():
            self.lost[name] = taken.blind[keys[0]].reason
            # A sample can miss one cell of a large object; an assignment into it that ran cannot.
            assigned = finished and name in parsed(self.code or "").written_into
            if assigned or any(verdicts[key] for key in keys):
                self.mutated.setdefault(name, [])

    def _find_sharers(self, taken: Snapshot, changed: dict[int, Image]) -> None:
        """Other variables that hold a changed object, or view its memory."""
        from .arrays import shows_change
        from .graph import is_array, walk
        from .kinds import Kinds

        kinds, left = Kinds(self.workspace, careful=True), _SEARCHED
        arrays = [image for image in changed.values() if is_array(image.obj)][:100]
        for name, root in (self._before if self._is_whole else self.workspace.copy()).items():
            if type(root) in SCALARS or (name in taken.roots and name in self.mutated):
                continue
            if is_hidden(name) or _is_history(name) or self.bindings.get(name, (0,))[0] is ABSENT:
                continue
            is_vast = type(root) in (list, dict, tuple, set) and len(root) > _SEARCHED
            if is_vast and id(root) not in changed:
                continue
            shared = []
            for obj, _ in islice(walk([root], kinds, set()), _SEARCHED_EACH if left > 0 else 1):
                left -= 1
                if id(obj) in changed:
                    shared.append(changed[id(obj)])
                elif arrays and is_array(obj) and id(obj) not in taken.images:
                    shared += [a for a in arrays if shows_change(obj, a.obj, a.state)]
            if shared:
                self.mutated[name] = shared
                aliases = (n for n, obj in taken.roots.items() if obj is root)
                self.shapes[name] = self.shapes.get(next(aliases, ""), "")


def _cells_of_frames(taken: Snapshot, changed: dict[int, Image]) -> dict[int, Image]:
    """A changed frame's pre-image is whole only with the real copies taken of its cells."""
    frames = (i for i in changed.values() if is_a(i.obj, "pandas", "DataFrame", "Series"))
    parts = (taken.images.get(part) for frame in frames for part in frame.parts)
    return {id(image.obj): image for image in parts if image}


def _imports(code: str) -> str:
    return "*" if "import" in code and re.search(r"import[\s\\]*\*", code) else ""


def watching(workspace: dict[str, Any], code: str) -> Watch:
    """The watch that a checkpoint keeps over this very step, or else a new one."""
    watch = current.get()
    if watch and watch.workspace is workspace and watch.code == code and not watch._closed:
        return watch
    return Watch(workspace, code, None)
