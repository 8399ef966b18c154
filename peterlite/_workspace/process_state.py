"""Keep what agent code does to process-wide settings to its own steps.

That covers warning filters, the options of the libraries in `_LIBRARIES`, the seeds of the shared
random generators, and pyplot's current figure. The user's are back as soon as a step ends.
"""

from __future__ import annotations

import contextlib
import sys
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from .._core.concurrency import Scope, process_lock
from .figures import figure_managers, pyplot_registry, step_managers

Values = dict[str, Any]
# pandas fits its printing to the terminal, which would make results differ between machines.
_PANDAS_DISPLAY = {"display.max_columns": 40, "display.width": 160}


class _LibraryOptions(NamedTuple):
    """Reads and writes one library's options. `defaults` apply if a step first imports it."""

    ready: str  # an attribute that the module has once it is imported
    read: Callable[[Any], Values]
    write: Callable[[Any, str, Any], object]
    defaults: Callable[[Any], Values]


def _pandas_options(pandas: Any) -> Values:
    found: Values = {}
    pending = [("", pandas._config.config._global_config)]
    for prefix, group in pending:
        for name, value in group.items():
            if type(value) is dict:
                pending.append((f"{prefix}{name}.", value))
            else:
                found[prefix + name] = value
    return found


def _set_pandas_option(pandas: Any, name: str, value: Any) -> None:
    pandas.set_option(name, value)


def _pandas_defaults(pandas: Any) -> Values:
    return {name: o.defval for name, o in pandas._config.config._registered_options.items()}


def _rc_params(params: Any) -> Values:
    values = dict(dict.items(params))
    if not isinstance(values.get("backend"), str):  # it is yet to be chosen
        values.pop("backend", None)
    return values


def _set_rc_param(matplotlib: Any, name: str, value: Any) -> None:
    if name == "backend":
        matplotlib.use(value)
    else:
        dict.__setitem__(matplotlib.rcParams, name, value)


def _rc_defaults(matplotlib: Any) -> Values:
    """Return matplotlib's defaults, except interactive mode, which a notebook switches on."""
    values = _rc_params(matplotlib.rcParamsOrig)
    return {name: value for name, value in values.items() if name != "interactive"}


def _numpy_options(numpy: Any) -> Values:
    return {"printing": numpy.get_printoptions(), "errors": numpy.geterr()}


def _set_numpy_options(numpy: Any, name: str, value: Any) -> None:
    (numpy.set_printoptions if name == "printing" else numpy.seterr)(**value)


def _numpy_defaults(numpy: Any) -> Values:
    """Return NumPy's default options, as a new context has them."""
    import contextvars

    return contextvars.Context().run(_numpy_options, numpy)


def _decimal_options(context: Any) -> Values:
    return {name: getattr(context, name) for name in ("prec", "rounding", "Emin", "Emax")}


def _set_polars_option(polars: Any, name: str, value: Any) -> None:
    import json

    kind = "environment" if name.startswith("POLARS_") else "direct"
    polars.Config.load(json.dumps({kind: {name: value}}))


# The other options of polars are environment variables, which may have been set before its import.
_POLARS_DEFAULTS = {
    "set_fmt_float": "mixed",
    "set_float_precision": None,
    "set_thousands_separator": "",
    "set_decimal_separator": ".",
    "set_trim_decimal_zeros": False,
}
_LIBRARIES = {
    "polars": _LibraryOptions(
        "show_versions", lambda p: p.Config.state(), _set_polars_option, lambda _: _POLARS_DEFAULTS
    ),
    "decimal": _LibraryOptions(
        "getcontext",
        lambda decimal: _decimal_options(decimal.getcontext()),
        lambda decimal, name, value: setattr(decimal.getcontext(), name, value),
        lambda decimal: _decimal_options(decimal.DefaultContext),
    ),
    "sklearn": _LibraryOptions(
        "set_config",
        lambda sklearn: sklearn.get_config(),
        lambda sklearn, name, value: sklearn.set_config(**{name: value}),
        lambda sklearn: dict(sklearn._config._global_config),
    ),
    "pandas": _LibraryOptions("test", _pandas_options, _set_pandas_option, _pandas_defaults),
    "matplotlib": _LibraryOptions(
        "colormaps", lambda m: _rc_params(m.rcParams), _set_rc_param, _rc_defaults
    ),
    "numpy": _LibraryOptions("test", _numpy_options, _set_numpy_options, _numpy_defaults),
}
_PER_THREAD = ("decimal", "numpy", "sklearn")
_GENERATORS = {"random": ("getstate", "setstate"), "numpy.random": ("get_state", "set_state")}

