"""The settings in force: defaults < user < project < environment < `configure()`, under policy."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from .._core.budget import Budget
from .._core.errors import ConfigError, UsageError, choose, warn
from .._core.locks import process_lock
from . import audit, environment, files, keys, misnamed, places, project, secrets, trustfile
from .keys import Key
from .layers import Entry, Policy
from .layers import Origin as Origin
from .layers import Settings as Settings

SCOPES = ("process", "project", "user")
_VARIABLES = (*keys.VARIABLES, "PETERLITE_POLICY", *places.HOME_VARIABLES)

_lock = process_lock()
_process: dict[Key, Any] = {}
_revision = 0  # of `_process`
_cached: tuple[tuple[Any, ...], Settings] | None = None  # its inputs, and the snapshot
_announced: set[object] = set()
# Fixes the settings while a fan-out creates its children, to save repeated checks.
held: ContextVar[Settings | None] = ContextVar("settings", default=None)


def current() -> Settings:
    """Return the settings in force. They are read again only when a file or variable changes."""
    global _cached
    if now := held.get():
        return now
    root, variables = places.project_root(), tuple(map(environment.variables().get, _VARIABLES))
    paths = _paths(root, variables)
    user, project_file, _, *policies = paths
    stamps = files.stamp(project_file), files.stamp(user)
    distrust = _distrust(root) if stamps[0] else ""
    state, cached = (_policy_state(policies), paths, stamps, distrust), _cached
    if cached and cached[0] == state:
        return cached[1]
    limits = list(_policy(policies))
    entries = [*_file("user", user), *_file("project", project_file), *_variables()]
    with _lock:
        entries += _entries(_process, lambda key, item: Origin("process", "configure()"))
    settings = Settings(entries, limits, paths, distrust)
    _remember_secrets(settings)
    _cached = (state, settings)
    _announce(settings, distrust)
    misnamed.check_places(root)
    return settings


def policy() -> Policy:
    """Return the administrator's limits alone, which is cheaper than `current()`."""
    cached = None if held.get() else _cached
    if cached and cached[0][0] == _policy_state(cached[1].files[3:]):
        return cached[1].policy
    return current().policy


def configure(scope: str = "process", **settings: Any) -> None:
    """Change settings for this process, or in the project's or the user's file. None removes."""
    choose("scope", scope, SCOPES)
    if isinstance(budget := settings.get("budget"), Budget):
        settings["budget"] = {
            k: keys.UNLIMITED if v is None else v for k, v in vars(budget).items()
        }
    changes = dict(keys.leaves(settings, keys.SETTINGS))
    if scope == "project" and changes.get(("mode",)) == "yolo":
        raise UsageError("No project can choose yolo. Use scope='process' or scope='user'.")
    for name in ("model", "decision_model"):
        if scope != "process" and not isinstance(changes.get((name,)), str | None):
            raise UsageError(f"A file cannot hold a model object: give {name} as 'provider/id'.")
    if scope != "project":  # a project's paths stay relative to it, so that it can move
        changes = {key: keys.anchored(key, value, ".") for key, value in changes.items()}
    if changes:
        _change(scope, lambda _: changes)


def change_rules(
    scope: str,
    *,
    allow: Iterable[str] = (),
    ask: Iterable[str] = (),
    deny: Iterable[str] = (),
    remove: Iterable[str] = (),
) -> None:
    """Remove rules from one scope's lists, then add to them."""
    given = {"allow": list(allow), "ask": list(ask), "deny": list(deny)}
    added = dict(keys.leaves({"permissions": given}, keys.SETTINGS))
    unwanted = {rule.strip() for rule in remove}

    def changes(values: dict[Key, Any]) -> dict[Key, Any]:
        if missing := unwanted.difference(*(values.get(key, ()) for key in added)):
            raise UsageError(
                f"The {scope} scope has no rule {min(missing)!r} to remove. "
                "`peterlite doctor` shows where each rule comes from."
            )
        lists = {}
        for key, rules in added.items():
            kept = [rule for rule in values.get(key, ()) if rule not in unwanted]
            lists[key] = tuple(dict.fromkeys((*kept, *rules)))
        return {key: rules for key, rules in lists.items() if rules != values.get(key, ())}

    _change(choose("scope", scope, SCOPES), changes)


