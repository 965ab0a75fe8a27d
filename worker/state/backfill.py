"""The range of a replay, and the rules that keep replays and live workers apart."""

from collections.abc import Mapping
from datetime import datetime

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.stored.manifest import Replay, ShardManifest
from edgewake.worker.kafka.offsets import OffsetReader
from edgewake.worker.kafka.topics import Layout

REPLAYING = "replaying"  # the metadata on the group's offsets while a replay is unfinished

# One offset for all partitions, one for each, a time, or the topic's own start or end.
Bound = int | dict[int, int] | datetime | None


def describe_request(start: Bound, end: Bound) -> str:
    return f"from {_describe(start) or 'the start'} to {_describe(end) or 'the end'}"


def plan_replay(reader: OffsetReader, layout: Layout, start: Bound, end: Bound) -> Replay:
    """Turn the bounds into offsets. Raises EdgewakeError for an offset that the topic lacks."""
    topic = layout.topics.input
    spans = reader.spans((topic, number) for number in range(layout.input_partitions))
    firsts = {number: span.start for (_, number), span in spans.items()}
    lasts = {number: span.end for (_, number), span in spans.items()}
    starts = firsts if start is None else _offsets(reader, topic, start, lasts)
    ends = lasts if end is None else _offsets(reader, topic, end, lasts)
    for number, offset in starts.items():
        if offset < firsts[number]:
            raise EdgewakeError(
                f"partition {number} of {topic} now starts at {firsts[number]}, after offset "
                f"{offset}; give a later offset, or none to start at the earliest"
            )
        if offset > ends[number]:
            raise EdgewakeError(f"the replay would end before it starts in partition {number}")
    return Replay(describe_request(start, end), starts, ends)


def stored_replay(manifests: Mapping[int, ShardManifest], name: str, request: str) -> Replay | None:
    """Return this request's earlier progress, if any. Raises if the name serves anything else."""
    for manifest in manifests.values():
        if manifest.replay is None:
            raise EdgewakeError(
                f"{name} is a live deployment, which a replay never touches; give another --name"
            )
        if manifest.replay.request != request:
            raise EdgewakeError(
                f"{name} holds a replay {manifest.replay.request}, not {request}; "
                "give the same range, or another --name"
            )
    return next((manifest.replay for manifest in manifests.values()), None)


def unfinished_replay(name: str) -> EdgewakeError:
    return EdgewakeError(
        f"the replay into {name} is not finished; let it end, or resume it with `edgewake replay`"
    )


def _describe(bound: Bound) -> str:
    if isinstance(bound, datetime):
        return bound.isoformat()
    if isinstance(bound, dict):
        return "offsets " + ",".join(f"{number}:{bound[number]}" for number in sorted(bound))
    return "" if bound is None else f"offset {bound}"


def _offsets(
    reader: OffsetReader, topic: str, bound: int | dict[int, int] | datetime, lasts: dict[int, int]
) -> dict[int, int]:
    if isinstance(bound, datetime):
        found = reader.offsets_at(((topic, number) for number in lasts), bound.timestamp())
        return {number: found.get((topic, number), last) for number, last in lasts.items()}
    if isinstance(bound, int):
        if bound > max(lasts.values()):
            raise EdgewakeError(f"no partition of {topic} reaches offset {bound}")
        return {number: min(bound, last) for number, last in lasts.items()}
    if bound.keys() != lasts.keys():
        raise EdgewakeError(f"give an offset for each partition of {topic}: 0 to {len(lasts) - 1}")
    for number, last in lasts.items():
        if bound[number] > last:
            raise EdgewakeError(
                f"partition {number} of {topic} ends at {last}, not {bound[number]}"
            )
    return bound
