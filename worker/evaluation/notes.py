"""What a reader must know before trusting an evaluation's figures."""

from collections.abc import Iterator

from edgewake.schemas.values import quote
from edgewake.worker.evaluation.figures import AlsSummary, Evaluation, FileSummary
from edgewake.worker.evaluation.timeline import COARSE_SRC

NO_ALS = (
    "ALS was not compared. To add it, install edgewake with its extra `als`, "
    'as in pip install ".[als]".'
)


def write_notes(evaluation: Evaluation, als_wanted: bool) -> list[str]:
    """Return a paragraph for each baseline that needs one, for signals, and for shuffled events."""
    notes = []
    queries = evaluation.overall.queries
    if shuffled := evaluation.protocol.shuffled_events:
        notes.append(
            f"The times are coarse: {shuffled:,} events have a timestamp that over {COARSE_SRC} "
            "src share, and were taken in a random order within it. Give finer times if you can."
        )
    if evaluation.signals:
        counts = ", ".join(f"{count:,} {op}" for op, count in evaluation.signals.items())
        notes.append(f"Signals among the events: {counts}. See no-signals for what they earn.")
    if dislikes := evaluation.dislikes:
        notes.append(
            f"Of an add and a dislike that a src made in a row, the added dst had the higher score "
            f"in {dislikes.model:.1%} of {dislikes.pairs:,} pairs, and with no signals in "
            f"{dislikes.no_signals:.1%} (the gap is ±{2 * dislikes.error:.1%})."
        )
    if evaluation.als:
        notes.append(" ".join(_about_als(evaluation.als, queries)))
    elif als_wanted:
        notes.append(NO_ALS)
    for method, file in evaluation.files.items():
        notes.append(" ".join(_about_file(method, file, queries)))
    return notes


def _about_als(als: AlsSummary, queries: int) -> Iterator[str]:
    yield f"als knew the src of {als.answered:,} of {queries:,} queries; any others got trending."
    if not als.nightly:
        yield "The events have no times, or span under a day, so it was retrained by their count."
    if als.updates:
        yield (
            f"To save time, it was trained from scratch on {als.trainings:,} nights, and on "
            f"{als.updates:,} others only the src and dst with new events were fitted again, "
            "which ranks slightly worse."
        )


def _about_file(method: str, file: FileSummary, queries: int) -> Iterator[str]:
    yield f"{method} answered {file.answered:,} of {queries:,} queries; any others got trending."
    for role, match in (("src", file.src), ("dst", file.dst)):
        if match.unmatched:
            yield (
                f"No event has {match.unmatched:,} of its {match.ids:,} {role} ids, such as "
                f"{', '.join(map(quote, match.examples))}."
            )
    if not file.timed:
        yield "If it was made from these events, it has seen the answers, and scores too high."
