"""Ranks published vectors for one node."""

from collections.abc import Mapping

from edgewake.schemas.errors import EdgewakeError
from edgewake.worker.output.published import Table
from edgewake.worker.output.similarity import similarity_tables


def best_matches(
    tables: Mapping[str, Table], node: str, similar: str | None, top: int
) -> list[tuple[str, float]]:
    """Return a src's best dst by score; or, within the role `similar`, the nearest by cosine.

    Raises EdgewakeError for a role or a node that is not published.
    """
    role = similar or "src"
    if role not in tables or not (similar or "dst" in tables):
        raise EdgewakeError(f"the published roles are {', '.join(tables)}; use --similar with one")
    table = tables[role]
    if node not in table.ids:
        others = [other for other in tables if node in tables[other].ids]
        hint = f"; for the {others[0]} of that id, use --similar {others[0]}" if others else ""
        raise EdgewakeError(f"no vector is published for the {role} {node!r}{hint}")
    if similar:
        return similarity_tables(tables)[role].similar(node, top)
    return tables["dst"].top(table.rows[table.ids.index(node)], top)
