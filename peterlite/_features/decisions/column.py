"""The pandas column for answers of yes or no, some of which are unresolved.

It is pandas' nullable boolean, whose logic keeps a missing value missing. But pandas takes that for
"no" when it selects rows, and this column raises instead. Saved pickles name `yes_no_column`.
"""

from __future__ import annotations

import functools
import sys
import traceback
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

from ..._core.errors import UncertainError

# pandas builds the results of these as its own class, whatever the class of the operands.
_COMPUTING = (
    *("__and__", "__or__", "__xor__", "__rand__", "__ror__", "__rxor__"),
    *("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"),
    *("__array_ufunc__", "_maybe_mask_result"),
)


def yes_no_column(values: Sequence[bool | None]) -> Any:
    """Return a pandas array of these answers, in which None stands for an unresolved one."""
    return _guarded(import_module("pandas").array(values, "boolean"))


def _guarded(result: Any) -> Any:
    """Turn a nullable boolean array into our class. Anything else is returned as it is."""
    if type(result) is not sys.modules["pandas"].arrays.BooleanArray:
        return result
    return _array_class()(result.to_numpy(bool, na_value=False), result.isna())


def _pandas_callers() -> list[str]:
    """Name the functions of pandas that led to the caller. The user's code called the last."""
    names = []
    for frame, _ in traceback.walk_stack(sys._getframe(2)):
        if not frame.f_globals.get("__name__", "").startswith("pandas."):
            break
        names.append(frame.f_code.co_name)
    return names


@functools.cache
def _array_class() -> Any:
    """Make the subclass, which needs pandas to be loaded."""
    pandas = sys.modules["pandas"]
    boolean_type: Any = pandas.BooleanDtype
    boolean_array: Any = pandas.arrays.BooleanArray

    class YesNoType(boolean_type):  # type: ignore[misc]
        """Equals pandas' `boolean` and has its name, so that a saved table needs no peterlite."""

        __hash__ = boolean_type.__hash__

        def __eq__(self, other: object) -> bool:
            return isinstance(other, boolean_type) or bool(boolean_type() == other)

        def __reduce__(self) -> tuple[Any, ...]:
            return boolean_type, ()

        @classmethod
        def construct_array_type(cls) -> Any:
            """Return the class of the arrays."""
            return YesNoArray

        def _get_common_dtype(self, dtypes: list[Any]) -> Any:
            common = super()._get_common_dtype(dtypes)
            return self if self == common else common

    class YesNoArray(boolean_array):  # type: ignore[misc]
        """Nullable booleans that cannot be a mask while one of them is missing."""

        __pandas_priority__ = 1500  # above other arrays, so that `other & column` comes to us
        dtype = YesNoType()

        def to_numpy(self, dtype: Any = None, *more: Any, **options: Any) -> Any:
            """Convert to an array. pandas asks for booleans whenever it applies a mask."""
            callers = _pandas_callers() if dtype is bool else []
            # In these two, the user says what a missing value becomes, or it stays missing.
            if callers and callers[-1] != "to_numpy" and "replace" not in callers:
                self._require_resolved()
            return super().to_numpy(dtype, *more, **options)

        def fillna(self, *arguments: Any, **options: Any) -> Any:
            """Settle the unresolved answers, unless `where` or `mask` does so to its condition."""
            if "_where" in _pandas_callers():
                self._require_resolved()
            return super().fillna(*arguments, **options)

        def astype(self, *arguments: Any, **options: Any) -> Any:
            """Convert to another type, unless pandas 2 does so to align the operands of `&`."""
            if "_align_for_op" in _pandas_callers():
                self._require_resolved()
            return super().astype(*arguments, **options)

        def __getstate__(self) -> Any:
            """Return the answers alone, since a fingerprint would take in pandas' other fields."""
            return self.to_numpy(object, na_value=None).tolist()

        def __reduce__(self) -> tuple[Any, ...]:
            if self.isna().any():
                return yes_no_column, (self.__getstate__(),)
            return pandas.array, (self.to_numpy(bool), "boolean")

        def _require_resolved(self) -> None:
            if self.isna().any():
                raise UncertainError(
                    "This mask holds an unresolved answer, which is neither yes nor no. Say how "
                    "it counts with .fillna(False) or .fillna(True), or drop it with .dropna()."
                )

    for name in _COMPUTING:
        setattr(YesNoArray, name, _with_guarded_result(getattr(boolean_array, name)))
    return YesNoArray


def _with_guarded_result(method: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments, **options: _guarded(method(*arguments, **options))
