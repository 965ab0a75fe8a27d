"""How kernels are compiled and cached."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.registry import CPUDispatcher

F = TypeVar("F", bound=Callable[..., Any])

# Lets sums be reordered into vector lanes, while infinities and NaN keep their meaning.
VECTORISE = {"reassoc", "contract", "nsz"}

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "fastmath": False}
_CORE = Path(__file__).parents[1]


@cache
def _source_hash() -> str:
    """Hash every module of core, as a kernel may hold the machine code of any of them."""
    digest = hashlib.sha256()
    for path in sorted(_CORE.rglob("*.py")):
        digest.update(hashlib.sha256(path.relative_to(_CORE).as_posix().encode()).digest())
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


def _widened(kind: Any) -> Any:
    """Spare numba from compiling once more for each constant and each width of integer."""
    kind = numba.types.unliteral(kind)
    return numba.int64 if isinstance(kind, numba.types.Integer) and kind.bitwidth < 64 else kind


class _Routine(CPUDispatcher):  # type: ignore[misc]
    """Compiled without the wrapper for Python, which takes longer to compile than most bodies."""

    def __call__(self, *args: Any) -> Any:
        raise TypeError(f"only kernels can call {self.__name__}")

    def get_call_template(self, args: tuple[Any, ...], kws: dict[str, Any]) -> Any:
        return super().get_call_template(tuple(map(_widened, args)), kws)


def _cached(function: F, **options: Any) -> F:
    compiled = numba.njit(**_OPTIONS | options)(function)
    if numba.config.DISABLE_JIT:
        return function
    # numba raises RuntimeError when no folder is writable; the kernel then compiles at each start.
    with suppress(RuntimeError):
        store = FunctionCache(function)
        # numba watches only the kernel's own file, and would keep stale code of its callees.
        store._cache_file._source_stamp = _source_hash()
        compiled._cache = store
    return cast(F, compiled)


def kernel(function: F) -> F:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    return _cached(function, _nrt=True)


def kernel_with(**options: Any) -> Callable[[F], F]:
    """Make a `kernel` with options of `numba.njit`, such as `fastmath=VECTORISE`."""
    return partial(_cached, **options)


def lean_kernel(function: F) -> F:
    """Compile a `kernel` that allocates nothing, and so need not count references to arrays."""
    return _cached(function, _nrt=False)


def _routine(function: F, **extra: bool) -> F:
    if numba.config.DISABLE_JIT:
        return function
    options = {"nopython": True, "_nrt": False, "no_cpython_wrapper": True, "fastmath": VECTORISE}
    return cast(F, _Routine(function, targetoptions=_OPTIONS | options | extra))


def routine(function: F) -> F:
    """Compile a function that only kernels call. It allocates nothing, and its sums vectorise."""
    return _routine(function)


def inline_routine(function: F) -> F:
    """Compile a `routine` into its callers: faster to run, and slower to compile."""
    return _routine(function, forceinline=True)


def view_routine(function: F) -> F:
    """Compile a `routine` that returns a view into a bundle, which has no references to count."""
    return _routine(function, _nrt=True, forceinline=True)
