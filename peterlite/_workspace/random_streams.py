"""Give each child of a team its own random numbers, the same ones on every backend.

A child's seeds come from its name and from the state of the parent's generators. That holds for the
global generators of `random` and NumPy, and for the copies that it gets of the parent's own.
"""

from __future__ import annotations

import contextlib
import copyreg
import hashlib
import importlib
import os
import random
import re
import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any

from .._analysis.names import words
from .._core.concurrency import Scope
from .execute import execute
from .introspection import attributes, is_a, is_library, library_of, reached
from .isolation import parts_of
from .undo.graph import walk
from .undo.kinds import Kinds

States = dict[str, Any]  # of the global generators, by module
_MODULES = ("random", "numpy.random")
_POLARS, _ENTROPY = "polars", "numpy.random.bit_generator"
_POLARS_DRAWS = re.compile(r"\.(?:sample|shuffle)\(")
_NUMPY_USERS = frozenset({"numpy", "pandas", "scipy", "sklearn"})
_INIT_RANDOM = random.Random.__init__
_MOST_FIELDS = 100  # of an element that is searched for a generator of its own

_drawing: ContextVar[Streams | None] = ContextVar("streams", default=None)
# By id, each generator that children have drawn from: it, its mark, and how many teams have.
_uses: dict[int, tuple[Any, str, int]] = {}
_unfinished: weakref.WeakSet[SeedSource] = weakref.WeakSet()  # those of teams


class SeedSource:
    """Holds the state of the parent's generators, from which one team's seeds are made."""

    def __init__(self) -> None:
        with _switch.lock:
            _switch.load_current()
            self.marks = {name: _mark(generator) for name, generator in _globals().items()}
        self._has_begun = False
        self._polars_mark: int | None = None
        self._rounds: dict[int, int] = {}
        self._in_elements: dict[int, Any] = {}

    def open_team(self) -> None:
        """Note that a team will take its seeds from here."""
        with _switch.lock:
            _unfinished.add(self)

    def begin_team(self) -> None:
        """Take other marks than the unfinished teams, which saw the generators in one state."""
        with _switch.lock:
            if self._has_begun:
                return
            self._avoid([other for other in _unfinished if other._has_begun])
            self._has_begun = True
            for waiting in [other for other in _unfinished if not other._has_begun]:
                waiting._avoid([self])

    def _avoid(self, others: list[SeedSource]) -> None:
        taken = {mark for other in others for mark in other.marks.values()}
        for module in self.marks:
            while self.marks[module] in taken:
                self.marks[module] = str(_seed(self.marks[module]))

    def end_team(self, drawn_from: Iterable[str]) -> None:
        """Draw once from these global generators, so that the next team gets other seeds."""
        with _switch.lock:
            for module in set(drawn_from).intersection(_MODULES, sys.modules):
                sys.modules[module].random()
            _unfinished.discard(self)

    def polars_mark(self) -> int:
        """Return one draw from polars' generator, whose state cannot be read."""
        with _switch.lock:
            if self._polars_mark is None:
                self._polars_mark = _drawn_from_polars()
            return self._polars_mark

    def round_of(self, generator: Any, mark: str) -> int:
        """Return how many teams have begun from this state of a generator, counting this one."""
        key = id(generator)
        with _switch.lock:
            if key not in self._rounds:
                _, last_mark, count = _uses.get(key, (None, "", 0))
                self._rounds[key] = count + 1 if last_mark == mark else 1
                _uses[key] = generator, mark, self._rounds[key]
            return self._rounds[key]

    def own_generators(self, element: Any) -> set[str]:
        """Return the marks of the generators that this element has and no earlier one had."""
        fields = element if isinstance(element, list | tuple | dict) else attributes(element)
        near = [element]
        if len(fields) <= _MOST_FIELDS:
            near += fields.values() if isinstance(fields, dict) else fields
        new = [obj for obj in near if is_generator(obj) and id(obj) not in self._in_elements]
        self._in_elements.update((id(obj), obj) for obj in new)
        return set(map(_mark, new))


