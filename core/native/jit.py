"""How kernels are compiled and cached.

numba checks a cached kernel against its own file only, though it holds the machine code of its
callees too. So each kernel's qualified name, from which numba names the cache files, ends in a
hash of all of core's source: after any edit or move, no older file is even opened. numba's hook
for this, NUMBA_CACHE_LOCATOR_CLASSES, would change the caching of every library in the process.

These private parts of numba stay, and pyproject.toml caps its version for them:

    _nrt=False          no atomic reference count each time that an array is passed or sliced
    no_cpython_wrapper  no wrapper for Python where only kernels call, which shortens compiling
    no_cfunc_wrapper    likewise, for C
    CPUDispatcher       `_Routine` compiles once for all integer arguments
    JITCodeLibrary      `_Library` makes a kernel give the same floats fresh and from the cache

`structs` and `intrinsics` also emit LLVM code through `numba.core` and `numba.np.arrayobj`.
"""

import hashlib
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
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


class _Library(JITCodeLibrary):  # type: ignore[misc]
    """A kernel's machine code, which calls only its own copies of its callees.

    numba links a copy of each callee into its caller and optimises it again, which may reorder its
    sums. The copies are weak symbols, so the first that the process loaded would run. That is
    another one after compiling than after reading the cache, and the digests would differ.
    """

    def _finalize_final_module(self) -> None:
        weak = [
            each for each in self._final_module.functions if each.linkage.name == "linkonce_odr"
        ]
        for function in weak:
            function.linkage = "internal"
        super()._finalize_final_module()
        for function in weak:  # a kernel that calls this one shares the callees that both have
            function.linkage = "linkonce_odr"


class _KernelCompiler(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _Library(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


def _cached(function: F, **options: Any) -> F:
    function.__qualname__ += f"_{_source_hash()[:16]}"
    options = _OPTIONS | options | {"pipeline_class": _KernelCompiler}
    try:
        return cast(F, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # no folder is writable, so the kernel compiles at each start
        return cast(F, numba.njit(**options)(function))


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
    """Compile a `routine` that returns a view into a struct, which has no references to count."""
    return _routine(function, _nrt=True, forceinline=True)
