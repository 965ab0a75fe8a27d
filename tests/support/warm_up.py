"""Fills the caches of numba, pytest and the JVM, so that the tests' many processes need not."""

import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

from edgewake.schemas.settings import Settings
from edgewake.worker.model import compile_kernels
from tests.support.broker import archive_classes

# Models that share kernels compile one after the other.
FAMILIES = (
    (Settings(), Settings(preset="paper")),
    (Settings(model="tensor", modes=["user", "item", "place"]), Settings(model="tensor")),
)


def compile_family(family: tuple[Settings, ...]) -> None:
    for settings in family:
        compile_kernels(settings)


if __name__ == "__main__":
    with ProcessPoolExecutor(len(FAMILIES)) as pool:
        compiling = pool.map(compile_family, FAMILIES)
        collect = [sys.executable, "-m", "pytest", "--collect-only"]
        subprocess.run(collect, stdout=subprocess.DEVNULL)  # the run itself reports any error
        archive_classes()
        list(compiling)
