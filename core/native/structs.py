"""Named arrays that kernels pass to each other as one pointer.

A named tuple of arrays reads the same in a kernel, but is passed as seven words an array, which
slows both the calls and their compilation.
"""

import math
import mmap
import sys
from contextlib import suppress
from functools import reduce
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_getattr_generic,
    models,
    register_model,
    unbox,
)
from numba.np.numpy_support import as_dtype
from numpy.typing import NDArray

Array = NDArray[Any]

_WORDS = 3  # for each field: its address, rows and columns
_ROOM = 16  # times the size that an array asks for
_SLICE = 8 << 20  # bytes: whole pages of any size


def resized(array: Array, size: int, used: int | None = None) -> Array:
    """Copy the first `used` items to an array of `size`. The rest takes no memory until written."""
    if size == len(array):
        return array
    result = np.zeros((size, *array.shape[1:]), array.dtype)
    kept = array[:used]
    result[: len(kept)].view(np.uint8)[:] = kept.view(np.uint8)  # faster than field by field
    return result


def extended(array: Array, size: int, used: int | None = None) -> Array:
    """Do as `resized` for an array that only grows, with no second copy. `array` is given up.

    The result is the start of a far longer mapping. An array that outgrows its mapping moves to
    a new one a slice at a time, and each slice's memory goes back to the system at once.
    Items from `used` on may keep their values.
    """
    whole = array.base
    old = whole.base if isinstance(whole, np.ndarray) else None
    if isinstance(whole, np.ndarray) and isinstance(old, mmap.mmap) and size <= len(whole):
        return whole[:size]
    if sys.platform == "win32":  # which cannot give back part of a mapping
        return resized(array, size, used)
    whole = _mapped(array, size, _ROOM)
    source, target = (one.reshape(-1).view(np.uint8) for one in (array[:used], whole))
    for start in range(0, len(source), _SLICE):
        part = source[start : start + _SLICE]
        target[start : start + len(part)] = part
        if isinstance(old, mmap.mmap):
            old.madvise(mmap.MADV_DONTNEED, start, len(part))
    return whole[:size]


def _mapped(like: Array, size: int, times: int) -> Array:
    """Make up to `times * size` items of zeros, which take no memory until they are written."""
    shape = (times * size, *like.shape[1:])
    try:
        memory = mmap.mmap(-1, like.itemsize * math.prod(shape), flags=mmap.MAP_PRIVATE)
    except OSError:  # Linux refuses a mapping that is larger than all its memory
        if times == 1:
            raise
        return _mapped(like, size, times // 2)
    with suppress(AttributeError, OSError):  # as numpy asks for its large arrays
        memory.madvise(mmap.MADV_HUGEPAGE)
    return np.ndarray(shape, like.dtype, memory)


class Struct:
    """Base of dataclasses whose fields are structs, or C-ordered arrays of one or two dimensions.

    Python may replace a field with one of the same type, though not while a kernel runs. Two
    structs may share a nested struct, and both then see its new arrays. Single numbers are kept in
    an array of one record, by convention named `scalars`.
    """

    __dataclass_fields__: dict[str, Any]

    def __post_init__(self) -> None:
        fields = {name: getattr(self, name) for name in self.__dataclass_fields__}
        members = tuple((name, numba.typeof(value)) for name, value in fields.items())
        self._numba_type_ = _StructType(type(self).__name__, members)
        self._table = np.zeros((len(fields), _WORDS), np.intp)
        self._address = self._table.ctypes.data
        for name, value in fields.items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dataclass_fields__ and hasattr(self, "_table"):
            index, expected = self._numba_type_.member(name)
            if numba.typeof(value) != expected:
                raise TypeError(f"{name} must stay of type {expected}")
            if isinstance(value, Struct):
                self._table[index, 0] = value._address
            else:
                self._table[index] = value.ctypes.data, value.shape[0], value.shape[-1]
        super().__setattr__(name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy needs a table of its own addresses.
        return type(self), tuple(getattr(self, name) for name in self.__dataclass_fields__)


class _StructType(numba.types.Type):  # type: ignore[misc]
    def __init__(self, name: str, members: tuple[tuple[str, Any], ...]) -> None:
        self.members = members
        super().__init__(name)

    @property
    def key(self) -> Any:
        return self.name, self.members

    def __hash__(self) -> int:
        return hash(self.name)  # the key's would visit every nested member

    def member(self, name: str) -> tuple[int, Any]:
        found = ((index, kind) for index, (each, kind) in enumerate(self.members) if each == name)
        return next(found, (-1, None))


class _Attributes(AttributeTemplate):  # type: ignore[misc]
    key = _StructType

    def generic_resolve(self, struct: _StructType, name: str) -> Any:
        return struct.member(name)[1]


def _unbox(struct: _StructType, value: Any, c: Any) -> Any:
    address = c.pyapi.object_getattr_string(value, "_address")
    pointer = c.pyapi.long_as_voidptr(address)
    c.pyapi.decref(address)
    return NativeValue(pointer)


def _get_member(context: Any, builder: Any, struct: _StructType, table: Any, name: str) -> Any:
    index, kind = struct.member(name)
    words = builder.bitcast(table, cgutils.intp_t.as_pointer())

    def word(offset: int) -> Any:
        value = builder.load(builder.gep(words, [cgutils.intp_t(_WORDS * index + offset)]))
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
        return value

    if isinstance(kind, _StructType):
        return builder.inttoptr(word(0), ir.IntType(8).as_pointer())
    # Built in registers: numba's `populate_array` goes through memory, and compiles slower.
    model = context.data_model_manager[kind]
    size, shape = (
        cgutils.intp_t(as_dtype(kind.dtype).itemsize),
        [word(1 + i) for i in range(kind.ndim)],
    )
    fields = {
        "nitems": reduce(builder.mul, shape),
        "itemsize": size,
        "data": builder.inttoptr(word(0), context.get_data_type(kind.dtype).as_pointer()),
        "shape": cgutils.pack_array(builder, shape),
        "strides": cgutils.pack_array(builder, [*(builder.mul(n, size) for n in shape[1:]), size]),
    }
    array = model.get_value_type()(None)
    for field, value in fields.items():
        array = model.set(builder, array, value, field)
    return array


register_model(_StructType)(models.OpaqueModel)
infer_getattr(_Attributes)
unbox(_StructType)(_unbox)
lower_getattr_generic(_StructType)(_get_member)
