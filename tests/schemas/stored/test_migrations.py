"""Manifests of the first release, read by this one and by imagined later ones."""

import msgpack
import pytest

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.settings import Settings
from edgewake.schemas.stored import manifest as manifest_module
from edgewake.schemas.stored import migrations
from edgewake.schemas.stored.manifest import (
    RecordCounts,
    check_settings,
    decode_manifest,
    stored_settings,
)

FIRST_RELEASE = {
    "format": 1,
    "settings": {
        "topic": "events",
        "model": "edge",
        "seed": 0,
        "drift": 0.05,
        "preset": "default",
        "undirected": False,
        "steps": None,
        "gap_steps": None,
        "edge_ttl": None,
        "node_ttl": None,
        "max_nodes": 2000000,
        "max_edges": 10000000,
        "max_degree": 10000,
        "modes": [],
        "text": None,
        "rank": 10,
        "step_entries": 8192,
        "min_step_size": 0.0,
        "l2": 1e-12,
        "output_topic": None,
        "output_format": "msgpack",
        "topic_per_role": False,
    },
    "shards": 2,
    "topic_ids": {"events": "id"},
    "owned": [0, 1],
    "epoch": 1,
    "commit": 7,
    "positions": {0: 40},
    "mail_position": 3,
    "behind": False,
    "tally": {"events": 5, "skipped": 1, "dead_letters": 2},
    "replay": None,
}


def stored(**settings):
    return msgpack.packb(FIRST_RELEASE | {"settings": FIRST_RELEASE["settings"] | settings})


class LaterSettings(Settings):
    width: int = 128


@pytest.fixture
def with_a_fixed_width(monkeypatch):
    """Add a fixed setting as a later release would, with a default that is not the old value."""
    fixed = (*manifest_module.FIXED_SETTINGS, "width")
    monkeypatch.setattr(manifest_module, "FIXED_SETTINGS", fixed)
    monkeypatch.setitem(
        migrations.ADDED_SETTINGS, "width", lambda stored: 64 if stored["preset"] == "paper" else 32
    )


def test_a_manifest_of_the_first_release_keeps_its_meaning():
    manifest = decode_manifest(stored())
    assert (manifest.mailbox_position, manifest.record_counts) == (3, RecordCounts(5, 1, 2))
    assert manifest.private.over_format_1
    assert manifest.shared.over_format_1
    assert not manifest.journal.is_open


@pytest.mark.parametrize(
    ("settings", "dim"), [({}, 128), ({"preset": "paper"}, 40), ({"model": "tensor"}, None)]
)
def test_the_first_releases_dim_is_todays_default(settings, dim):
    manifest = decode_manifest(stored(**settings))
    assert manifest.settings["dim"] == dim
    check_settings(manifest, Settings(**settings))
    check_settings(manifest, Settings(**settings, dim=dim))


def test_every_setting_stored_since_the_first_release_has_a_value_for_older_manifests():
    assert decode_manifest(stored()).settings.keys() >= stored_settings(Settings()).keys()


@pytest.mark.usefixtures("with_a_fixed_width")
@pytest.mark.parametrize(("preset", "width"), [("default", 32), ("paper", 64)])
def test_a_missing_setting_takes_the_value_that_its_release_behaved_by(preset, width):
    manifest = decode_manifest(stored(preset=preset))
    check_settings(manifest, LaterSettings(preset=preset, width=width))
    with pytest.raises(EdgewakeError, match=f"made with width={width}, not 128"):
        check_settings(manifest, LaterSettings(preset=preset))


@pytest.mark.usefixtures("with_a_fixed_width")
def test_a_stored_setting_keeps_its_value():
    assert decode_manifest(stored(width=16)).settings["width"] == 16


def test_a_later_release_reads_this_format_through_its_upgrade(monkeypatch):
    now = migrations.FORMAT
    monkeypatch.setattr(migrations, "FORMAT", now + 1)
    monkeypatch.setitem(migrations.MANIFEST_UPGRADES, now, lambda old: old | {"epoch": 9})
    manifest = decode_manifest(stored())
    assert (manifest.format, manifest.epoch) == (1, 9)
    with pytest.raises(EdgewakeError, match=f"has format {now + 2}"):
        decode_manifest(msgpack.packb({"format": now + 2}))
