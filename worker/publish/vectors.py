"""Turns a commit's vectors into records of the output topic."""

from edgewake.core.protocol import Vectors
from edgewake.schemas.settings import Settings
from edgewake.schemas.vectors import encode_vectors, layout_headers, output_topic, vector_key
from edgewake.worker.publish.transaction import VectorRecords


def most_record_bytes(settings: Settings, lists: bool) -> int:
    """Estimate a vector's record from above, for ids of a usual length."""
    numbers = settings.edge_dim() or settings.rank
    vector = 100 + 4 * numbers if settings.output_format == "msgpack" else 500 + 24 * numbers
    return vector + 16 * settings.publish_seen + 1500 * lists


def vector_records(settings: Settings, vectors: Vectors) -> VectorRecords:
    """A record for each vector, and a tombstone for each node that has left."""
    role, ids, rows, ts, gone, fields, layout = vectors
    keys = [vector_key(role, node) for node in ids + gone]
    values = encode_vectors(settings.output_format, role, ids, rows, ts, fields)
    headers = layout_headers(layout or {"embedding": rows.shape[1]})
    return output_topic(settings, role), keys, [*values, *[None] * len(gone)], headers
