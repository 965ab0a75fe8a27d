"""What a model holds, read through its public methods. The release's Python runs this too."""

from edgewake.core import TensorModel


def contents(model) -> dict:
    """Return each role's vectors by id, as float32 bytes, and the sorted [src, dst, count]."""
    if isinstance(model, TensorModel):
        rows = {mode: model.vectors(mode, model.ids(mode)) for mode in model.modes}
        edges = []
    else:
        rows = {
            "src": model.src_vectors(model.ids("src")),
            "dst": model.dst_vectors(model.ids("dst")),
        }
        edges = [[src, dst, int(count)] for src, dst, count in zip(*model.edges(), strict=True)]
    vectors = {
        role: {node: row.tobytes() for node, row in zip(model.ids(role), table, strict=True)}
        for role, table in rows.items()
    }
    return {"vectors": vectors, "edges": sorted(edges)}
