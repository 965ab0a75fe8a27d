"""All that the loop knows of a model."""

from collections.abc import Sequence
from typing import Any, Protocol

from edgewake.core.protocol import BeforeKernel, ModelState
from edgewake.schemas.events import Event


class Learner(Protocol):
    """Feeds one kind of event to a model, whose state the loop sees through `state`."""

    @property
    def state(self) -> ModelState: ...

    @property
    def event_type(self) -> type[Event]: ...

    def route(self, events: list[Any]) -> tuple[list[Any], dict[int, list[Event]]]:
        """Split input events into those to learn here and, by shard, those to forward."""

    def learn(self, events: Sequence[Any], before_kernel: BeforeKernel = None) -> int:
        """Learn events that are at home here, in order. Return the training steps taken."""

    def quality(self) -> dict[str, float]:
        """Return the recent MRR by ranker, or nothing if the model does not rank."""
