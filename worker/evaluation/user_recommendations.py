"""Reads a user's own recommendations, a table of src, dst and rank or score, as a baseline."""

import bisect
import math
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from edgewake.schemas.errors import BadRecord, EdgewakeError
from edgewake.schemas.settings import Settings
from edgewake.schemas.values import quote, to_id, to_seconds
from edgewake.worker.evaluation.baselines import Scored
from edgewake.worker.evaluation.timeline import Query, Timeline
from edgewake.worker.input.files.formats import open_source
from edgewake.worker.input.files.source import Source

SIGNS = {"rank": -1, "score": 1}  # the lowest rank comes first, and the highest score
LAYOUT = "recommendations need the columns src, dst, rank or score, and maybe ts (as 2024-12-31)"

Lists = dict[str, dict[float, dict[str, float]]]  # scores by src, starting time and dst


class UserRecommendations:
    """The rows with one src and time are a list, which holds from then until the src's next.

    Raises EdgewakeError for a bad file.
    """

    kind = "recommendations"

    def __init__(self, path: Path, timeline: Timeline, settings: Settings) -> None:
        with ExitStack() as stack:
            source, column = _open(path, settings, stack)
            self.timed = source.timed
            self._lists = _read_lists(path, source, column)
        self._starts = {src: sorted(lists) for src, lists in self._lists.items()}
        listed = (dst for lists in self._lists.values() for one in lists.values() for dst in one)
        self.ids = {"src": list(self._lists), "dst": list(dict.fromkeys(listed))}
        self._timeline = timeline
        self._numbers: dict[str, list[int]] = defaultdict(list)  # several, after an erasure
        for number, name in enumerate(timeline.dst_nodes.ids):
            self._numbers[name].append(number)

    def recommend(self, query: Query) -> Scored | None:
        event = self._timeline.events[query.at]
        starts = self._starts.get(event.src, [])
        if not (begun := bisect.bisect_right(starts, event.ts)):
            return None
        listed = self._lists[event.src][starts[begun - 1]]
        scores = {n: score for dst, score in listed.items() for n in self._numbers.get(dst, ())}
        # Only the order counts, and scores of very different sizes would be rounded together.
        order = np.unique(list(scores.values()), return_inverse=True)[1]
        return Scored(np.array(list(scores), np.intp), order.astype(np.float64))


def _open(path: Path, settings: Settings, stack: ExitStack) -> tuple[Source, str]:
    """Open the table as a file of events whose weight is the rank, or else the score.

    That reader's remedies name settings, which apply to the events alone, so they are replaced.
    """
    for column in SIGNS:
        plain = Settings.model_construct(
            weight_field=column, op_field="", ts_unit=settings.ts_unit, encoding=settings.encoding
        )
        try:
            source = stack.enter_context(open_source(path, plain))
        except EdgewakeError as error:
            if "`weight_field`" in str(error):
                continue
            if "_field`" in str(error):
                raise EdgewakeError(f"{str(error).rpartition('; ')[0]}; {LAYOUT}") from None
            raise
        rows = (record for _, record in source.rows())
        if any(not isinstance(row, dict) or row.get(column) is not None for row in rows):
            return source, column
    raise EdgewakeError(f"{path} has no row with a rank or a score; {LAYOUT}")


def _read_lists(path: Path, source: Source, column: str) -> Lists:
    lists: Lists = {}
    for number, record in source.rows():
        try:
            if isinstance(record, BadRecord):
                raise record
            if not isinstance(record, dict):
                raise BadRecord(f"the value is not an object: {quote(record)}", "")
            src, dst = (to_id(record.get(role), role, "") for role in ("src", "dst"))
            start = to_seconds(record.get("ts"), source.mapper.ts_unit, -1) if source.timed else 0
            listed = lists.setdefault(src, {}).setdefault(start, {})
            if dst in listed:
                remedy = "keep one, or give each list its time in a column ts"
                raise BadRecord(f"{quote(dst)} is listed twice for {quote(src)}; {remedy}", "")
            listed[dst] = SIGNS[column] * _to_number(record.get(column), column)
        except BadRecord as error:
            raise EdgewakeError(f"{path}, {source.unit} {number}: {error.reason}") from None
    if not lists:
        raise EdgewakeError(f"{path} holds no recommendations")
    return lists


def _to_number(value: Any, column: str) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise BadRecord(f"the {column} is not a finite number such as 12.5: {quote(value)}", "")
    return number
