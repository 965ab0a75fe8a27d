"""Finds the similarity vectors in published vectors, by the rule in docs/serving.md."""

from collections.abc import Mapping

from edgewake.worker.output.vector_index import Floats, Table


def similarity_part(rows: Mapping[str, Floats]) -> slice:
    """Given each role's vectors, return the part of a vector whose cosine means "alike"."""
    dst = rows.get("dst")
    if dst is not None and rows.keys() <= {"src", "dst"} and (dst[:, -1] == 1).all():
        return slice(dst.shape[1] // 4)
    return slice(None)


def similarity_tables(tables: Mapping[str, Table]) -> dict[str, Table]:
    """Cut every role's vectors to that part."""
    part = similarity_part({role: table.rows for role, table in tables.items()})
    return {role: table._replace(rows=table.rows[:, part]) for role, table in tables.items()}
