"""Recommendations in an application's own process, from the published vectors."""

from edgewake.schemas.settings import Settings
from edgewake.worker.serving.follower import OutputFollower
from edgewake.worker.serving.shelves import Shelves

__all__ = ["Recommender", "Settings"]


class Recommender(OutputFollower, Shelves):
    """Follows a deployment's output topics in the background, and ranks exactly, in memory.

    Any number of threads may call it. Its queries never wait for Kafka. They raise EdgewakeError
    unless it is `caught_up`.
    """

    def __init__(self, settings: Settings) -> None:
        Shelves.__init__(self, self.current)
        OutputFollower.__init__(self, settings, keeps_signs=False)
