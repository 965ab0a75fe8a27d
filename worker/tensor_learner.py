"""Feeds tuples or texts to the tensor model."""

from collections.abc import Iterator, Sequence
from typing import Any

from edgewake.core import TensorLedger, TensorModel
from edgewake.core.ledger import Ownership
from edgewake.core.tensor.ledger import SHARD
from edgewake.core.tensor.words import split_words
from edgewake.schemas.events import Event, TextEvent
from edgewake.schemas.settings import Settings

TENSOR_OPTIONS = {"modes", "rank", "seed", "step_entries", "min_step_size", "l2", "max_nodes"}
LONGEST_MAILED_TEXT = 50_000  # characters; these, or a passage's words, stay under 256 KiB
PASSAGE_TRIPLETS = 1_000


class TensorLearner:
    """A `Learner` for the one shard. A worker that stands by forwards the input that it reads."""

    def __init__(self, ledger: TensorLedger, ownership: Ownership) -> None:
        self.ledger = ledger
        self._stands_by = SHARD not in ownership.owned

    def route(self, events: list[Event]) -> tuple[list[Event], dict[int, list[Event]]]:
        if not (self._stands_by and events):
            return events, {}
        return [], {SHARD: [part for event in events for part in _fit_for_mail(event)]}

    def learn(self, events: Sequence[Event]) -> int:
        before = self.ledger.model.steps
        learn_events(self.ledger.model, events)
        return self.ledger.model.steps - before

    def quality(self) -> dict[str, float]:
        return {}


def tensor_options(settings: Settings) -> dict[str, Any]:
    """The keywords that `TensorModel` and `TensorLedger` share."""
    return settings.model_dump(include=TENSOR_OPTIONS)


def learn_events(model: TensorModel, events: Sequence[Any]) -> None:
    """Learn events that are all texts or all tuples."""
    if not events:
        return
    ts, weights = [event.ts for event in events], [event.weight for event in events]
    if isinstance(events[0], TextEvent):
        model.learn_texts([event.text for event in events], ts, weights)
    else:
        model.learn(list(zip(*(event.ids for event in events), strict=True)), ts, weights)


def _fit_for_mail(event: Event) -> Iterator[Event]:
    """Cut a long text into passages that overlap by two words, and so hold the same triplets."""
    if not isinstance(event, TextEvent) or len(event.text) <= LONGEST_MAILED_TEXT:
        yield event
        return
    words = split_words(event.text)
    for start in range(0, len(words) - 2, PASSAGE_TRIPLETS):
        passage = " ".join(words[start : start + PASSAGE_TRIPLETS + 2])
        yield TextEvent(passage, event.ts, event.weight)
