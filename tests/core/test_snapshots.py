import os
import pickle
import random
import stat
import zipfile
from contextlib import closing

import numpy as np
import pytest

from edgewake.core import EdgeModel, TensorModel, snapshots
from edgewake.core.records import RecordColumns
from tests.core.edge.edge_streams import clubs, edges_of, mixed, vectors_of
from tests.core.tensor.tensor_streams import MODES, dense, draw, factors_of, planted


def learn(model, stream):
    model.learn(stream.src, stream.dst, stream.ts, stream.weight)


def assert_alike(one, other):
    assert edges_of(one) == edges_of(other)
    np.testing.assert_equal(vectors_of(one), vectors_of(other))


@pytest.fixture
def saved(tmp_path):
    model = EdgeModel()
    learn(model, clubs(500))
    model.save(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize(
    "keywords",
    [{}, {"preset": "paper"}, {"undirected": True, "seed": 3}, {"dim": 64, "max_nodes": 200}],
)
def test_a_loaded_edge_model_goes_on_as_the_saved_one(tmp_path, keywords):
    model, stream = EdgeModel(**keywords), mixed(6000, ops=(1, 0, 0, 0))
    learn(model, stream.take(slice(4000)))
    model.erase("dst", ["né1"])
    model.save(tmp_path / "model")
    loaded = EdgeModel.load(tmp_path / "model")
    assert_alike(model, loaded)
    for one in (model, loaded):
        learn(one, stream.take(slice(4000, None)))
        one.train(1000)
    assert_alike(model, loaded)


def test_a_loaded_tensor_model_goes_on_as_the_saved_one(tmp_path):
    model, tuples = TensorModel(MODES[:3], rank=3), draw(dense(planted()), 5000)
    model.learn(tuples[:, :2501])
    model.save(tmp_path / "model")
    loaded = TensorModel.load(tmp_path / "model")
    for one in (model, loaded):
        one.learn(tuples[:, 2501:])
    np.testing.assert_equal(factors_of(model, 12), factors_of(loaded, 12))


def test_empty_models_are_saved_too(tmp_path):
    EdgeModel(dim=64).save(tmp_path / "edge")
    TensorModel(MODES[:3]).save(tmp_path / "tensor")
    assert EdgeModel.load(tmp_path / "edge").dim == 64
    assert list(TensorModel.load(tmp_path / "tensor").modes) == MODES[:3]


def test_a_cut_file_is_refused(saved):
    whole = saved.read_bytes()
    for size in (50, len(whole) // 2, len(whole) - 1):
        saved.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="cut short"):
            EdgeModel.load(saved)


def test_a_flipped_bit_is_refused_or_changes_nothing(saved):
    whole, model, rng, refused = saved.read_bytes(), EdgeModel.load(saved), random.Random(0), 0
    for at in [*rng.sample(range(len(whole)), 30), *range(len(whole) - 300, len(whole), 7)]:
        saved.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :])
        try:
            assert_alike(model, EdgeModel.load(saved))
        except ValueError:
            refused += 1
    assert refused >= 30


@pytest.mark.parametrize("content", [b"", b"src,dst\n", pickle.dumps({"model": "edge"})])
def test_a_foreign_file_is_refused(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(ValueError, match="is not a snapshot"):
        EdgeModel.load(tmp_path / "file")


def test_another_model_and_a_later_format_are_refused(saved):
    with pytest.raises(ValueError, match="holds the edge model"):
        TensorModel.load(saved)
    with zipfile.ZipFile(saved, "w") as archive:
        archive.writestr(snapshots.MARK, "99")
    with pytest.raises(ValueError, match="has format 99"):
        EdgeModel.load(saved)


def test_a_failed_write_leaves_the_old_file_and_no_other(saved):
    def fail():
        raise OSError(28, "No space left on device")
        yield

    before = saved.read_bytes()
    with pytest.raises(OSError, match="No space"):
        snapshots.write_snapshot(saved, snapshots.Snapshot(snapshots.Header("edge", {}, 0), fail()))
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_replaced_file_keeps_its_mode_from_the_first_byte_on(saved, mode):
    modes = []

    def look():
        modes.extend(stat.S_IMODE(file.stat().st_mode) for file in saved.parent.iterdir())
        yield from ()

    saved.chmod(mode)
    snapshots.write_snapshot(saved, snapshots.Snapshot(snapshots.Header("edge", {}, 0), look()))
    assert [*modes, stat.S_IMODE(saved.stat().st_mode)] == [mode] * 3


def test_the_folder_is_synced_once_the_file_is_in_place(tmp_path, monkeypatch):
    synced, sync = [], os.fsync

    def note(descriptor):
        synced.append((os.fstat(descriptor).st_ino, (tmp_path / "model").exists()))
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", note)
    EdgeModel().save(tmp_path / "model")
    assert synced == [((tmp_path / "model").stat().st_ino, False), (tmp_path.stat().st_ino, True)]


@pytest.mark.parametrize("blocks", [1, 20])
def test_a_tiny_file_that_unpacks_hugely_is_refused(tmp_path, blocks):
    part = RecordColumns.of([0], [b"key"], [bytes((20 << 20) // blocks)])
    snapshot = snapshots.Snapshot(snapshots.Header("edge", {}, 0), [part] * blocks)
    snapshots.write_snapshot(tmp_path / "model", snapshot)
    with (
        closing(snapshots.SnapshotFile(tmp_path / "model")) as file,
        pytest.raises(snapshots.BadSnapshot, match="over 16 MiB and over 500 times its size"),
    ):
        list(file.records())
