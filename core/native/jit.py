"""The decorators for kernels and routines, and how kernels are cached.

numba checks a cached kernel against its own file only, though it holds the machine code of its
callees too. So each kernel's qualified name, from which numba names the cache files, ends in a
hash of all of core's source: after any edit or move, no older file is even opened. numba's hook
for this, NUMBA_CACHE_LOCATOR_CLASSES, would change the caching of every library in the process.

These private parts of numba stay, and pyproject.toml caps its version for them:

    _nrt=False          no atomic reference count each time that an array is passed or sliced
    no_cpython_wrapper  no wrapper for Python where only kernels call, which shortens compiling
    no_cfunc_wrapper    likewise, for C

So do those that `pipeline` overrides, and the cache's files that `precompiled` reads. `structs`
and `intrinsics` also emit LLVM code through `numba.core`.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

from edgewake.core.native import precompiled
from edgewake.core.native.pipeline import KernelCompiler, Routine, RoutineCompiler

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


def _cached(function: F, **options: Any) -> F:
    if numba.config.DISABLE_JIT:
        return function
    function.__qualname__ += f"_{_source_hash()[:16]}"
    compiled = numba.njit(**_OPTIONS | options, pipeline_class=KernelCompiler)(function)
    with suppress(RuntimeError):  # no folder is writable, so the kernel compiles at each start
        compiled.enable_caching()
    precompiled.register(compiled)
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
    options = _OPTIONS | options | extra
    return cast(F, Routine(function, targetoptions=options, pipeline_class=RoutineCompiler))


def routine(function: F) -> F:
    """Compile a function that only kernels call. It allocates nothing, and its sums vectorise."""
    return _routine(function)


def inline_routine(function: F) -> F:
    """Compile a `routine` into its callers: faster to run, and slower to compile."""
    return _routine(function, forceinline=True)


def view_routine(function: F) -> F:
    """Compile a `routine` that returns a view into a struct, which has no references to count."""
    return _routine(function, _nrt=True, forceinline=True)
