"""Reads published vectors back from the output topic once, for a command."""

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.settings import Settings
from edgewake.worker.kafka.topics import Topics
from edgewake.worker.output.following import OutputFollower
from edgewake.worker.output.vector_index import Table


def wait_for_vectors(follower: OutputFollower, settings: Settings) -> None:
    """Block until all that is committed now has been read. Raises EdgewakeError if that is none."""
    follower.wait_until_caught_up()
    if not follower.counts():
        raise EdgewakeError(f"{' and '.join(Topics.of(settings).outputs)} holds no vectors yet")


def read_published(settings: Settings) -> dict[str, Table]:
    """Read all that is committed to the deployment's output topics now."""
    with OutputFollower(settings) as follower:
        wait_for_vectors(follower, settings)
        return follower.tables()
