"""Read, combine and change settings.

From lowest to highest, the layers are the defaults, the user's file, the project's file, the
environment and `configure()`. The administrator's policy limits them all.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from .._core.concurrency import process_lock
from .._core.errors import ConfigError, UsageError, choose, warn
from .._core.model import Budget
from . import audit, files, misnamed, places, project, secrets, settings_schema
from .settings_schema import CONTEXTS, MODES, Key


class Origin(NamedTuple):
    """Where a value was set. `layer` is default, user, project, environment, process or policy."""

    layer: str
    place: str = ""  # a file, or a variable
    line: int = 0
    project: str = ""  # for a rule of the process, the root at the time that it was given

    def __str__(self) -> str:
        if self.line:
            return f"{self.layer}: {self.place}, line {self.line}"
        return f"{self.layer}: {self.place}" if self.place else self.layer


# One value as a layer gives it. A list that adds up comes one item at a time.
Entry = tuple[Key, Any, Origin]
DEFAULT = Origin("default")


class AdminPolicy:
    """The administrator's limits, each None if unset. Of two files, the stricter holds."""

    def __init__(self, entries: list[Entry]) -> None:
        def given(name: str) -> list[tuple[Any, Origin]]:
            return [(value, origin) for key, value, origin in entries if key == (name,)]

        mode = min(given("max_mode"), key=lambda e: MODES.index(e[0]), default=(None, DEFAULT))
        context = min(given("context"), key=lambda e: CONTEXTS.index(e[0]), default=(None, DEFAULT))
        self.max_mode: str | None = mode[0]
        self.context: str | None = context[0]
        self.origins = MappingProxyType({"max_mode": mode[1], "context": context[1]})
        self.provider_lists = lists = tuple(given("providers"))  # a provider must be in each
        self.providers: tuple[str, ...] | None = None
        if lists:
            self.providers = tuple(n for n in lists[0][0] if all(n in one for one, _ in lists))

    def limit_mode(self, mode: str) -> str:
        """Return `mode`, or the policy's maximum if that is stricter."""
        return min(mode, self.max_mode or mode, key=MODES.index)

    def limit_context(self, context: str) -> str:
        """Return `context`, or the policy's if that is stricter."""
        return min(context, self.context or context, key=CONTEXTS.index)


class Settings:
    """The settings in force at one moment. Tables are read-only mappings, and lists are tuples.

    `ignored` holds `(key, value, origin, why)` for each value that was given and does not apply.
    """

    def __init__(
        self, entries: Iterable[Entry], policy: list[Entry], files: Iterable[Path], distrust: str
    ) -> None:
        self.files, self.policy = tuple(files), AdminPolicy(policy)
        self.ignored: tuple[tuple[str, Any, Origin, str], ...] = ()
        self.rules: tuple[tuple[str, str, Origin], ...] = ()
        self._values = dict(settings_schema.DEFAULTS)
        self._origins: dict[Key, Origin] = {}  # lowest layer first
        for key, value, origin in entries:
            why = self._refusal(key, value, distrust) if origin.layer == "project" else ""
            if why:
                self.ignored += ((".".join(key), value, origin, why),)
            else:
                self._set(key, value, origin)
        self._obey(policy)
        self._nested = _nest(self._values)

    def __getitem__(self, key: str) -> Any:
        return self._nested[key]

    def origin(self, key: str) -> Origin:
        """Return where a dotted key was set. For a table, that is its highest layer."""
        self[key.partition(".")[0]]  # an unknown key raises
        found = (o for k, o in reversed(self._origins.items()) if _is_within(k, key))
        return next(found, DEFAULT)

    def items(self) -> list[tuple[str, Any, Origin]]:
        """Return each value with its dotted key and origin, in the order of `SETTINGS`."""
        order = list(settings_schema.SETTINGS)
        unset = {(name,): None for name in order if self[name] is None}
        found = sorted((unset | self._values).items(), key=lambda e: order.index(e[0][0]))
        return [(".".join(k), _plain(v), self._origins.get(k, DEFAULT)) for k, v in found]

    def _set(self, key: Key, value: Any, origin: Origin) -> None:
        if key[0] == "permissions":
            self.rules += ((key[1], value, origin),)
        if key[0] in settings_schema.ADDED_UP:
            value = tuple(dict.fromkeys((*self._values[key], value)))
        self._origins.pop(key, None)
        self._values[key], self._origins[key] = value, origin

    def _refusal(self, key: Key, value: Any, distrust: str) -> str:
        """Return why a project may not set this value, or "" if it may."""
        below: Any = self._values.get(key)
        if key == ("mode",) and value == "yolo":
            return "no project can choose yolo"
        if key == ("context",):
            is_looser = CONTEXTS.index(value) > CONTEXTS.index(below)
            return "a project can only tighten the context" if is_looser else ""
        tightens = (
            key in (("permissions", "ask"), ("permissions", "deny"))
            or (key == ("mode",) and MODES.index(value) <= MODES.index(below))
            or (key[0] in ("budget", "store") and value <= below)
            or (key == ("disclose",) and set(value) <= set(below))
        )
        return "" if tightens else distrust

    def _obey(self, entries: list[Entry]) -> None:
        for key, value, origin in entries:
            if key[0] in settings_schema.RULE_ACTIONS:
                self._set(("permissions", *key), value, origin)
        policy = self.policy
        self._overrule("mode", policy.limit_mode(self._values["mode",]), "max_mode")
        self._overrule("context", policy.limit_context(self._values["context",]), "context")
        if policy.context == "schema":
            self._overrule("disclose", (), "context")

    def _overrule(self, name: str, value: Any, limit: str) -> None:
        key = (name,)
        if value != self._values[key]:
            if key in self._origins:
                why = f"the policy sets {limit} to {getattr(self.policy, limit)}"
                self.ignored += ((name, self._values[key], self._origins[key], why),)
            self._set(key, value, self.policy.origins[limit])


