"""Figures for a model that takes images. They are only copied, so they still show as usual."""

from __future__ import annotations

import contextlib
import functools
import importlib
import io
import os
import re
import sys
from collections import deque
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from ..._core.concurrency import Scope, process_lock
from ..._core.errors import UsageError
from ..._core.messages import Image
from ..._workspace.introspection import is_a
from ..._workspace.output import as_host
from .. import basic, gated
from ..gated import note, step_notes

MAX_FIGURES = 3  # of one step
_GLANCE, _CLOSE_UP = (768, 512), (1000, 700)  # pixels
_IMPORTS = r"\b(import|from) +(matplotlib|seaborn)\b"
_made: ContextVar[deque[Any] | None] = ContextVar("figures", default=None)
_drawing = process_lock()  # matplotlib is not thread-safe


@contextlib.contextmanager
def sending(site: gated.ToolContext, code: str) -> Iterator[list[str]]:
    """Attach the figures that a step makes to its result, and yield its helpers' notes."""
    notes: list[str] = []
    is_wanted = site.takes_images or site.inputs.is_watching
    figures = _new_figures(site, code) if is_wanted else contextlib.nullcontext()
    with Scope(step_notes, notes), figures:
        yield notes


@contextlib.contextmanager
def _new_figures(site: gated.ToolContext, code: str) -> Iterator[None]:
    # Loaded first, so that figures which the step also closes are noted.
    if "matplotlib.figure" not in sys.modules and "import" in code and re.search(_IMPORTS, code):
        with as_host(), contextlib.suppress(Exception):  # the code's own import will say why
            importlib.import_module("matplotlib.figure")
    figures: list[Any] = []
    with collecting(figures):
        yield
    figures = list(filter(_has_content, figures))
    for figure in figures[-MAX_FIGURES:]:
        site.inputs.note_picture("figure", figure, is_sent=site.takes_images)
    if not site.takes_images:
        return
    if len(figures) > MAX_FIGURES:
        note(f"Only the last {MAX_FIGURES} figures are shown. peter.plot(fig) shows any.")
    for figure in figures[-MAX_FIGURES:]:
        try:
            site.images.append(_drawn(figure, _GLANCE))
        except Exception as error:
            note(f"A figure cannot be drawn. {type(error).__name__}: {error}")


@contextlib.contextmanager
def collecting(figures: list[Any]) -> Iterator[None]:
    """Add the last few figures that are made meanwhile to the list."""
    # A notebook's plt.show() closes a figure, so each must be noted as it is made.
    made: deque[Any] = deque(maxlen=MAX_FIGURES + 1)
    theirs = _open_figures()
    is_noting = _note_figures()
    token = _made.set(made)
    try:
        yield
    finally:
        _made.reset(token)
    figures += made if is_noting else [one for one in _open_figures() if one not in theirs]
    made.clear()


def as_images(figures: list[Any]) -> tuple[Image, ...]:
    """Draw the last few of these figures for a model."""
    shown = list(filter(_has_content, figures))[-MAX_FIGURES:]
    return tuple(_drawn(figure, _GLANCE) for figure in shown)


def _has_content(figure: Any) -> bool:
    return bool(figure.axes or figure.images or figure.texts)


def _open_figures() -> list[Any]:
    helpers = sys.modules.get("matplotlib._pylab_helpers")
    return [one.canvas.figure for one in helpers.Gcf.get_all_fig_managers()] if helpers else []


def _note_figures() -> bool:
    """Wrap `Figure.__init__` to collect new figures. Return False if matplotlib is not loaded.

    The wrapper stays, and does nothing outside a step.
    """
    kind = getattr(sys.modules.get("matplotlib.figure"), "Figure", None)
    if kind is None:
        return False
    with _drawing:
        if getattr(original := kind.__init__, "_noted_in", None) is not _made:

            @functools.wraps(original)
            def noting(figure: Any, *args: Any, **kwargs: Any) -> None:
                original(figure, *args, **kwargs)
                if (made := _made.get()) is not None:
                    made.append(figure)

            vars(noting)["_noted_in"] = _made
            kind.__init__ = noting
    return True


def plot(given: Any) -> Image:
    """Do the work of `peter.plot`."""
    site = gated.current()
    if isinstance(given, str | os.PathLike):
        from ..gated import checked_path, on_path, through_gate

        image = through_gate(
            _from_file, on_path("read"), "plot", path=checked_path("figure", given)
        )
    elif isinstance(given, Image):
        image = given
        if site:
            site.inputs.note_picture("image", image, is_sent=site.takes_images)
    else:
        figure = _figure(given)
        if site:
            site.inputs.note_picture("figure", figure, is_sent=site.takes_images)
        image = _drawn(figure, _CLOSE_UP)
        if (made := _made.get()) and figure in made:
            made.remove(figure)
    if site and site.takes_images:
        site.images.append(image)
        if len(site.images) > 2 * MAX_FIGURES:
            del site.images[0]
            note(f"Only the last {2 * MAX_FIGURES} images of a step are shown.")
    elif site:
        note("The image is not shown: this session's model is sent none.")
    return image


def _from_file(path: str) -> Image:
    if image := basic.image_in(path):
        return image
    raise UsageError(f"{path} is not a PNG, JPEG, GIF or WebP image.")


def _figure(given: Any) -> Any:
    if given is None and (pyplot := sys.modules.get("matplotlib.pyplot")) and pyplot.get_fignums():
        given = pyplot.gcf()
    figure = getattr(given, "figure", None)  # of axes, of a seaborn grid, and of a figure itself
    if not is_a(figure, "matplotlib.figure", "Figure"):
        raise UsageError(
            "There is no figure. Give a matplotlib figure or axes, or an image's path."
        )
    return figure


def _drawn(figure: Any, most: tuple[int, int]) -> Image:
    width, height = figure.get_size_inches()
    data, dpi = io.BytesIO(), min(most[0] / width, most[1] / height)
    with _drawing:
        figure.savefig(data, format="png", dpi=dpi, transparent=False)
    return Image(data.getvalue())
