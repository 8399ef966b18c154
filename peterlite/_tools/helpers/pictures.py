"""Figures for a model that takes images. They are only copied, so they still show as usual."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from ..._core.concurrency import Scope
from ..._core.errors import UsageError
from ..._core.messages import Image
from ..._system.secrets import redact_known, redact_noticed
from ..._workspace.figures import collecting, draw, is_matplotlib
from .. import basic, gated
from ..gated import note, step_notes

MAX_FIGURES = 3  # of one step
_GLANCE, _CLOSE_UP = (768, 512), (1000, 700)  # pixels
_ON_CURRENT_FIGURE = re.compile(r"\bplt\.(?:savefig|title|[xy]label|gc[fa])\(")
_MAY_BE_BLANK = re.compile(r"\b(?:figure|subplots|clf|cla|table|text)\(")
_BLANK = (
    "pyplot made a figure, and no data is drawn on it. It knows only your own figures and those "
    "that your code names. For one of the user's, use its variable, as in fig.savefig(...)."
)
_plotted: ContextVar[list[Any]] = ContextVar("plotted")  # what the step gave to peter.plot


@contextlib.contextmanager
def sending(context: gated.ToolContext, code: str) -> Iterator[list[str]]:
    """Attach the figures that a step makes to its result, and yield its helpers' notes."""
    notes: list[str] = []
    made: list[Any] = []
    plotted: list[Any] = []
    with Scope(step_notes, notes), Scope(_plotted, plotted):
        with collecting(made, code) as so_far:
            yield notes
            is_blank = so_far and all(map(_is_blank, so_far)) and not _MAY_BE_BLANK.search(code)
            if is_blank and _ON_CURRENT_FIGURE.search(code):
                note(_BLANK)
        context.figures += [*made, *plotted]
        _send(context, [one for one in made if is_matplotlib(one) and one not in plotted])


def _is_blank(figure: Any) -> bool:
    return is_matplotlib(figure) and not any(axes.has_data() for axes in figure.axes)


def _send(context: gated.ToolContext, figures: list[Any]) -> None:
    if context.takes_images or context.inputs.is_watching:
        for figure in figures[-MAX_FIGURES:]:
            context.inputs.note_picture("figure", figure, is_sent=context.takes_images)
    if not context.takes_images:
        return
    if len(figures) > MAX_FIGURES:
        note(f"Only the last {MAX_FIGURES} figures are shown. peter.plot(fig) shows any.")
    for figure in figures[-MAX_FIGURES:]:
        try:
            image = draw(figure, _GLANCE)  # first, since drawing sets the labels of ticks
            if not _shows_secret(figure):
                context.images.append(image)
        except Exception as error:
            note(f"A figure cannot be drawn. {type(error).__name__}: {error}")


def as_images(figures: list[Any]) -> tuple[Image, ...]:
    """Draw the last few of these figures for a model."""
    shown = list(filter(is_matplotlib, figures))[-MAX_FIGURES:]
    return tuple(draw(figure, _GLANCE) for figure in shown)


def _shows_secret(figure: Any) -> bool:
    """Tell whether a secret is among a figure's labels, and if so tell the model."""
    labels = figure.findobj(sys.modules["matplotlib.text"].Text)
    words = "\n".join(label.get_text() for label in labels)
    if is_shown := redact_known(redact_noticed(words)) != words:
        note("A figure is not shown, because its labels hold a secret.")
    return is_shown


def plot(given: Any) -> Image:
    """Do the work of `peter.plot`."""
    context = gated.current()
    if isinstance(given, str | os.PathLike):
        from ..gated import checked_path, on_path, through_gate

        image = through_gate(
            _from_file, on_path("read"), "plot", path=checked_path("figure", given)
        )
    elif isinstance(given, Image):
        image = given
        if context:
            context.inputs.note_picture("image", image, is_sent=context.takes_images)
    else:
        figure = _figure(given)
        if context:
            context.inputs.note_picture("figure", figure, is_sent=context.takes_images)
        image = draw(figure, _CLOSE_UP)
        _plotted.get([]).append(figure)
        if context and context.takes_images and _shows_secret(figure):
            return image
    if context and context.takes_images:
        context.images.append(image)
        if len(context.images) > 2 * MAX_FIGURES:
            del context.images[0]
            note(f"Only the last {2 * MAX_FIGURES} images of a step are shown.")
    elif context:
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
    if not is_matplotlib(figure):
        raise UsageError(
            "There is no figure. Give a matplotlib figure or axes, or an image's path."
        )
    return figure
