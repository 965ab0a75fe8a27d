"""The rule for similar items, applied to the output topic alone."""

import json
from itertools import islice

import numpy as np
import pyarrow.parquet as pq
import pytest
from confluent_kafka import Message

from edgewake.schemas.vectors import encode_vectors, layout_headers, vector_key
from edgewake.worker.serving.copy import VectorCopy
from edgewake.worker.serving.follower import read_published
from tests.support.click_stream import clicks


def nearest(ids, rows, node):
    units = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    cosines = dict(zip(ids, units @ units[ids.index(node)], strict=True))
    return sorted(((cosines[other], other) for other in ids if other != node), reverse=True)[:5]


@pytest.mark.parametrize(
    ("settings", "length"),
    [({}, 32), ({"dim": 64}, 16), ({"preset": "paper"}, 40)],
    ids=["default", "narrow", "paper"],
)
def test_export_and_recommend_use_the_models_similarity_vectors(deploy, tmp_path, settings, length):
    deployment = deploy(drift=1e-9, **settings)
    deployment.send(islice(clicks(), 1000))
    deployment.command("replay")
    model, tables = deployment.snapshot().model, read_published(deployment.settings)
    src, dst = tables["src"].ids, tables["dst"].ids
    expected = {"dst": model.similarity_vectors(dst), "src": model.src_vectors(src)[:, :length]}
    assert expected["dst"].shape == (len(dst), length)

    for name in ("vectors.npz", "vectors.parquet"):
        deployment.command("export", tmp_path / name)
    column = pq.read_table(tmp_path / "vectors.parquet")["similarity"].to_pylist()
    np.testing.assert_allclose(column, np.concatenate([*expected.values()]), rtol=1e-5, atol=1e-7)
    with np.load(tmp_path / "vectors.npz") as arrays:
        assert np.array_equal(np.concatenate([arrays[f"{r}_similarity"] for r in expected]), column)

    for role, node in (("dst", "a1"), ("src", "u1")):
        asked = deployment.command("recommend", node, "--similar", role, "--top", 5, "--json")
        cosines, ids = zip(*nearest(tables[role].ids, expected[role], node), strict=True)
        found = json.loads(asked.stdout)
        assert tuple(one["id"] for one in found) == ids
        assert [one["score"] for one in found] == pytest.approx(cosines, abs=1e-4)


@pytest.mark.parametrize(
    ("last", "length", "embedding"), [(1, 128, 32), (0.5, 128, 128), (1, 40, 40)]
)
def test_records_from_before_the_header_are_told_by_their_last_number(last, length, embedding):
    copy, rows = VectorCopy("msgpack"), np.arange(length, dtype=np.float32)[None, ::-1] + last
    for role in ("src", "dst"):
        [value] = encode_vectors("msgpack", role, ["a"], rows, [0.0])
        copy.apply([Message(key=vector_key(role, "a"), value=value)])
    for index in copy.indexes.values():
        assert index.table().embedding == embedding
        assert np.array_equal(index.table().rows, rows)

    headers = layout_headers({"embedding": length})
    copy.apply([Message(key=b"dst:a", value=value, headers=headers)])
    assert [index.table().embedding for index in copy.indexes.values()] == [length] * 2
