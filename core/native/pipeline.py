"""How numba turns kernels and routines into machine code.

Left alone, numba optimises each function together with copies of all that it calls, and makes
machine code of the lot. A routine six calls deep is then compiled seven times, and only the
kernel's copy runs. Here a routine stays LLVM code, and each kernel is optimised once, as a whole.

numba has no public way to do this, so pyproject.toml caps its version.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import llvmlite.binding as llvm
import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher
from numba.core.typed_passes import NopythonRewrites
from numba.core.types.functions import BaseFunction
from numba.core.untyped_passes import InlineClosureLikes


class _Library(JITCodeLibrary):  # type: ignore[misc]
    """The LLVM code of one function."""

    def _optimize_functions(self, module: Any) -> None:
        """Only tidy up, as the kernel's passes follow."""
        module.data_layout = self.codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                passes, builder = self.codegen._function_pass_manager(opt=1)
                passes.run(function, builder)


class _RoutineLibrary(_Library):
    def finalize(self) -> None:
        self._finalized = True


class _KernelLibrary(_Library):
    def finalize(self) -> None:
        # The linker takes only what is called so far, so each caller goes before its callees.
        self._linking_libraries = list(reversed(_callees_first(self, {})))
        super().finalize()

    def _finalize_final_module(self) -> None:
        """Make a kernel call only its own copies of routines.

        Two copies may order their sums differently. As weak symbols, the first that the process
        loaded would serve all kernels, and floats would differ fresh and from the cache.
        """
        for function in self._final_module.functions:
            if function.linkage.name == "linkonce_odr":
                function.linkage = "internal"
        super()._finalize_final_module()


class _LeanKernelLibrary(_KernelLibrary):
    def _optimize_final_module(self) -> None:
        """Skip numba's round for reference counts. Loops are short, so unrolling gains nothing."""
        tuning = llvm.create_pipeline_tuning_options(speed_level=2)
        tuning.loop_unrolling = tuning.loop_interleaving = False
        tuning.loop_vectorization = tuning.slp_vectorization = True
        builder = llvm.create_pass_builder(self.codegen._tm, tuning)
        builder.getModulePassManager().run(self._final_module, builder)


def _callees_first(library: Any, found: dict[Any, None]) -> dict[Any, None]:
    """Add to `found` the libraries that one needs, each after those that it needs in turn."""
    for callee in library._linking_libraries:
        if callee not in found:
            if isinstance(callee, _RoutineLibrary):
                _callees_first(callee, found)
            found[callee] = None
    return found


_find_call_type = BaseFunction.get_call_type
_CALL_TYPES: dict[Any, Any] = {}


def _remembered_call_type(function: Any, context: Any, args: Any, kws: Any) -> Any:
    """Type `int64 + int64` once: numba tries dozens of templates, each time that it meets one."""
    key = function, tuple(args), tuple(dict(kws).items())
    if (signature := _CALL_TYPES.get(key)) is None:
        signature = _find_call_type(function, context, args, kws)
        # Any other is an overload in Python, which is compiled for its caller's options.
        if function.get_impl_key(signature) is function.typing_key:
            _CALL_TYPES[key] = signature
    return signature


@contextmanager
def _shortcuts() -> Iterator[None]:
    """numba's lock is held, so no other library's function compiles meanwhile."""
    collecting = gc.isenabled()
    gc.disable()  # compiling makes millions of objects, and keeps many
    functions: Any = BaseFunction
    before, functions.get_call_type = functions.get_call_type, _remembered_call_type
    try:
        yield
    finally:
        functions.get_call_type = before
        if collecting:
            gc.enable()


class KernelCompiler(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Any) -> Any:
        library = _KernelLibrary if self.state.flags.nrt else _LeanKernelLibrary
        self.state.library = library(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        with _shortcuts():
            return super().compile_extra(function)


class RoutineCompiler(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _RoutineLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.flags.no_compile = True
        return super().compile_extra(function)

    def define_pipelines(self) -> list[Any]:
        """Leave out the passes for closures and array expressions, which allocate."""
        [pipeline] = super().define_pipelines()
        needless = (InlineClosureLikes, NopythonRewrites)
        pipeline.passes = [each for each in pipeline.passes if each[0] not in needless]
        return [pipeline]


def _widened(kind: Any) -> Any:
    """Spare numba from compiling once more for each constant and each width of integer."""
    kind = numba.types.unliteral(kind)
    return numba.int64 if isinstance(kind, numba.types.Integer) and kind.bitwidth < 64 else kind


class Routine(CPUDispatcher):  # type: ignore[misc]
    """A function with no machine code of its own, which only `jit`'s kernels can call."""

    def __call__(self, *args: Any) -> Any:
        raise TypeError(f"only kernels can call {self.__name__}")

    def get_call_template(self, args: tuple[Any, ...], kws: dict[str, Any]) -> Any:
        return super().get_call_template(tuple(map(_widened, args)), kws)

    def compile(self, args: tuple[Any, ...]) -> None:
        """Called while a kernel compiles, for each call that numba types."""
        if args not in self.overloads:
            result = self._compiler.compile(args, None)
            key = result.library  # numba finds a callee by its entry point, and this has none
            self.targetctx.insert_user_function(key, result.fndesc, [result.library])
            self.overloads[args] = result._replace(entry_point=key)