# Steps on several threads overlap: the first to begin notes the user's, and the last restores them.
_lock = process_lock()
_open_steps = 0
_users: dict[str, Values] = {}
_users_filters: tuple[list[Any], list[Any]] = ([], [])  # the list in use, and what it held


class ProcessState:
    """Holds one session's own settings, which are in force during its steps."""

    def __init__(self) -> None:
        self._options: dict[str, Values] = {"pandas": dict(_PANDAS_DISPLAY)}
        self._filters: list[Any] | None = None
        self._seeded: Values = {}  # by module, the state of each generator that the code seeded
        self._users_seeds: Values = {}
        self._figures: set[int] = set()  # the ids of those that its steps opened

    @contextlib.contextmanager
    def applied(
        self, *, shown: Iterable[Any], is_shared: bool, keeps_figures: bool
    ) -> Iterator[None]:
        """Put the session's settings in force for a step.

        `shown` are objects of the user's that the code uses, whose figures pyplot may find. With
        `is_shared`, a change may well be the user's own, made on another thread, and it stays.
        """
        with (
            self._own_options(is_shared),
            self._own_seeds(),
            self._own_figures(shown, keeps_figures),
        ):
            yield

    def saved(self) -> tuple[Any, ...]:
        """Return the session's settings and open figures, for `restore`."""
        options = {name: dict(values) for name, values in self._options.items()}
        return options, self._filters, dict(self._seeded), self._open_figures()

    def restore(self, saved: tuple[Any, ...]) -> None:
        """Go back, or forward, to what `saved` returned."""
        self._options, self._filters, self._seeded, figures = saved
        with _lock:
            self._show(figures, self._others())

    def hand_over(self) -> None:
        """Make the session's settings the user's, as its code would if it ran outside a step."""
        options, self._options = self._options, {"pandas": dict(_PANDAS_DISPLAY)}
        options["pandas"] = {
            name: value
            for name, value in options["pandas"].items()
            if (name, value) not in _PANDAS_DISPLAY.items()
        }
        with _lock:
            _write(_read(), options)
            if self._filters is not None:
                _set_filters(warnings.filters, self._filters)  # type: ignore[arg-type]
            for module, state in self._seeded.items():
                getattr(sys.modules[module], _GENERATORS[module][1])(state)
            self._filters, self._seeded = None, {}
            for manager in self._open_figures():  # the last becomes the current one
                figure_managers().move_to_end(manager.num)

    def _open_figures(self) -> list[Any]:
        return [m for m in figure_managers().values() if id(m.canvas.figure) in self._figures]

    def _show(self, ours: list[Any], theirs: list[Any]) -> None:
        """Make these pyplot's open figures. The user's last one is the current one."""
        self._figures = {id(manager.canvas.figure) for manager in ours}
        _renumber(ours, taken={manager.num for manager in theirs})
        managers = figure_managers()
        managers.clear()
        for manager in (*ours, *theirs):
            managers[manager.num] = manager

    def before_seed(self, module: str) -> None:
        """Save the user's generator state, since the code is about to seed it."""
        if module not in self._users_seeds:
            self._users_seeds[module] = getattr(sys.modules[module], _GENERATORS[module][0])()

    @contextlib.contextmanager
    def _own_seeds(self) -> Iterator[None]:
        for module, state in self._seeded.items():
            self.before_seed(module)
            getattr(sys.modules[module], _GENERATORS[module][1])(state)
        try:
            yield
        finally:
            while self._users_seeds:
                module, state = self._users_seeds.popitem()
                get, put = (getattr(sys.modules[module], name) for name in _GENERATORS[module])
                self._seeded[module] = get()
                put(state)

    @contextlib.contextmanager
    def _own_options(self, is_shared: bool) -> Iterator[None]:
        global _open_steps, _users_filters
        with _lock:
            before = _read()
            if not _open_steps:
                _users.clear()
                _users_filters = warnings.filters, list(warnings.filters)  # type: ignore[assignment]
            _open_steps += 1
            for name, values in before.items():
                _users.setdefault(name, values)
            start = {name: values | self._options.get(name, {}) for name, values in before.items()}
            _write(before, start)
            filters: Any = warnings.filters
            if self._filters is not None:
                _set_filters(filters, self._filters)
            filters_at_start = list(filters)
        try:
            yield
        finally:
            with _lock:
                _open_steps -= 1
                now = _read()
                for name in now.keys() - start.keys():
                    before[name] = start[name] = _LIBRARIES[name].defaults(sys.modules[name])
                    _users.setdefault(name, start[name])
                for name, values in now.items():
                    changed = _differences(start[name], values)
                    if is_shared:
                        _users[name], before[name] = _users[name] | changed, before[name] | changed
                    else:
                        self._options.setdefault(name, {}).update(changed)
                if filters != filters_at_start and is_shared and self._filters is None:
                    _users_filters[1][:] = filters
                elif filters != filters_at_start:
                    self._filters = list(filters)
                restored = {} if _open_steps else dict(_users)
                _write(now, restored | {n: before[n] for n in _PER_THREAD if n in before})
                if not _open_steps:
                    _set_filters(*_users_filters)

    @contextlib.contextmanager
    def _own_figures(self, shown: Iterable[Any], keeps_figures: bool) -> Iterator[None]:
        """Give pyplot only the session's figures, so that code cannot draw on or close others."""
        was_loaded, before = pyplot_registry() is not None, list(figure_managers().values())
        visible = {id(getattr(obj, "figure", None)) for obj in shown} if before else set()
        visible |= self._figures
        lent = [m for m in before if id(m.canvas.figure) in visible]
        own = OrderedDict((manager.num, manager) for manager in lent)
        try:
            with Scope(step_managers, own):
                yield
        finally:
            with _lock:
                others = [m for m in self._others() if m not in lent or m in own.values()]
                ours = [m for m in own.values() if m not in others]
                if not (was_loaded or ours):  # the step imported it, as df.plot() does
                    ours, others = others, []
                if not keeps_figures:
                    for manager in ours:
                        manager.destroy()
                    ours = []
                self._show(ours, others)

    def _others(self) -> list[Any]:
        """List pyplot's open figures that are not the session's."""
        return [m for m in figure_managers().values() if id(m.canvas.figure) not in self._figures]


