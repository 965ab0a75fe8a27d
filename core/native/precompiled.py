"""Kernels that were compiled ahead, for levels of CPU, as the image has them.

numba's own cache is for one model of CPU, and must be writable. These kernels are only read. One
that is not among them is compiled and cached as usual.
"""

import platform
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numba
from numba.core.caching import IndexDataCacheFile
from numba.core.compiler import CompileResult

FOLDER = Path(__file__).with_name("precompiled-kernels")

_V2 = {"crc32", "cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3"}
_V3 = _V2 | {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"}
_V4 = _V3 | {"avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"}
_X86_LEVELS = {"x86-64-v3": _V3, "x86-64-v4": _V4}

# The features that each level needs, the plainest level first. All names are LLVM's.
LEVELS = {"generic": set[str]()} | (_X86_LEVELS if platform.machine() == "x86_64" else {})

KERNELS: dict[str, Any] = {}


def best_level(features: Mapping[str, bool]) -> str:
    return [level for level, needs in LEVELS.items() if all(map(features.get, needs))][-1]


@cache
def level() -> str:
    """Return the level whose kernels this process loads."""
    return numba.config.CPU_NAME or best_level(llvm.get_host_cpu_features())


def _file(name: str) -> Any:
    return IndexDataCacheFile(str(FOLDER / level()), name, source_stamp=None)


class _Cache:
    """Stands before a kernel's own cache."""

    def __init__(self, name: str, own: Any) -> None:
        self._name, self._own = name, own

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own, name)

    def load_overload(self, signature: Any, context: Any) -> Any:
        if FOLDER.is_dir() and (stored := _file(self._name).load(signature)):
            context.refresh()
            return CompileResult._rebuild(context, *stored)
        return self._own.load_overload(signature, context)


def register(kernel: Any) -> None:
    """Let a kernel load its precompiled code. Its qualified name must change with its source."""
    name = f"{kernel.__module__}.{kernel.__qualname__}"
    KERNELS[name], kernel._cache = kernel, _Cache(name, kernel._cache)


def store() -> None:
    """Store what this process has compiled. NUMBA_CPU_NAME must name the level."""
    (FOLDER / level()).mkdir(parents=True)
    for name, kernel in KERNELS.items():
        for signature, result in kernel.overloads.items():
            _file(name).save(signature, result._reduce())
