"""The checkpointer for NumPy arrays."""

from __future__ import annotations

import functools
import sys
import zlib
from collections.abc import Iterator
from typing import Any

from .checkpointer import Checkpointer, same_items
from .instances import with_attributes

_CHUNK = 2**17  # items compared at a time, to bound memory
_WRITEABLE = 0x400


class Cells:
    """Holds an array's layout, with its content or only a checksum of it."""

    def __init__(self, array: Any, data: Any) -> None:
        # Asking a broadcast array for `flags.writeable` gives a warning.
        self.layout = (array.shape, array.dtype, array.strides, bool(array.flags.num & _WRITEABLE))
        self.data = data

    @functools.cached_property
    def checksum(self) -> int:
        """The CRC-32 of the content."""
        data = self.data.T if self.data.flags.f_contiguous else self.data
        if data.flags.c_contiguous and data.size and data.dtype.kind != "T":
            return zlib.crc32(data.reshape(-1).view("u1"))
        checksum = 0
        for part in _bytes(data):
            checksum = zlib.crc32(part, checksum)
        return checksum


def plain(array: Any) -> Any:
    """Return a view of an array as a plain `ndarray`, without its subclass's behaviour."""
    return sys.modules["numpy"].ndarray.view(array, sys.modules["numpy"].ndarray)


def _bytes(array: Any) -> Iterator[bytes]:
    array = array.T if array.flags.f_contiguous else array
    flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
    for start in range(0, array.size, _CHUNK):
        yield flat[start : start + _CHUNK].tobytes()


def same_cells(old: Any, new: Any) -> bool:
    """Tell whether two arrays are equal bit for bit, so that NaN equals itself."""
    if old.shape != new.shape or old.dtype != new.dtype:
        return False
    if old.dtype.names:  # the padding between fields is not copied
        return all(same_cells(old[name], new[name]) for name in old.dtype.names)
    if old.dtype.kind in "OT":
        return same_items(old.ravel().tolist(), new.ravel().tolist())
    if old.flags.f_contiguous != new.flags.f_contiguous:
        old, new = old.copy(), new.copy()
    return all(map(bytes.__eq__, _bytes(old), _bytes(new)))


def _save_array(array: Any) -> Cells:
    getattr(array, "fill_value", None)  # a masked array sets this when it is first looked at
    return Cells(array, plain(array).copy(order="A"))


def mark_array(array: Any) -> Cells:
    """Return a state that can detect a change: a checksum where one will do, or else a copy."""
    if array.dtype.hasobject or array.dtype.names:
        return _save_array(array)
    getattr(array, "fill_value", None)
    mark = Cells(array, plain(array))
    mark.checksum = mark.checksum  # computed now, while the data is still held
    mark.data = None
    return mark


def _same_array(old: Cells, new: Cells) -> bool:
    if old.layout != new.layout:
        return False
    if old.data is None or new.data is None:
        return old.checksum == new.checksum
    return same_cells(old.data, new.data)


def _restore_array(array: Any, state: Cells) -> None:
    shape, dtype, _, writeable = state.layout
    if array.dtype != dtype:
        array.dtype = dtype
    if array.shape != shape:
        array.resize(shape)
    if not same_cells(state.data, plain(array)):
        # A read-only view changes with its base, and may be restored before it.
        target = plain(array)
        target.flags.writeable = True
        target[...] = state.data
    if array.flags.writeable != writeable:
        array.flags.writeable = writeable


def cells(array: Any) -> Any:
    """Return the Python objects that an array holds."""
    if not array.dtype.hasobject:
        return ()
    return plain(array).ravel().tolist()


def array_kind(kind: type) -> Checkpointer:
    """Return the checkpointer for an array class."""
    made = Checkpointer(
        kind, _save_array, _restore_array, same=_same_array, parts=cells, size=_nbytes
    )
    made._look, made._mark = lambda array: Cells(array, plain(array)), mark_array
    return with_attributes(kind, made)


def _nbytes(array: Any) -> int:
    return int(array.nbytes)


def address(array: Any) -> int:
    """Return where an array's data begins in memory."""
    return int(array.__array_interface__["data"][0])


def shows_change(view: Any, array: Any, state: Any) -> bool:
    """Tell whether `view` shows cells of `array` that differ from those saved in `state`."""
    numpy = sys.modules["numpy"]
    if not numpy.may_share_memory(view, array):
        return False
    old = state.data if isinstance(state, Cells) else state.base.data
    try:
        if old.strides == array.strides and not old.dtype.hasobject:
            offset = address(view) - address(array)
            was = numpy.ndarray(view.shape, view.dtype, old, offset, view.strides)
            return not same_cells(was, plain(view))
    except (ValueError, TypeError):  # it reaches beyond the array
        pass
    return bool(numpy.shares_memory(view, array))


def owner(array: Any) -> Any:
    """Return the array whose memory this one views."""
    while isinstance(array.base, sys.modules["numpy"].ndarray):
        array = array.base
    return array
