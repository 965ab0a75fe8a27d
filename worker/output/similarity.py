"""Finds the similarity vectors in published vectors, by the rule in docs/serving.md."""

from collections.abc import Mapping

from edgewake.worker.output.published import Table


def similarity_tables(tables: Mapping[str, Table]) -> dict[str, Table]:
    """Cut every role's vectors to the part whose cosine means "alike"."""
    is_default_preset = tables.keys() <= {"src", "dst"} and _ends_in_one(tables.get("dst"))
    if not is_default_preset:
        return dict(tables)
    quarter = tables["dst"].rows.shape[1] // 4
    return {role: table._replace(rows=table.rows[:, :quarter]) for role, table in tables.items()}


def _ends_in_one(table: Table | None) -> bool:
    return table is not None and bool((table.rows[:, -1] == 1).all())
