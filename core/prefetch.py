"""Asks the processor for memory ahead of its use, so that several cache misses overlap."""

from collections.abc import Callable
from typing import Any, cast

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from edgewake.core.bundle import Array

_READ, _KEEP, _DATA = map(cgutils.int32_t, (0, 3, 1))


def _emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
    array = context.make_array(signature.args[0])(context, builder, args[0])
    index = context.cast(builder, args[1], signature.args[1], numba.intp)
    address = builder.bitcast(builder.gep(array.data, [index]), cgutils.voidptr_t)
    kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [address, _READ, _KEEP, _DATA])


def _prefetch(_typing: Any, array: Any, index: Any) -> Any:
    """Start loading the cache line of `array.flat[index]`. An index out of range is harmless."""
    return numba.void(array, index), _emit


prefetch = cast(
    Callable[[Array, int], None],
    (lambda array, index: None) if numba.config.DISABLE_JIT else intrinsic(_prefetch),
)
