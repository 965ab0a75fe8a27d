"""Fills numba's cache before the tests, so that their many processes do not each compile."""

from concurrent.futures import ProcessPoolExecutor

from edgewake.schemas.settings import Settings
from edgewake.worker.models.factory import compile_kernels

# Models that share kernels compile one after the other.
FAMILIES = (
    (Settings(publish_seen=1), Settings(preset="paper")),
    (Settings(model="tensor", modes=["user", "item", "place"]),),
)


def compile_family(family: tuple[Settings, ...]) -> None:
    for settings in family:
        compile_kernels(settings)


if __name__ == "__main__":
    with ProcessPoolExecutor(len(FAMILIES)) as pool:
        list(pool.map(compile_family, FAMILIES))
