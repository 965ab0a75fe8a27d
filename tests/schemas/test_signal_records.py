import json

import pytest

from edgewake.schemas.decoding import make_decoder
from edgewake.schemas.errors import BadRecord, EdgewakeError
from edgewake.schemas.events import EdgeEvent
from edgewake.schemas.settings import Settings

NOW = 1_800_000_000.0
EDGE, TAG = {"src": "u", "dst": "a"}, {"op": "tag", "dst": "a"}
MERGE = {"op": "merge", "src": "u", "visitor": 7}


def decode(record, **given):
    return make_decoder(Settings(**given))(json.dumps(record).encode(), NOW)


@pytest.mark.parametrize(
    ("given", "tags"),
    [
        ("Drama | War|", ("Drama", "War")),
        ([7, None, "", ["x", "7"]], ("7", "x")),
        ([], ()),
    ],
)
def test_tags_are_texts_or_lists_of_them(given, tags):
    assert decode(TAG | {"tags": given}) == EdgeEvent("", "a", NOW, 1, "tag", tags)
    assert decode(EDGE | {"genre": given}, tags_field="genre").tags == tags


def test_a_dislike_and_a_merge_give_their_events():
    assert decode(EDGE | {"op": "dislike", "weight": 2}) == EdgeEvent("u", "a", NOW, 2, "dislike")
    assert decode(MERGE) == EdgeEvent("u", "7", NOW, 1, "merge")


@pytest.mark.parametrize("given", [{}, {"filter": "src"}])
def test_an_add_ignores_fields_named_tags_and_visitor_unless_a_setting_names_them(given):
    assert decode(EDGE | {"tags": {"a": 1}, "visitor": 0.5}, **given) == EdgeEvent("u", "a", NOW)


@pytest.mark.parametrize(
    ("record", "given", "setting", "cause"),
    [
        (TAG, {}, "tags_field", "no tags"),
        (TAG | {"title": {"en": "Tea"}}, {}, "title_field", "not a text"),
        (TAG | {"available": "soon"}, {}, "available_field", "not true, false"),
        (TAG | {"tags": [0.5]}, {}, "tags_field", "not a string"),
        (TAG | {"tags": list(range(9))}, {}, "tags_field", "over 8 tags"),
        (TAG | {"tags": "é" * 251}, {}, "tags_field", "500 bytes"),
        (MERGE | {"visitor": None}, {}, "visitor_field", "no visitor id"),
        (MERGE, {"undirected": True}, "op_field", "undirected"),
        (EDGE | {"op": "dislike"}, {"preset": "paper"}, "op_field", "preset paper"),
    ],
)
def test_a_bad_signal_names_its_cause(record, given, setting, cause):
    with pytest.raises(BadRecord, match=cause) as caught:
        decode(record, **given)
    assert caught.value.setting == setting


def test_tags_are_refused_at_the_start_for_a_model_without_them():
    with pytest.raises(EdgewakeError, match="`tags_field`: the preset paper"):
        decode(EDGE, tags_field="genre", preset="paper")


@pytest.mark.parametrize(
    ("given", "available"),
    [
        (False, False),
        (" No", False),
        ("0", False),
        (-2, False),
        ("TRUE", True),
        (12, True),
        ("", None),
    ],
)
def test_a_tag_may_carry_a_title_and_availability_in_place_of_tags(given, available):
    record = TAG | {"product": {"name": f" {'é' * 300}", "stock": given}}
    event = decode(record, title_field="product.name", available_field="product.stock")
    assert event == EdgeEvent("", "a", NOW, 1, "tag", None, title="é" * 200, available=available)