class Streams:
    """Holds one child's seeds, and its global generators between steps. It can be pickled."""

    def __init__(self, origin: SeedSource, name: str) -> None:
        self._name = name
        self.seeds = {
            module: _seed(name, origin.marks.get(module) or os.urandom(16)) for module in _MODULES
        }
        self.seeds[_ENTROPY] = _seed(os.urandom(16))
        self.used: set[str] = set()  # the keys of the seeds that have had an effect
        self.kept: set[str] = set()  # the marks of generators that are this child's alone
        self._states: States = {}
        self._started: set[str] = set()
        self._polars_steps = self._new_generators = self._imported_generators = 0
        self._seeds_polars_itself = False

    def choose_seeds(self, origin: SeedSource, variables: Mapping[str, Any]) -> set[int]:
        """Choose seeds for copies of the generators in the parent's variables. Return their ids."""
        found = set()
        for obj in variables.values():
            for generator in _generators_in([obj]):
                found.add(id(generator))
                if (mark := _mark(generator)) not in self.kept:
                    seed = _seed(self._name, mark, origin.round_of(generator, mark))
                    self.seeds.setdefault(mark, seed)
                    self.used.add(mark)
        return found

    def choose_polars_seed(self, origin: SeedSource, code: str, workspace: dict[str, Any]) -> None:
        """Choose a seed for polars, if the code may draw from it."""
        if _POLARS in sys.modules and _POLARS_DRAWS.search(code):
            used = [workspace.get(name) for name in reached(words(code), workspace)]
            is_used = any(obj is sys.modules[_POLARS] or library_of(obj) == _POLARS for obj in used)
            if is_used or _POLARS in code:
                self.seeds.setdefault(_POLARS, _seed(self._name, origin.polars_mark()))
                self.used.add(_POLARS)

    def restart(self) -> Streams:
        """Go back to the seeds, as a copy must that was made in the middle of a step."""
        self._states, self._started = {}, set()
        return self

    def next_entropy(self) -> int:
        """Return the seed of a generator that the child makes without one."""
        self.used.add(_ENTROPY)
        if _is_importing():  # counted apart, since only the first child to ask does it
            self._imported_generators += 1
            return _seed(self.seeds[_ENTROPY], "import", self._imported_generators)
        self._new_generators += 1
        return _seed(self.seeds[_ENTROPY], self._new_generators)

    def reseed(self, copies: Iterable[Any], shared: Iterable[int] = ()) -> None:
        """Seed the generators in these copies, except those with the ids in `shared`."""
        if self.used.difference(_MODULES):
            for generator in _generators_in(copies):
                if id(generator) not in shared and (mark := _mark(generator)) in self.used:
                    _reseed(generator, self.seeds[mark])

    @contextlib.contextmanager
    def drawing(self, code: str) -> Iterator[None]:
        """While `code` runs, make the global generators this child's."""
        if "numpy" in sys.modules or _NUMPY_USERS.intersection(words(code)):
            with contextlib.suppress(ImportError):  # once the code imports it, it is too late
                importlib.import_module("numpy.random")
        with self._drawing_in_polars(code), Scope(_drawing, self), _switch.opened(self._states):
            with _switch.lock:
                _switch.load_current()
                generators = _globals()
                for module in generators.keys() - self._started:
                    _reseed(generators[module], self.seeds[module])
                self._started.update(generators)
                before = {module: _mark(one) for module, one in generators.items()}
            try:
                yield
            finally:
                with _switch.lock:
                    _switch.load_current()
                    self.used.update(m for m, one in generators.items() if _mark(one) != before[m])

    @contextlib.contextmanager
    def _drawing_in_polars(self, code: str) -> Iterator[None]:
        """Seed polars for a step that may draw from it."""
        self._seeds_polars_itself |= "set_random_seed" in code
        if self._seeds_polars_itself or not (_POLARS in self.used and _POLARS_DRAWS.search(code)):
            yield
            return
        polars = importlib.import_module(_POLARS)
        self._polars_steps += 1
        next_seed = _drawn_from_polars()  # so that the user's draws still follow from their seed
        polars.set_random_seed(_seed(self.seeds[_POLARS], self._polars_steps))
        try:
            yield
        finally:
            polars.set_random_seed(next_seed)


def _drawn_from_polars() -> int:
    numbers = sys.modules[_POLARS].Series(range(256))
    return _seed(*numbers.sample(8, with_replacement=True))