def reset() -> None:
    """Forget the settings, warnings and consents that this process holds only in memory."""
    global _revision
    with _lock:
        for state in (_process, _announced, misnamed.said, trustfile.unsaved):
            state.clear()
        _paths.cache_clear()
        _revision += 1


def _change(scope: str, changes: Callable[[dict[Key, Any]], dict[Key, Any]]) -> None:
    global _revision
    audit.report("control", "configure")
    if scope != "process":
        from .saving import save

        save(scope, changes)
        if scope == "project":
            current()  # warns of what the project may not set
        return
    with _lock:
        for key, value in changes(_process).items():
            for old in [old for old in _process if old[: len(key)] == key]:
                del _process[old]
            if value is not None:
                _process[key] = value
        _revision += 1


@functools.lru_cache(maxsize=1)
def _paths(root: Path, variables: object) -> tuple[Path, ...]:
    """Return the user's, project's, trust and policy files. `variables` is only a cache key."""
    trust, extra = trustfile.path(), os.environ.get("PETERLITE_POLICY", "").strip()
    policies = [places.system_policy(), *([Path(os.path.abspath(extra))] if extra else [])]
    return (trust.with_name("settings.toml"), root / places.SETTINGS, trust, *policies)


def _policy_state(paths: Iterable[Path]) -> object:
    return [*map(files.stamp, paths), *map(environment.variables().get, _VARIABLES), _revision]


def _distrust(root: Path) -> str:
    """Return why the project's settings do not all apply, or "" if it is trusted."""
    return "" if project.is_trusted(root) else f"the project is {project.standing(root)}"


def _policy(paths: list[Path]) -> Iterator[Entry]:
    try:
        for number, path in enumerate(paths):
            if number or files.stamp(path) is not None:  # one that a variable names must exist
                yield from _read("policy", path, keys.POLICY)
    except ConfigError as error:
        raise ConfigError(
            f"{error} This is the administrator's policy, so nothing runs until it is repaired."
        ) from None


def _file(layer: str, path: Path) -> Iterable[Entry]:
    return _read(layer, path, keys.SETTINGS) if os.path.lexists(path) else ()


def _read(layer: str, path: Path, shape: dict[str, Any]) -> Iterator[Entry]:
    from . import tomlfile

    file = tomlfile.File(path, tomlfile.read(path), shape)
    folder = str(path.parent.parent if layer == "project" else path.parent)
    return _entries(
        file.values, lambda key, item: Origin(layer, str(path), file.line(key, item)), folder
    )


def _entries(
    values: dict[Key, Any], origin: Callable[[Key, Any], Origin], folder: str = "."
) -> Iterator[Entry]:
    for key, value in values.items():
        anchored = keys.anchored(key, value, folder)
        if key[0] in (*keys.ADDED_UP, *keys.EFFECTS):
            for item, written in zip(anchored, value, strict=True):
                yield key, item, origin(key, written)
        else:
            yield key, anchored, origin(key, None)


def _variables() -> Iterator[Entry]:
    for variable, name in keys.VARIABLES.items():
        if text := os.environ.get(variable, "").strip():
            try:
                value = keys.SETTINGS[name](f"{variable} value", text)
            except UsageError as error:
                raise ConfigError(str(error)) from None
            yield (name,), value, Origin("environment", variable)


def _remember_secrets(settings: Settings) -> None:
    for name, provider in settings["providers"].items():
        secrets.remember_fields({**provider.get("headers", {}), **provider.get("query", {})})
        for address in ("base_url", "proxy"):
            secrets.remember_within(f"{name} {address}", provider.get(address, ""))
        if "api_key_variable" in provider:
            secrets.watch(provider["api_key_variable"])


def _announce(settings: Settings, distrust: str) -> None:
    """Warn once that a value is not applied. Its text is left out, since it may be a secret."""
    news: dict[tuple[str, str], list[str]] = {}
    for key, value, origin, why in settings.ignored:
        if (mark := (key, repr(value), origin.place, why)) not in _announced:
            _announced.add(mark)
            news.setdefault((origin.place, why), []).append(key)
    for (place, why), names in news.items():
        advice = " Read its files, then call peterlite.trust() or run `peterlite init --trust`."
        warn(
            f"Not applied from {place}: {', '.join(dict.fromkeys(names))}; {why}."
            + (advice if why == distrust else "")
        )
