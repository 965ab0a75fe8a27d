import pytest

from edgewake.core.edge.publishing import SWEEP_SLICE
from edgewake.core.edge.worker_model import WorkerEdgeModel
from edgewake.core.protocol import Ownership
from tests.core.edge.edge_streams import ERASE_DST, latest_dst_of, mixed, stream_of, with_signals
from tests.core.invariants import DRIFT, Topics


def listing(**settings):
    return WorkerEdgeModel(Ownership(), drift=DRIFT, seen=5, **settings)


@pytest.mark.parametrize("limits", [{}, {"edge_ttl": 300, "node_ttl": 500}, {"max_nodes": 150}])
def test_the_published_lists_end_as_the_latest_edges_through_restarts(limits):
    topics, stream = Topics(), with_signals(mixed(3000, ops=(0.9, 0.05, 0.01, 0.04)))
    for start in range(0, 3000, 100):
        if start % 300 == 0:
            model = topics.restore(listing(**limits))
        model.apply(stream.take(slice(start, start + 100)).events())
        topics.commit(model)
    topics.settle(model)
    assert topics.field("src", "seen") == latest_dst_of(model, 5)


@pytest.mark.parametrize("chunk", ["open", "closed"])
def test_an_erased_hub_leaves_every_list_over_several_commits_and_restarts(chunk):
    topics, readers = Topics(), [f"u{i}" for i in range(3 * SWEEP_SLICE)]
    model = topics.restore(listing())
    for dst in [f"a{j}" for j in range(7 * (chunk == "closed"))] + ["secret", "last"]:
        model.apply(stream_of(readers, [dst] * len(readers)).events())
    topics.settle(model)
    assert all("secret" in seen for seen in topics.field("src", "seen").values())
    model.apply(stream_of([""], ["secret"], op=ERASE_DST).events())
    assert len(topics.commit(model).vectors[0].ids) <= SWEEP_SLICE
    topics.settle(topics.restore(listing()))
    assert not any("secret" in seen for seen in topics.field("src", "seen").values())
