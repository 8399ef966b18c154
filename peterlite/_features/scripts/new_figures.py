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

# By module: the class of its figures, and the methods that finish one. matplotlib's `__init__` ends
# with `clear`, and is left alone because its warnings would name a wrapper as their source.
_MAKERS = {
    "matplotlib.figure": ("Figure", ("clear", "__setstate__")),
    "plotly.basedatatypes": ("BaseFigure", ("__init__",)),
}


class _StandInLoader:
    """Calls `then` with a module once it has run. The real loader may serve other modules too."""

    def __init__(self, loader: Any, then: Callable[[ModuleType], None]) -> None:
        self._loader, self._then = loader, then

    def __getattr__(self, name: str) -> Any:
        return getattr(super().__getattribute__("_loader"), name)  # a copy starts without it

    def exec_module(self, module: Any) -> None:
        """Give the module its real loader, and run it."""
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._then(module)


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
        if spec and spec.loader:
            stand_in: Any = _StandInLoader(spec.loader, functools.partial(self._watch, name=name))
            spec.loader = stand_in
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
        def make(figure: Any, /, *args: Any, **kwargs: Any) -> None:
            original(figure, *args, **kwargs)
            caller = sys._getframe(1)
            if original.__name__ != "clear" or caller.f_code.co_name == "__init__":
                self._report(figure, caller)

        vars(make)["watcher"] = self
        return make
