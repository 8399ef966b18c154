"""Report each figure as it is made, for the rest of the process.

Plain Python runs a block, and nothing says when it has ended. So whose a figure is can be told only
at the moment that it is made. The block may also be the first to import the library.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
from typing import Any

# By module: the class of its figures, and the methods that make one.
_MAKERS = {
    "matplotlib.figure": ("Figure", ("__init__", "__setstate__")),
    "plotly.basedatatypes": ("BaseFigure", ("__init__",)),
}


class FigureWatcher:
    """Calls `report` with each new figure and the frame that made it. It is an import hook."""

    def __init__(self, report: Callable[[Any, FrameType], None]) -> None:
        self._report = report

    def start(self) -> None:
        """Watch the libraries that are loaded, and the others once they are."""
        for name in _MAKERS.keys() & sys.modules.keys():
            self._watch(sys.modules[name], name)
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Find a library's module as the later finders do, and watch it once it has run."""
        if name not in _MAKERS:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (one.find_spec(name, path, target) for one in later if hasattr(one, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_watch(module: ModuleType) -> None:
            execute(module)
            self._watch(module, name)

        vars(spec.loader)["exec_module"] = execute_and_watch
        return spec

    def _watch(self, module: ModuleType, name: str) -> None:
        class_name, methods = _MAKERS[name]
        kind = getattr(module, class_name, None)
        for method in methods:
            original = getattr(kind, method, None)
            if original and getattr(original, "watcher", None) is not self:
                setattr(kind, method, self._reporting(original))

    def _reporting(self, original: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(original)
        def make(figure: Any, *args: Any, **kwargs: Any) -> None:
            original(figure, *args, **kwargs)
            self._report(figure, sys._getframe(1))

        vars(make)["watcher"] = self
        return make