class _Switch:
    """Loads the state of whoever is drawing into the global generators.

    On the main thread, loading it around the step is enough. Steps on other threads overlap, so
    while one is open, the functions of both modules are replaced by ones that load it first. So is
    the lock of NumPy's generator, from which SciPy and others draw directly.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._host: States = {}
        self._loaded = self._host
        self._current: ContextVar[States | None] = ContextVar("random states", default=None)
        self._open: list[tuple[States, bool]] = []  # each with whether it is off the main thread
        self._replaced: list[tuple[Any, str, Any]] = []
        self._entropy: Callable[[int], int] | None = None  # NumPy's own, while it is replaced

    @contextlib.contextmanager
    def opened(self, states: States) -> Iterator[None]:
        """Use `states` for the global generators within the block."""
        entry = states, threading.current_thread() is not threading.main_thread()
        try:
            with self.lock:
                self._open.append(entry)
                self._replace_entropy()
                random.Random.__init__ = _init_random  # type: ignore[method-assign,assignment]
                if entry[1]:
                    self._replace_functions()
            with Scope(self._current, states):
                yield
        finally:
            with self.lock:
                self._open = [other for other in self._open if other is not entry]
                self._load(self._open[-1][0] if self._open else self._host)
                if not any(is_off_main for _, is_off_main in self._open):
                    self._restore_functions()
                if not self._open:
                    random.Random.__init__ = _INIT_RANDOM  # type: ignore[method-assign]
                if self._entropy and not self._open:
                    vars(sys.modules[_ENTROPY])["randbits"], self._entropy = self._entropy, None

    def load_current(self) -> None:
        """Load the caller's state into the global generators."""
        states = self._current.get()
        is_open = any(states is other for other, _ in self._open)
        self._load(states if states is not None and is_open else self._host)

    def _load(self, states: States) -> None:
        if states is not self._loaded:
            for module, generator in _globals().items():
                self._loaded[module] = _state(generator)
                if module in states:
                    _set_state(generator, states[module])
                else:  # until it is seeded, no draw may come from the state just saved
                    _reseed(generator, _seed(os.urandom(16)))
            self._loaded = states

    def _replace_entropy(self) -> None:
        """Have NumPy seed a child's new generators from its `Streams`, as for `default_rng()`."""
        original = getattr(sys.modules.get(_ENTROPY), "randbits", None)
        if self._entropy or original is None:
            return

        process = os.getpid()

        def randbits(count: int) -> int:
            # A generator that is being copied gets its state afterwards.
            is_copy = sys._getframe(1).f_globals.get("__name__") == "numpy.random._pickle"
            seed = None if is_copy or os.getpid() != process else new_seed()
            return int(original(count)) if seed is None else seed

        vars(sys.modules[_ENTROPY])["randbits"], self._entropy = randbits, original

    def _replace_functions(self) -> None:
        for name, generator in _globals().items():
            module = sys.modules[name]
            if isinstance(module.random, _Switched):
                continue
            places = [
                (module, key)
                for key, function in vars(module).items()
                if getattr(function, "__self__", None) is generator or key in ("seed", "sample")
            ]
            if name == "random":  # for methods that were imported by name, which all call these
                places += [(generator, "random"), (generator, "getrandbits")]
            else:
                _set_lock(generator, _SwitchingLock())
                copyreg.pickle(type(generator), _reduce_loaded)
            for owner, key in places:
                self._replaced.append((owner, key, vars(owner).get(key)))
                setattr(owner, key, _Switched(getattr(owner, key), name, key))

    def _restore_functions(self) -> None:
        if self._replaced and (generator := _globals().get("numpy.random")):
            _set_lock(generator, generator._bit_generator.lock)
            copyreg.dispatch_table.pop(type(generator), None)
        while self._replaced:
            owner, key, function = self._replaced.pop()
            if function is None:
                delattr(owner, key)
            else:
                setattr(owner, key, function)


def new_seed() -> int | None:
    """Return a seed for a generator that a child's code makes, or None outside a child."""
    streams = _drawing.get()
    if streams is None:
        return None
    with _switch.lock:
        return streams.next_entropy()


def _init_random(generator: random.Random, x: Any = None) -> None:
    """Seed a new `random.Random`, unless a library makes it, as for names of temporary files."""
    is_ours = x is None and not is_library(sys._getframe(1).f_globals.get("__name__"))
    _INIT_RANDOM(generator, new_seed() if is_ours else x)


