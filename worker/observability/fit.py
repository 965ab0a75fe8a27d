"""The tensor model's live fit on the latest tuples."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import structlog

from edgewake.core import TensorModel
from edgewake.core.tensor.fit import Numbering, explained, summed
from edgewake.core.tensor.words import words_of
from edgewake.schemas.events import TextEvent, nodes_of
from edgewake.worker.observability.metrics import LOG_EVERY
from edgewake.worker.observability.quality import Quality

log = structlog.get_logger()

WINDOW = 10_000  # events
TEXT_WINDOW = 200_000  # characters
FEWEST = 100  # tuples, for a figure


class LiveFit:
    """Says what share of the latest tuples' tensor the model explains, having learned them."""

    def __init__(self, model: TensorModel, clock: Callable[[], float]) -> None:
        self._model, self._clock = model, clock
        self._recent: deque[Any] = deque(maxlen=WINDOW)
        self._warn_at = -math.inf

    def observe(self, events: Sequence[Any]) -> None:
        """Take a batch of events, and forget those that name what it erases."""
        self._recent.extend(events[-WINDOW:])
        if erased := {nodes_of(one)[0][1] for one in events if one.erases}:
            kept = (one for one in self._recent if erased.isdisjoint(_ids(one)))
            self._recent = deque(kept, WINDOW)
        if isinstance(events[0], TextEvent):
            length = sum(len(one.text) for one in self._recent)
            while length > TEXT_WINDOW and len(self._recent) > 1:
                length -= len(self._recent.popleft().text)

    def read(self) -> Quality:
        """Return the figure, and warn now and then while it is below zero."""
        numbering = Numbering(self._model)
        entries = numbering.entries(list(self._recent)) if self._recent else None
        if entries is None or len(entries.values) < FEWEST:
            return Quality()
        fit = explained(summed(entries), numbering.factors(), self._model.square_norm())
        if fit < 0 and (now := self._clock()) >= self._warn_at:
            self._warn_at = now + LOG_EVERY
            log.warning(
                "the model fits the latest tuples worse than zeros would",
                fit=round(fit, 3),
                hint="if the stream changes, set `min_step_size`; see `edgewake evaluate`",
            )
        return Quality(fit={"recent": fit})


def _ids(event: Any) -> Sequence[str]:
    return words_of(event.text) if isinstance(event, TextEvent) else event.ids
