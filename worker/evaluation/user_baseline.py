"""A user's file as a baseline, with an account of how well its ids match those of the events."""

from pathlib import Path

import click

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.settings import Settings
from edgewake.schemas.values import quote
from edgewake.worker.evaluation.baselines import Scored
from edgewake.worker.evaluation.figures import FileSummary, IdMatch
from edgewake.worker.evaluation.timeline import Query, Timeline
from edgewake.worker.evaluation.user_recommendations import UserRecommendations
from edgewake.worker.evaluation.user_vectors import UserVectors, holds_vectors

EXAMPLES = 3


class UserBaseline:
    """Vectors or recommendations. Raises EdgewakeError if the file is bad, or fits no event."""

    def __init__(self, path: Path, timeline: Timeline, settings: Settings, timed: bool) -> None:
        self._path = path
        self._file = (
            UserVectors(path, timeline)
            if holds_vectors(path)
            else UserRecommendations(path, timeline, settings)
        )
        if self._file.timed and not timed:
            raise EdgewakeError(f"{path} has times and the events have none; drop its column ts")
        self._src = self._match("src", timeline.src_nodes.ids)
        self._dst = self._match("dst", timeline.dst_nodes.ids)
        self._answered = 0

    def recommend(self, query: Query) -> Scored | None:
        scored = self._file.recommend(query)
        self._answered += scored is not None
        return scored

    def summary(self) -> FileSummary:
        """Say what the file holds, and how many of the queries so far it answered."""
        name, file = click.format_filename(self._path.name), self._file
        return FileSummary(name, file.kind, file.timed, self._src, self._dst, self._answered)

    def _match(self, role: str, in_events: list[str]) -> IdMatch:
        ids, known = self._file.ids[role], set(in_events)
        unmatched = [name for name in ids if name not in known]
        if len(unmatched) == len(ids):
            raise EdgewakeError(
                f"{self._path}: none of its {role} ids is in the events; it has ids such as "
                f"{quote(ids[0])}, and the events such as {quote(in_events[0])}"
            )
        return IdMatch(len(ids), len(unmatched), unmatched[:EXAMPLES])