def _read() -> dict[str, Values]:
    # Another thread may be halfway through importing one.
    loaded = ((name, sys.modules.get(name), part) for name, part in _LIBRARIES.items())
    return {name: part.read(module) for name, module, part in loaded if hasattr(module, part.ready)}


def _write(now: dict[str, Values], wanted: dict[str, Values]) -> None:
    for name in now.keys() & wanted.keys():
        for key, value in _differences(now[name], wanted[name]).items():
            with contextlib.suppress(Exception):  # such as a backend that no longer loads
                _LIBRARIES[name].write(sys.modules[name], key, value)


def _differences(old: Values, new: Values) -> Values:
    """Return the values that have changed. One that is new belongs to the library."""
    with contextlib.suppress(ValueError):  # an array has no single answer to ==
        if old == new:
            return {}
    changed = {key: value for key, value in new.items() if old.get(key, value) is not value}
    return {key: value for key, value in changed.items() if repr(value) != repr(old[key])}


def _set_filters(filters: list[Any], wanted: list[Any]) -> None:
    if filters != wanted:
        filters[:] = wanted
        getattr(warnings, "_filters_mutated", int)()


def _renumber(managers: list[Any], taken: set[int]) -> None:
    """Give new numbers to figures that took those of the user's while these were hidden."""
    for manager in managers:
        if manager.num in taken:
            manager.num = max(taken | {other.num for other in managers}) + 1
            attributes = vars(manager.canvas.figure)
            attributes["_number" if "_number" in attributes else "number"] = manager.num
