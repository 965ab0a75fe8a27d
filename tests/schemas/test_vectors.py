import json

import msgpack
import numpy as np
import pytest

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.settings import Settings
from edgewake.schemas.vectors import (
    decode_vector,
    encode_vectors,
    output_topic,
    parse_key,
    vector_key,
)

FORMATS = ("msgpack", "json", "connect")
IDS = ['a:"9"', "é"]
ROWS = np.array([[0.1, -3e38, 0], [1e-45, 0, 0]], np.float32)
TIMES = np.array([1506826800.026, 0])


@pytest.mark.parametrize("output_format", FORMATS)
def test_vectors_come_back_bit_for_bit(output_format):
    values = encode_vectors(output_format, "dst", IDS, np.asfortranarray(ROWS), TIMES)
    records = [decode_vector(output_format, value) for value in values]
    assert [(one.role, one.id, one.ts) for one in records] == [
        ("dst", *one) for one in zip(IDS, TIMES, strict=True)
    ]
    assert b"".join(one.vector for one in records) == ROWS.tobytes()


@pytest.mark.parametrize("output_format", FORMATS)
def test_the_longest_lists_are_cut_to_fit_a_record(output_format):
    ids = ["\1" * 512] * 300
    fields = {"seen": [ids], "latest": [ids[:32]], "dislikes": [ids * 2], "shortlist": [ids[:45]]}
    [value] = encode_vectors(output_format, "src", ["u"], ROWS[:1], TIMES[:1], fields)
    assert len(value) < 1_000_000
    assert len(decode_vector(output_format, value).shortlist) == 45


def test_other_libraries_read_the_documented_shapes():
    packed, flat, envelope = (encode_vectors(f, "dst", IDS, ROWS, TIMES)[0] for f in FORMATS)
    fields = {"id": IDS[0], "role": "dst", "ts": TIMES[0]}
    assert msgpack.unpackb(packed) == fields | {"vector": ROWS[0].astype("<f4").tobytes()}
    assert json.loads(flat) == fields | {"vector": ROWS[0].tolist()}
    schema, payload = json.loads(envelope).values()
    assert payload == json.loads(flat)
    assert [field["field"] for field in schema["fields"]] == list(payload)


@pytest.mark.parametrize("output_format", FORMATS)
def test_a_non_finite_vector_is_never_encoded(output_format):
    with pytest.raises(ValueError, match="not finite"):
        encode_vectors(output_format, "dst", IDS, np.full_like(ROWS, np.nan), TIMES)


def test_reading_another_format_names_the_setting():
    with pytest.raises(EdgewakeError, match="output_format"):
        decode_vector("msgpack", encode_vectors("json", "dst", IDS, ROWS, TIMES)[0])


def test_a_key_keeps_the_colons_of_its_id():
    assert vector_key("dst", "dewiki:Zürich") == "dst:dewiki:Zürich".encode()
    assert parse_key("dst:dewiki:Zürich".encode()) == ("dst", "dewiki:Zürich")


def test_each_role_can_have_its_own_topic():
    assert output_topic(Settings(name="news"), "dst") == "news-vectors"
    assert output_topic(Settings(output_topic="v", topic_per_role=True), "dst") == "v-dst"
