"""Sets up events on a dst that has just left its home."""

from tests.core.edge.edge_streams import stream_of
from tests.core.edge.replication.memory_group import A


def expire_at_home(group):
    """Return a src of B's, and a dst that has left A though B has yet to hear of that.

    Nor has B followed the last row of that dst.
    """
    src, dst = group.id_in(1, "reader"), group.id_in(0, "old")
    group.apply(stream_of([src], [dst]))
    group.settle()
    group.apply(stream_of([group.id_in(0, "last")], [dst]))
    group.commit(A)
    others = [group.id_in(0, f"v{n}-") for n in range(40)]
    group.apply(stream_of(others, [group.id_in(0, "new")] * 40, ts=1000.0))
    group.commit(A)
    assert ("dst", dst) not in group.topics.output
    return src, dst


def send(group, *events):
    for op, src, dst in events:
        group.apply(stream_of([src], [dst], 1001.0, op))


def edges_to(group, dst):
    return {src: adds for (src, one), adds in group.edges().items() if one == dst}
