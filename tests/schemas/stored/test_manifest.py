import msgspec
import pytest

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.settings import Settings
from edgewake.schemas.stored.manifest import (
    RecordCounts,
    Replay,
    ShardManifest,
    check_settings,
    decode_manifest,
    encode_manifest,
    is_upgrade,
    stored_settings,
)
from edgewake.schemas.stored.migrations import FORMAT

MANIFEST = ShardManifest(
    settings=stored_settings(Settings()),
    shards=2,
    topic_ids={"events": "id"},
    owned=(0, 1),
    epoch=1,
    commit=7,
    positions={0: 2**40},
    mailbox_position=3,
    behind=False,
    record_counts=RecordCounts(5, 1, 2),
    replay=Replay("from the start to the end", {0: 0}, {0: 2**41}),
)


def test_a_manifest_reads_back_as_it_was_written():
    assert decode_manifest(encode_manifest(MANIFEST)) == MANIFEST


def test_a_later_format_is_refused_by_name():
    with pytest.raises(EdgewakeError, match=f"has format {FORMAT + 1}"):
        decode_manifest(encode_manifest(msgspec.structs.replace(MANIFEST, format=FORMAT + 1)))


@pytest.mark.parametrize("value", [b"not a manifest", b"\x01", b"\x80", b"\x81\xa6format\x01"])
def test_a_foreign_record_is_refused(value):
    with pytest.raises(EdgewakeError, match="edgewake did not write"):
        decode_manifest(value)


def test_a_state_awaits_its_upgrade_until_any_shard_has_todays_format():
    old = msgspec.structs.replace(MANIFEST, format=1)
    assert is_upgrade([old, old])
    assert not is_upgrade([old, MANIFEST])
    assert not is_upgrade([])


def test_dim_is_fixed_and_leaving_it_out_is_giving_128():
    check_settings(MANIFEST, Settings(dim=128))
    with pytest.raises(EdgewakeError, match="made with dim=128, not 256"):
        check_settings(MANIFEST, Settings(dim=256))
    wide = msgspec.structs.replace(MANIFEST, settings=stored_settings(Settings(dim=256)))
    with pytest.raises(EdgewakeError, match="made with dim=256, not 128"):
        check_settings(wide, Settings())


def test_only_fixed_settings_must_stay():
    check_settings(MANIFEST, Settings(steps=9, edge_ttl=60, drift=0.5))
    with pytest.raises(EdgewakeError, match="made with seed=0, not 1"):
        check_settings(MANIFEST, Settings(seed=1))
