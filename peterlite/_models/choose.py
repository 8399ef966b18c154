"""From what the user wrote as `model=`, or left out, to a Model."""

from __future__ import annotations

import os
from collections.abc import Iterable

from .._core.errors import ConfigError, UsageError, expect
from .._core.events import Event
from .._core.messages import Reply
from .._core.model import Model, Request


def resolve(model: Model | str | None) -> Model:
    if model is None:
        return DefaultModel()
    if isinstance(model, str):
        from .provider import Provider

        provider, _, model_id = model.partition("/")
        if not model_id:
            raise UsageError(
                f"Write the model as provider/id, such as 'anthropic/claude-sonnet-5-5', "
                f"not {model!r}."
            )
        return Provider(provider).model(model_id)
    is_model = hasattr(model, "stream") and isinstance(getattr(model, "name", None), str)
    wanted = "'provider/id', Provider(...).model(id), or an object with name and stream()"
    expect("model", model, is_model, wanted)
    return model


def name_if_chosen(model: Model) -> str | None:
    return model.named if isinstance(model, DefaultModel) else model.name


class DefaultModel:
    """Stands in until the first live request, so that a replay needs no configuration."""

    named: str | None = None  # by --model; a cassette matches on that, but not on the variable

    def __init__(self) -> None:
        self._model: Model | None = None

    @property
    def name(self) -> str:
        return self._model.name if self._model else "default"

    def stream(self, request: Request) -> Iterable[Event | Reply]:
        self._model = self._model or _configured()
        return self._model.stream(request)


def _configured() -> Model:
    from .provider import KNOWN

    if named := os.environ.get("PETERLITE_MODEL", "").strip():
        try:
            return resolve(named)
        except UsageError as error:
            raise ConfigError(f"PETERLITE_MODEL is wrong. {error}") from None
    with_key = [
        f"{name}/{known['default_model']}"
        for name, known in KNOWN.items()
        if any(os.environ.get(known.get(role, "?")) for role in ("key_variable", "bearer_variable"))
    ]
    if len(with_key) == 1:
        return resolve(with_key[0])
    if with_key:
        raise ConfigError(
            "Several providers have a key, so it is unclear where your data may go. "
            f"Pass model= or set PETERLITE_MODEL: {' or '.join(with_key)}."
        )
    raise ConfigError(
        "No model is set up. Set ANTHROPIC_API_KEY or OPENAI_API_KEY, or name a model with "
        "model= or PETERLITE_MODEL, such as 'ollama/qwen3' for a local one."
    )
