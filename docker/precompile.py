"""Compiles the kernels for each level of CPU, into the installed package."""

import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from edgewake.core.native import precompiled
from edgewake.schemas.settings import Settings
from edgewake.worker.model import compile_kernels

Signatures = dict[str, list[tuple]]

MODELS = (
    Settings(),
    Settings(preset="paper"),
    Settings(model="tensor"),
    Settings(model="tensor", modes=["user", "item", "place"]),
)


def compile_level(signatures: Signatures) -> Signatures:
    """Only the first level's kernels are run, as this CPU may lack what the others need."""
    if not signatures:
        for settings in MODELS:
            compile_kernels(settings)
    for name, each in signatures.items():
        for signature in each:
            precompiled.KERNELS[name].compile(signature)
    precompiled.store()
    return {name: kernel.signatures for name, kernel in precompiled.KERNELS.items()}


def main() -> None:
    signatures: Signatures = {}
    for level in precompiled.LEVELS:
        # numba reads its target once, so each level takes a process.
        with (
            tempfile.TemporaryDirectory() as empty,
            ProcessPoolExecutor(1, get_context("spawn")) as process,
        ):
            os.environ.update(NUMBA_CPU_NAME=level, NUMBA_CPU_FEATURES="", NUMBA_CACHE_DIR=empty)
            signatures = process.submit(compile_level, signatures).result()
        print(f"compiled {sum(map(len, signatures.values()))} kernels for {level}", flush=True)


if __name__ == "__main__":
    main()