def _is_within(key: Key, dotted: str) -> bool:
    return f"{'.'.join(key)}.".startswith(f"{dotted}.")


def _plain(value: Any) -> Any:
    return None if isinstance(value, float) and value == settings_schema.UNLIMITED else value


def _nest(values: dict[Key, Any]) -> Any:
    top: Any = {
        name: {} if isinstance(shape, dict) else None
        for name, shape in settings_schema.SETTINGS.items()
    }
    for key, value in values.items():
        table: Any = top
        for name in key[:-1]:
            table = table.setdefault(name, {})
        table[key[-1]] = _plain(value)
    return _frozen(top)


def _frozen(value: Any) -> Any:
    if type(value) is not dict:
        return value
    return MappingProxyType({name: _frozen(item) for name, item in value.items()})


SCOPES = ("process", "project", "user")
_VARIABLES = (*settings_schema.VARIABLES, "PETERLITE_POLICY", *places.HOME_VARIABLES)

_lock = process_lock()
_process: dict[Key, Any] = {}
_rules_projects: dict[str, str] = {}  # the `project` of each rule in `_process`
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
    root, environment = places.project_root(), places.environment_variables()
    misnamed.check_variables(environment)
    variables = tuple(map(environment.get, _VARIABLES))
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
        entries += _entries(_process, _process_origin)
    settings = Settings(entries, limits, paths, distrust)
    _remember_secrets(settings)
    _cached = (state, settings)
    _announce(settings, distrust)
    misnamed.check_places(root)
    return settings


def _process_origin(key: Key, item: Any) -> Origin:
    project = _rules_projects.get(item, "") if key[0] == "permissions" else ""
    return Origin("process", "configure()", project=project)


def policy() -> AdminPolicy:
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
            k: settings_schema.UNLIMITED if v is None else v for k, v in vars(budget).items()
        }
    changes = dict(settings_schema.leaves(settings, settings_schema.SETTINGS))
    if scope == "project" and changes.get(("mode",)) == "yolo":
        raise UsageError("No project can choose yolo. Use scope='process' or scope='user'.")
    for name in ("model", "decision_model"):
        if scope != "process" and not isinstance(changes.get((name,)), str | None):
            raise UsageError(f"A file cannot hold a model object: give {name} as 'provider/id'.")
    if scope != "project":  # a project's paths stay relative to it, so that it can move
        changes = {key: settings_schema.anchored(key, value, ".") for key, value in changes.items()}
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
    added = dict(settings_schema.leaves({"permissions": given}, settings_schema.SETTINGS))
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
        for state in (_process, _announced, misnamed.said, project.unsaved_consents):
            state.clear()
        _paths.cache_clear()
        _revision += 1


def _change(scope: str, changes: Callable[[dict[Key, Any]], dict[Key, Any]]) -> None:
    global _revision
    audit.report("control", "configure")
    if scope != "process":
        _save(scope, changes)
        if scope == "project":
            current()  # warns of what the project may not set
        return
    with _lock:
        for key, value in changes(_process).items():
            if key[0] == "permissions" and value:
                new = set(value).difference(_process.get(key, ()))
                _rules_projects.update(dict.fromkeys(new, str(places.project_root())))
            for old in [old for old in _process if old[: len(key)] == key]:
                del _process[old]
            if value is not None:
                _process[key] = value
        _revision += 1


