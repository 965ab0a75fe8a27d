import msgspec
import pytest

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.settings import Settings
from edgewake.schemas.stored.manifest import (
    Head,
    Replay,
    Tally,
    check_settings,
    decode_head,
    encode_head,
    stored_settings,
)

HEAD = Head(
    settings=stored_settings(Settings()),
    shards=2,
    topic_ids={"events": "id"},
    owned=(0, 1),
    epoch=1,
    commit=7,
    positions={0: 2**40},
    mail_position=3,
    behind=False,
    tally=Tally(5, 1, 2),
    replay=Replay("from the start to the end", {0: 0}, {0: 2**41}),
)


def test_a_head_reads_back_as_it_was_written():
    assert decode_head(encode_head(HEAD)) == HEAD


def test_a_later_format_is_refused_by_name():
    with pytest.raises(EdgewakeError, match="has format 2"):
        decode_head(encode_head(msgspec.structs.replace(HEAD, format=2)))


@pytest.mark.parametrize("value", [b"not a head", b"\x01", b"\x80", b"\x81\xa6format\x01"])
def test_a_foreign_record_is_refused(value):
    with pytest.raises(EdgewakeError, match="edgewake did not write"):
        decode_head(value)


def test_only_settings_that_shape_the_state_must_stay():
    check_settings(HEAD, Settings(steps=9, edge_ttl=60, drift=0.5))
    with pytest.raises(EdgewakeError, match="made with seed=0, not 1"):
        check_settings(HEAD, Settings(seed=1))
