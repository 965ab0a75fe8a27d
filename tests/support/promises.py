"""Checks of the promises, made from what a deployment has committed to Kafka."""

from collections import defaultdict

import numpy as np

from edgewake.schemas.stored.changelog import BLOCK, ENTRY, numbered_key
from edgewake.schemas.stored.manifest import MANIFEST_KEY, decode_manifest, decode_manifests
from edgewake.schemas.vectors import Packed, decode_vector, floats
from edgewake.worker.serving.follower import read_published
from edgewake.worker.store.committed import CommittedState
from edgewake.worker.store.loading import named_blocks
from tests.support.click_stream import edges_after
from tests.support.deployments import Deployment
from tests.support.waiting import eventually


def check_promises(deployment: Deployment, released: int = 0) -> CommittedState:
    """Wait for an edge model's workers to catch up, and make every check. Return the state.

    `released` is as for `edges_after`.
    """
    deployment.wait_until_caught_up()

    def check() -> CommittedState:
        snapshot = deployment.snapshot()
        check_applied_once(deployment, snapshot, released)
        check_output_equals_state(deployment, snapshot)
        if deployment.settings.publish_seen:
            check_seen_lists(deployment, snapshot)
        if all(one.publish_lists for one in snapshot.manifests.values()):
            check_lists(deployment, snapshot)
        return snapshot

    snapshot = eventually(check)  # the sweep may still be on its way
    check_one_history(deployment)
    return snapshot


def check_applied_once(deployment: Deployment, snapshot: CommittedState, released: int = 0) -> None:
    """The state's edges and counts, and its record counts, are those of the events sent."""
    found, expected = edges_of(snapshot), edges_after(deployment.sent, released)
    wrong = {
        edge: (found.get(edge), expected.get(edge))
        for edge in found.keys() | expected.keys()
        if found.get(edge) != expected.get(edge)
    }
    assert not wrong, f"{len(wrong)} edges (found, expected): {sorted(wrong.items())[:10]}"
    record_counts = sum(manifest.record_counts.events for manifest in snapshot.manifests.values())
    assert record_counts == len(deployment.sent), (
        f"counted {record_counts} of {len(deployment.sent)} events"
    )


def check_output_equals_state(deployment: Deployment, snapshot: CommittedState) -> None:
    """The output holds the state's nodes and no others, each within the drift threshold."""
    model, tables = snapshot.model, read_published(deployment.settings)
    for role, vectors in (("src", model.src_vectors), ("dst", model.dst_vectors)):
        ids, published, *_ = tables.get(role, ([], None))
        odd = set(ids) ^ set(model.ids(role))
        assert not odd, f"{role} in only one of output and state: {sorted(odd)[:10]}"
        if not ids:
            continue
        assert np.isfinite(published).all()
        rows = vectors(ids)
        length = np.maximum(np.linalg.norm(rows, axis=1), np.linalg.norm(published, axis=1))
        drift = np.linalg.norm(rows - published, axis=1) / np.maximum(length, 1e-12)
        assert drift.max() <= deployment.settings.drift * 1.001 + 1e-6, (
            f"{role} {ids[drift.argmax()]} is published {drift.max():.3f} away from the state"
        )


def check_seen_lists(deployment: Deployment, snapshot: CommittedState) -> None:
    """Each src's list holds as many of its edges as it may. Their order is each worker's own."""
    most, edges = deployment.settings.publish_seen, defaultdict(set)
    for src, dst in edges_of(snapshot):
        edges[src].add(dst)
    for src, seen in published_seen(deployment).items():
        assert len(edges[src].intersection(seen)) == len(seen) == min(len(edges[src]), most), src


def check_lists(deployment: Deployment, snapshot: CommittedState) -> None:
    """Each src lists its edges, and by the manual's rule the records give its exact scores.

    A score may be off by what both vectors may have drifted.
    """
    model, records = snapshot.model, published_records(deployment)
    users, items = model.ids("src"), model.ids("dst")
    chosen, disliked = defaultdict(set), defaultdict(set)
    for (src, dst), count in edges_of(snapshot).items():
        (chosen if count else disliked)[src].add(dst)
    assert records.keys() == {("src", one) for one in users} | {("dst", one) for one in items}
    for src in users:
        record = records["src", src]
        assert set(record.dislikes or ()) == disliked[src], src
        assert len(chosen[src].intersection(record.latest)) == min(len(chosen[src]), 1000), src
    if users and items:
        users, items = users[-200:], items[-500:]
        src, dst = [records["src", one] for one in users], [records["dst", one] for one in items]
        lengths = [
            np.linalg.norm([floats(one.vector) for one in each], axis=1) for each in (src, dst)
        ]
        slack = 2.2 * deployment.settings.drift * np.outer(*lengths) + 1e-3
        assert (abs(exact_scores(src, dst) - model.score_table(users, items)) <= slack).all()


def exact_scores(src: list[Packed], dst: list[Packed]) -> np.ndarray:
    """Follow the manual's rule, with no code of the client's."""
    users, items = (np.array([floats(one.vector) for one in each]) for each in (src, dst))
    length, places = users.shape[1], {one.id: place for place, one in enumerate(dst)}
    kept = np.r_[: length // 4, length - 10 : length]
    scores = users[:, kept] @ items[:, kept].T
    for record, row in zip(src, scores, strict=True):
        for id, weight in zip(record.shortlist, floats(record.weights), strict=True):
            if id in places:
                row[places[id]] += weight
        row[[places[id] for id in record.dislikes or () if id in places]] = -1000
    return scores


def published_records(deployment: Deployment) -> dict[tuple[str, str], Packed]:
    latest = {
        record.key(): record.value()
        for topic in deployment.topics.outputs
        for record in deployment.records(topic)
    }
    form = deployment.settings.output_format
    records = (decode_vector(form, value) for value in latest.values() if value)
    return {(record.role, record.id): record for record in records}


def published_seen(deployment: Deployment) -> dict[str, list[str]]:
    records = published_records(deployment).values()
    return {record.id: record.seen or [] for record in records if record.role == "src"}


def check_one_history(deployment: Deployment) -> None:
    """Each shard's commit numbers only rise: a zombie's commit would repeat or lower one."""
    history = defaultdict(list)
    for record in deployment.records(deployment.topics.shared):
        if record.key() == MANIFEST_KEY:
            history[record.partition()].append(decode_manifest(record.value()).commit)
    assert history
    for shard, commits in history.items():
        assert commits == sorted(set(commits)), f"shard {shard} forked: {commits}"


def check_no_garbage(deployment: Deployment) -> None:
    """Of all keys in the state topics, only those that the manifests name are not deleted."""
    topics = deployment.topics
    latest = {
        (topic, record.partition(), record.key()): record.value()
        for topic in (topics.changelog, topics.shared)
        for record in deployment.records(topic)
    }
    values = {shard: value for (_, shard, key), value in latest.items() if key == MANIFEST_KEY}
    manifests = decode_manifests(values)
    named = {(topics.shared, shard, MANIFEST_KEY) for shard in manifests}
    named |= {(topics.changelog, 0, numbered_key(ENTRY, n)) for n in manifests[0].journal.numbers}
    for partition, blocks in named_blocks(topics, manifests).items():
        named |= {(*partition, numbered_key(BLOCK, number)) for number in blocks.numbers}
    assert {key for key, value in latest.items() if value} == named


def edges_of(snapshot: CommittedState) -> dict[tuple[str, str], int]:
    columns = snapshot.model.edges()
    return {(src, dst): int(count) for src, dst, count in zip(*columns, strict=True)}