@functools.lru_cache(maxsize=1)
def _paths(root: Path, variables: object) -> tuple[Path, ...]:
    """Return the user's, project's, trust and policy files. `variables` is only a cache key."""
    trust, extra = project.consent_file(), os.environ.get("PETERLITE_POLICY", "").strip()
    policies = [places.system_policy(), *([Path(os.path.abspath(extra))] if extra else [])]
    return (trust.with_name("settings.toml"), root / places.SETTINGS, trust, *policies)


def _policy_state(paths: Iterable[Path]) -> object:
    return [
        *map(files.stamp, paths),
        *map(places.environment_variables().get, _VARIABLES),
        _revision,
    ]


def _distrust(root: Path) -> str:
    """Return why the project's settings do not all apply, or "" if it is trusted."""
    return "" if project.is_trusted(root) else f"the project is {project.standing(root)}"


def _policy(paths: list[Path]) -> Iterator[Entry]:
    try:
        for number, path in enumerate(paths):
            if number or files.stamp(path) is not None:  # one that a variable names must exist
                yield from _read("policy", path, settings_schema.POLICY)
    except ConfigError as error:
        raise ConfigError(
            f"{error} This is the administrator's policy, so nothing runs until it is repaired."
        ) from None


def _file(layer: str, path: Path) -> Iterable[Entry]:
    return _read(layer, path, settings_schema.SETTINGS) if os.path.lexists(path) else ()


def _read(layer: str, path: Path, shape: dict[str, Any]) -> Iterator[Entry]:
    from . import tomlfile

    file = tomlfile.SettingsFile(path, files.read_config(path), shape)
    folder = str(path.parent.parent if layer == "project" else path.parent)
    return _entries(
        file.values, lambda key, item: Origin(layer, str(path), file.line(key, item)), folder
    )


def _entries(
    values: dict[Key, Any], origin: Callable[[Key, Any], Origin], folder: str = "."
) -> Iterator[Entry]:
    for key, value in values.items():
        anchored = settings_schema.anchored(key, value, folder)
        if key[0] in (*settings_schema.ADDED_UP, *settings_schema.RULE_ACTIONS):
            for item, written in zip(anchored, value, strict=True):
                yield key, item, origin(key, written)
        else:
            yield key, anchored, origin(key, None)


def _variables() -> Iterator[Entry]:
    for variable, name in settings_schema.VARIABLES.items():
        if text := os.environ.get(variable, "").strip():
            try:
                value = settings_schema.SETTINGS[name](f"{variable} value", text)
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


def _save(scope: str, changes: Callable[[dict[Key, Any]], dict[Key, Any]]) -> None:
    """Edit a settings file under a lock. `changes` maps its values to those to set or remove."""
    from . import tomlfile

    root = places.project_root()
    path = places.user_folder("config") / "settings.toml"
    if scope == "project":
        path = root / places.SETTINGS
        if not path.parent.is_dir():
            raise ConfigError(
                f"{root} has no {places.FOLDER}/ to keep settings in. Call peterlite.init() "
                "first, or use scope='process' or scope='user'."
            )
        if not path.resolve().is_relative_to(root):  # a link could aim this at the user's own
            raise ConfigError(f"{path} is a link that leaves the project. Edit it by hand.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with files.locked(path):
            before = files.read_config(path) if os.path.lexists(path) else None
            data = b"version = %d\n" % tomlfile.VERSION if before is None else before
            file = tomlfile.SettingsFile(path, data, settings_schema.SETTINGS)
            text = file.text
            for key, value in changes(file.values).items():
                text = tomlfile.edit(text, key, value)
            if text != file.text:
                after = _encoded_like(data, text)
                files.write_atomically(path, after)
                if scope == "project":
                    project.carry_trust(root, before, after)
    except OSError as error:
        raise ConfigError(
            f"{path} cannot be written: {error.strerror}. It is unchanged; scope='process' "
            "needs no file."
        ) from None


def _encoded_like(original: bytes, text: str) -> bytes:
    """Encode `text` with the line ends of `original`, after the bytes that decoding skips."""
    line_end = "\r\n" if b"\r\n" in original else "\n"
    skipped = original.removesuffix(original.decode("utf-8-sig").encode())
    return skipped + text.replace("\n", line_end).encode()
