"""Collect the matplotlib and plotly figures that code makes, to show and to save."""

from __future__ import annotations

import base64
import contextlib
import functools
import importlib
import io
import json
import os
import re
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from .._core.concurrency import Scope, process_lock
from .._core.errors import UsageError
from .._core.messages import Image
from .introspection import is_a
from .output import as_host

MOST_KEPT = 50  # of one turn
# The module and class of each library's figures, and the imports that lead to it.
_LIBRARIES = (
    ("matplotlib.figure", "Figure", r"\b(import|from) +(matplotlib|seaborn)\b"),
    ("plotly.basedatatypes", "BaseFigure", r"\b(import|from) +plotly\b"),
)
_made: ContextVar[deque[Any] | None] = ContextVar("figures", default=None)
step_managers: ContextVar[dict[int, Any] | None] = ContextVar("figure managers", default=None)
_lock = process_lock()  # matplotlib is not thread-safe
_originals: dict[Any, Any] = {}  # each wrapped class's own __init__
_collectors = 0


class Figure:
    """A figure that the agent drew. `source` is the matplotlib or plotly figure, or an Image."""

    def __init__(self, source: Any) -> None:
        self.source = source

    @property
    def suffix(self) -> str:
        """The file type in which it saves with no further library: `.png`, or plotly's `.html`."""
        return ".html" if _is_plotly(self.source) else ".png"

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write it at full size, in the format that the path's suffix names. Returns the path."""
        file = Path(path)
        file = file if file.suffix else file.with_suffix(self.suffix)
        suffix = file.suffix.lower()
        if isinstance(self.source, Image):
            if suffix != ".png":
                raise UsageError(f"This figure is a PNG image, so it cannot be saved as {suffix}.")
            file.write_bytes(self.source.data)
        elif not _is_plotly(self.source):
            with _lock:
                self.source.savefig(file, bbox_inches=_with_labels(self.source))
        elif suffix in (".html", ".htm"):
            self.source.write_html(file)
        elif suffix == ".json":
            self.source.write_json(file)
        else:
            self.source.write_image(file)
        return file

    def _repr_mimebundle_(self, **options: object) -> dict[str, Any]:
        if _is_plotly(self.source):
            data = json.loads(self.source.to_json())
            return {"application/vnd.plotly.v1+json": data, "text/plain": repr(self)}
        image = self.source if isinstance(self.source, Image) else draw(self.source)
        return {"image/png": base64.b64encode(image.data).decode(), "text/plain": repr(self)}

    def __repr__(self) -> str:
        return f"<Figure: save it with .save('figure{self.suffix}')>"


def draw(figure: Any, most: tuple[int, int] | None = None) -> Image:
    """Draw a matplotlib figure as a PNG, at full size or to fit `most` pixels."""
    data = io.BytesIO()
    with _lock:
        area = _with_labels(figure)
        dpi = min(most[0] / area.width, most[1] / area.height) if most else figure.dpi
        figure.savefig(data, format="png", dpi=dpi, transparent=False, bbox_inches=area)
    return Image(data.getvalue())


def _with_labels(figure: Any) -> Any:
    """Return a figure's area in inches, widened to take in the labels that stick out of it."""
    return figure.bbox_inches.union([figure.bbox_inches, figure.get_tightbbox()])


def is_matplotlib(obj: object) -> bool:
    """Tell whether `obj` is a matplotlib figure."""
    return is_a(obj, "matplotlib.figure", "Figure")


def _is_plotly(obj: object) -> bool:
    return is_a(obj, "plotly.basedatatypes", "BaseFigure")


def figures_in(objects: Iterable[Any]) -> list[Any]:
    """List the figures among these objects, and those that their axes belong to, if not blank."""
    found = {}
    for obj in objects:
        figure = obj.figure if is_a(obj, "matplotlib.axes", "Axes") else obj
        is_drawn_on = is_matplotlib(figure) and (figure.axes or figure.images or figure.texts)
        if is_drawn_on or (_is_plotly(figure) and figure.data):
            found[id(figure)] = figure
    return list(found.values())


def figure_managers() -> Any:
    """Return pyplot's open figures by number, with the current one last."""
    registry = pyplot_registry()
    return registry.figs if registry else {}


def pyplot_registry() -> Any:
    """Return the class in which pyplot keeps its open figures, or None if it is not loaded."""
    return getattr(sys.modules.get("matplotlib._pylab_helpers"), "Gcf", None)


class _ManagersByStep:
    """Stands in for pyplot's open figures, so that steps which overlap each have their own."""

    def __init__(self, users: dict[int, Any]) -> None:
        self._users = users

    def __get__(self, *owner: object) -> dict[int, Any]:
        own = step_managers.get()
        return self._users if own is None else own


def open_figures() -> list[Any]:
    """List the figures that pyplot has open."""
    return [manager.canvas.figure for manager in list(figure_managers().values())]


@contextlib.contextmanager
def collecting(figures: list[Any], code: str = "") -> Iterator[deque[Any]]:
    """Add to the list the last figures that are made meanwhile, by this `code` if it is known.

    It yields those made so far, with the blank ones.
    """
    # A notebook's plt.show() closes a figure, so each must be noted as it is made.
    for module, _, imports in _LIBRARIES:
        if module not in sys.modules and "import" in code and re.search(imports, code):
            with as_host(), contextlib.suppress(Exception):  # the code's own import will say why
                importlib.import_module(module)
    was_loaded = "matplotlib.figure" in sys.modules
    made: deque[Any] = deque(maxlen=MOST_KEPT + 1)  # the last one shows that some are lost
    with _noting(), Scope(_made, made):
        yield made
    if not was_loaded:  # as by df.plot(), so every open figure is new
        made += open_figures()
    figures += figures_in(made)
    made.clear()


@contextlib.contextmanager
def _noting() -> Iterator[None]:
    """Wrap the constructors of figures for as long as any collector is open."""
    global _collectors
    with _lock:
        _collectors += 1
        if (registry := pyplot_registry()) and isinstance(vars(registry)["figs"], dict):
            registry.figs = _ManagersByStep(registry.figs)
        for module, name, _ in _LIBRARIES:
            kind = getattr(sys.modules.get(module), name, None)
            if kind and kind not in _originals:
                _originals[kind] = kind.__init__
                kind.__init__ = _noted(kind.__init__)
    try:
        yield
    finally:
        with _lock:
            _collectors -= 1
            while _originals and not _collectors:
                kind, original = _originals.popitem()
                kind.__init__ = original


def _noted(original: Any) -> Any:
    @functools.wraps(original)
    def construct(figure: Any, /, *args: Any, **kwargs: Any) -> None:
        original(figure, *args, **kwargs)
        if (made := _made.get()) is not None:
            made.append(figure)

    return construct
