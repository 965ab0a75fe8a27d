"""Rows of every earlier layout are upgraded by the scorer's declaration, however they come in."""

from collections import defaultdict
from contextlib import closing

import numpy as np
import pytest
import zstandard

from edgewake.core import EdgeModel
from edgewake.core.edge.graph.causes import USED
from edgewake.core.edge.graph.nodes import DST
from edgewake.core.edge.records.loading import Loader
from edgewake.core.edge.records.writing import whole_state
from edgewake.core.edge.replication import messages
from edgewake.core.edge.scorers.base import Part, Rows
from edgewake.core.edge.scorers.default import declaration
from edgewake.core.edge.scorers.default.released import CHOSEN, find_causes
from edgewake.core.edge.training.visitors import VisitorHistory
from edgewake.core.native.byte_strings import encode
from edgewake.core.records import RecordColumns
from edgewake.core.snapshots import SnapshotFile
from tests.compatibility.frozen_state import MANIFEST_KEY, FrozenState
from tests.core.edge.edge_streams import clubs, fields, vectors_of

TODAY = declaration.preset()
ADDED = 200  # numbers, so that a dst's row outgrows a src's


def count_visits(old, new):
    new["visits"][:, 0] = old["counts"][:, 0]


def with_more_fields(preset, version=declaration.VERSION + 1):
    """Declare a layout with one more field in each table, after all that the kernels read."""
    today = preset.rows.layouts[declaration.VERSION]
    layouts = preset.rows.layouts | {today.version: today._replace(upgrades={"dst": count_visits})}
    src = [*today.src, ("added", "<f4", 3)]
    dst = [*(part for _, part in preset.rows.parts), Part(None, [("visits", "<f4", ADDED)])]
    state = np.array([(*preset.rows.first_state[0], 7)], [*today.state, ("added", "<f8")])
    return preset._replace(rows=Rows(version, src, dst, state, [*layouts.values()], find_causes))


NEXT = with_more_fields(TODAY)


def load(preset, parts):
    model = EdgeModel(preset=preset)
    loader = Loader(model._graph, preset, 0)
    for records in parts:
        loader.load(records)
    loader.finish()
    return model


def of_format_1(_folder):
    topics = FrozenState("default", 1).topics
    logs = (*topics["changelog"], *topics["shared"])
    latest = {key: value for log in logs for _, key, value, _ in log}
    kept = {key: value for key, value in latest.items() if value and key != MANIFEST_KEY}
    return [RecordColumns.of([0] * len(kept), [*kept], [*kept.values()])]


def of_format_2(folder):
    path = FrozenState("journal", 2).write_file("saved.snapshot", folder)
    with closing(SnapshotFile(path)) as file:
        return list(file.records())


def of_today(_folder):
    model = EdgeModel()
    model.learn(*clubs(500)[:3])
    return list(whole_state(model._graph))


@pytest.mark.parametrize(
    ("stored", "dim"), [(of_format_1, 128), (of_format_2, 64), (of_today, 128)]
)
def test_records_keep_their_fields_and_gain_the_new_ones(stored, dim, tmp_path):
    preset = declaration.preset(dim)
    today, later = (load(each, stored(tmp_path)) for each in (preset, with_more_fields(preset)))
    np.testing.assert_equal(vectors_of(later), vectors_of(today))
    g, dst = later._graph, later.ids("dst")
    visits = g.nodes.rows[g.ids.find(encode(dst), DST), preset.dst_width :]
    assert visits[:, 0].any()
    assert np.array_equal(visits[:, 0], fields(today, DST, dst)["counts"][:, 0])
    assert not visits[:, 1:].any()
    assert g.scorer.state.tolist() == [*today._graph.scorer.state, 7]


def test_old_and_new_rows_load_side_by_side(tmp_path):
    old = RecordColumns.concatenate(of_today(tmp_path))
    whole = load(NEXT, [old])
    new = RecordColumns.concatenate(list(whole_state(whole._graph)))
    by_key = [dict(zip(*each.to_lists()[1:], strict=True)) for each in (old, new)]
    values = [by_key[at % 2][key] for at, key in enumerate(by_key[0])]
    mixed = load(NEXT, [RecordColumns.of([0] * len(values), [*by_key[0]], values)])
    assert mixed.digest() == whole.digest()


@pytest.mark.parametrize("version", [1, 2])
def test_the_rows_in_a_release_s_messages_become_causes_and_steps(version):
    unpack = {b"model": bytes, b"zstd": zstandard.decompress}
    logs = FrozenState("group", version).topics["mailbox"]
    mail = [unpack[key](value) for log in logs for _, key, value, _ in log if key in unpack]
    kinds, causes, chosen = set(), set(), 0
    for data in mail:
        both = (messages.decode(preset.rows, data) for preset in (TODAY, NEXT))
        for today, later in zip(*both, strict=True):
            if isinstance(today, VisitorHistory):
                assert later == today._replace(row=today.row + bytes(12))
                kinds.add(messages.HISTORY)
                continue
            assert np.array_equal(later.entries, today.entries)
            kinds.add(today.kind)
            if today.kind == messages.CAUSES:
                causes.update(today.entries["kind"].tolist())
                chosen += today.entries["amount"][today.entries["kind"] == CHOSEN].sum()
            elif today.kind == messages.STEPS:
                assert today.entries["steps"][:, 0].any()
    assert kinds >= {messages.CAUSES, messages.STEPS}
    assert (messages.HISTORY in kinds) == (version == 2)
    assert USED in causes
    assert 0 < chosen <= len(FrozenState("group", version).events())


def test_a_released_layout_cannot_change_its_fields():
    with pytest.raises(ValueError, match="layout 2 is released"):
        with_more_fields(TODAY, version=2)


def test_rows_of_a_later_layout_are_refused(tmp_path):
    later = load(NEXT, of_today(tmp_path))
    with pytest.raises(ValueError, match=f"rows of layout {NEXT.rows.version}, and this release"):
        load(TODAY, whole_state(later._graph))


def test_the_related_dst_of_an_upgraded_row_come_from_the_edges(tmp_path):
    """Format 1 had nothing like them."""
    model, near = load(TODAY, of_format_1(tmp_path)), set()
    by_src = defaultdict(list)
    for src, dst, _ in zip(*model.edges(), strict=True):
        near |= {frozenset((dst, before)) for before in by_src[src][-3:]}
        by_src[src].append(dst)
    ids = model.ids("dst")
    rows = fields(model, DST, ids)
    names = dict(zip(rows["id_hash"].tolist(), ids, strict=True))
    related = {
        (dst, names[other])
        for dst, listed in zip(ids, rows["related"].tolist(), strict=True)
        for other in filter(None, listed)
    }
    assert set(map(frozenset, related)) <= near
    assert {dst for dst, _ in related} == set().union(*near)