class _SwitchingLock:
    """Stands in for the lock that NumPy takes at each draw, to load the caller's state first."""

    def __enter__(self) -> None:
        # A thread that has the lock has loaded a state already, or is doing so.
        is_loaded = _switch.lock._is_owned()  # type: ignore[attr-defined]
        with _switch.lock:
            if not is_loaded:
                _switch.load_current()
            _switch.lock.acquire()

    def __exit__(self, *error: object) -> None:
        _switch.lock.release()


def _reduce_loaded(generator: Any) -> Any:
    """Reduce a `RandomState` for a copy, which takes no lock, with the caller's state loaded."""
    with _SwitchingLock():
        return generator.__reduce__()


def _set_lock(generator: Any, lock: object) -> None:
    """Give a `RandomState` another lock. It takes one only from a new bit generator."""
    bits, state = generator._bit_generator, _state(generator)
    generator.__init__(SimpleNamespace(capsule=bits.capsule, lock=lock))
    generator._bit_generator = bits
    _set_state(generator, state)


def _is_importing() -> bool:
    """Tell whether the child is importing a module."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code is execute.__code__:
            break
        if "importlib._bootstrap" in frame.f_code.co_filename:
            return True
    return False


class _Switched:
    """Wraps a function of a global generator, to load its caller's state first."""

    def __init__(self, function: Callable[..., Any], module: str, name: str) -> None:
        self.__wrapped__, self._module, self.__name__ = function, module, name

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        with _switch.lock:
            _switch.load_current()
            return self.__wrapped__(*arguments, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        return _function, (self._module, self.__name__)


def _function(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


_switch = _Switch()
if sys.platform != "win32":  # or a fork could inherit the lock from a thread that it lacks
    _lock = _switch.lock
    os.register_at_fork(
        before=_lock.acquire,
        after_in_parent=_lock.release,
        after_in_child=_lock.release,
    )


def _globals() -> dict[str, Any]:
    found = {
        "random": vars(random)["_inst"],
        "numpy.random": getattr(getattr(sys.modules.get("numpy.random"), "mtrand", 0), "_rand", 0),
    }
    return {module: generator for module, generator in found.items() if generator}


def reduce_global(obj: Any) -> tuple[Any, ...] | None:
    """Pickle a global generator by name, so that what holds it draws from the worker's own."""
    if not is_generator(obj):
        return None
    for module, generator in _globals().items():
        if obj is generator:
            return _global, (module,)
    return None


def _global(module: str) -> Any:
    importlib.import_module(module)
    return _globals()[module]


def is_generator(obj: Any) -> bool:
    """Tell whether `obj` is a random generator that can be seeded."""
    if isinstance(obj, random.Random):
        return not isinstance(obj, random.SystemRandom)
    return is_a(obj, "numpy.random", "Generator", "RandomState", "BitGenerator")


def _generators_in(roots: Iterable[Any]) -> list[Any]:
    return [obj for obj, _ in walk(roots, Kinds({}), parts_of) if is_generator(obj)]


def _state(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    if is_a(generator, "numpy.random", "RandomState"):
        return generator.get_state(legacy=False)
    return _bit_generator(generator).state


def _bit_generator(generator: Any) -> Any:
    return getattr(generator, "bit_generator", generator)


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.set_state(state)


def _reseed(generator: Any, seed: int) -> None:
    if isinstance(generator, random.Random):
        generator.seed(seed)
    elif is_a(generator, "numpy.random", "RandomState"):
        fresh = type(generator._bit_generator)(seed)
        generator.set_state({**fresh.state, "has_gauss": 0, "gauss": 0.0})
    else:
        _bit_generator(generator).__init__(seed)  # unlike a new state, this also reaches `spawn`


def _mark(generator: Any) -> str:
    """Return a short hash of a generator's state."""
    return hashlib.sha256(_as_bytes(_state(generator))).hexdigest()[:12]


def _as_bytes(state: Any) -> bytes:
    if isinstance(state, dict):
        return b"".join(_as_bytes(state[key]) for key in sorted(state))
    return state.tobytes() if is_a(state, "numpy", "ndarray") else repr(state).encode()


def _seed(*parts: object) -> int:
    return int(hashlib.sha256(ascii(parts).encode()).hexdigest()[:15], 16)
