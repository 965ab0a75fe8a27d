import pytest

from edgewake.core import EdgeLedger, Ownership
from edgewake.core.edge.publishing import SWEEP_SLICE
from tests.core.edge.edge_streams import ERASE_DST, latest_dst_of, mixed, stream_of, with_signals
from tests.core.invariants import DRIFT, Topics


def listing(**settings):
    return EdgeLedger(Ownership(), drift=DRIFT, seen=5, **settings)


@pytest.mark.parametrize("limits", [{}, {"edge_ttl": 300, "node_ttl": 500}, {"max_nodes": 150}])
def test_the_published_lists_end_as_the_latest_edges_through_restarts(limits):
    topics, stream = Topics(), with_signals(mixed(3000, ops=(0.9, 0.05, 0.01, 0.04)))
    for start in range(0, 3000, 100):
        if start % 300 == 0:
            ledger = topics.restore(listing(**limits))
        ledger.apply(*stream.take(slice(start, start + 100)))
        topics.commit(ledger)
    topics.settle(ledger)
    assert topics.seen == latest_dst_of(ledger.model, 5)


@pytest.mark.parametrize("chunk", ["open", "closed"])
def test_an_erased_hub_leaves_every_list_over_several_commits_and_restarts(chunk):
    topics, readers = Topics(), [f"u{i}" for i in range(3 * SWEEP_SLICE)]
    ledger = topics.restore(listing())
    for dst in [f"a{j}" for j in range(7 * (chunk == "closed"))] + ["secret", "last"]:
        ledger.apply(*stream_of(readers, [dst] * len(readers)))
    topics.settle(ledger)
    assert all("secret" in seen for seen in topics.seen.values())
    ledger.apply(*stream_of([""], ["secret"], op=ERASE_DST))
    assert len(topics.commit(ledger).vectors[0].ids) <= SWEEP_SLICE
    topics.settle(topics.restore(listing()))
    assert not any("secret" in seen for seen in topics.seen.values())
