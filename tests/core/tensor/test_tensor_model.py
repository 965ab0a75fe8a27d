"""The public tensor model: ids, texts and bad input."""

import doctest
import subprocess
import sys

import numpy as np
import pytest

from edgewake.core import TensorModel
from edgewake.core.tensor import model as model_module
from edgewake.core.tensor import words
from edgewake.schemas.settings import MAX_MODES, Settings
from tests.core.tensor.tensor_streams import MODES, texts


def spelled(documents):
    found = []
    for some in words.triplets(documents):
        used, places = some.to_words()
        found += zip(*(used.take(row).to_text() for row in places), strict=True)
    return found


@pytest.mark.parametrize("module", [model_module, words])
def test_the_examples_in_docstrings_run(module):
    failed, attempted = doctest.testmod(module)
    assert attempted
    assert not failed


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("One, TWO...\tthree!", ("one", "two", "three")),
        ("'don't' isn\u2019t''x", ("don't", "isn't", "x")),
        ("Fra\u0308ulein\u2014ÉTÉ\u00a042", ("fräulein", "été", "42")),
        ("हिन्दी भाषा में।", ("हिन्दी", "भाषा", "में")),
        ("a\x00b \ud800 c 🙂", ("a", "b", "c")),
        (f"{'é' * 99} {'x' * 64} {'y' * 65}", ("é" * 64, "x" * 64, "y" * 64)),
    ],
)
def test_a_text_is_split_into_lower_case_words(text, expected):
    assert spelled([text]) == [expected]


def test_triplets_never_span_texts_however_many_there_are():
    documents = texts(4000)
    split = [text.split() for text in documents]
    expected = [tuple(one[at : at + 3]) for one in split for at in range(len(one) - 2)]
    assert spelled(documents) == expected


def test_a_text_is_learned_as_the_tuples_of_its_triplets():
    documents = texts(200)
    of_texts = TensorModel(step_entries=100, max_cells=0)
    of_texts.learn_texts(documents)
    of_tuples = TensorModel(of_texts.modes, step_entries=100, max_cells=0)
    of_tuples.learn(list(zip(*spelled(documents), strict=True)))
    ids = of_texts.ids("first")
    for mode in of_texts.modes:
        assert of_texts.vectors(mode, ids).any()
        np.testing.assert_array_equal(of_texts.vectors(mode, ids), of_tuples.vectors(mode, ids))


def test_stop_words_are_left_out_before_the_triplets_are_made(tmp_path):
    TensorModel(stop_words=["@english", "BR"]).save(tmp_path / "model")
    model = TensorModel.load(tmp_path / "model")
    model.learn_texts(["It's the best film<br> that I have seen", "one of the few"])
    assert model.ids("first") == ["best", "film", "seen"]
    rows = [model.vectors(*one) for one in zip(model.modes, zip(model.ids("first")), strict=True)]
    assert np.prod(rows, axis=0).sum() == pytest.approx(1, abs=0.2)


def test_a_text_of_under_three_words_teaches_nothing():
    model = TensorModel()
    model.learn_texts(["", "so good", "?!"])
    model.learn_texts([])
    assert model.ids("first") == []


def test_the_first_event_shows_before_a_step_is_full():
    model = TensorModel(MODES[:3])
    model.learn([["u"], ["a"], ["r"]])
    rows = [model.vectors(mode, model.ids(mode)) for mode in model.modes]
    assert model.steps == 0
    assert np.prod(rows, axis=0).sum() == pytest.approx(1, abs=0.2)


def test_modes_keep_their_ids_apart_and_integers_are_their_digits():
    model = TensorModel(MODES[:3])
    model.learn([[42, "42", ""], ["a", "b", 2**63], np.array([7, 7, 42])])
    assert [model.ids(mode) for mode in model.modes] == [
        ["42", ""],
        ["a", "b", str(2**63)],
        ["7", "42"],
    ]
    assert model.vectors("user", [42]).any()
    assert not model.vectors("article", [42]).any()
    assert model.ids("article") == ["a", "b", str(2**63)]


def test_max_nodes_evicts_the_long_unseen_and_keeps_the_busy():
    model = TensorModel(MODES[:3], max_nodes=120)
    for start in range(0, 2000, 7):
        model.learn([range(start, start + 7), ["busy"] * 7, ["north"] * 7])
        assert sum(len(model.ids(mode)) for mode in model.modes) <= 120
        assert model.ids("article") == ["busy"]
    assert min(map(int, model.ids("user"))) > 1800
    assert model._sals.nodes.keys.top <= 120


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"modes": ["a", "b"]}, "3 to 8 modes"),
        ({"modes": [*"abcdefghi"]}, "3 to 8 modes, not 9"),
        ({"modes": "abc"}, "list of different names"),
        ({"modes": ["a", "b", "a"]}, "different names"),
        ({"rank": 0}, "rank"),
        ({"optimizer": "third"}, "optimizer"),
        ({"step_size": float("nan")}, "step_size"),
        ({"min_step_size": 2}, "min_step_size"),
        ({"step_entries": 0}, "step_entries"),
        ({"l2": 0}, "l2"),
        ({"max_nodes": 5}, "max_nodes"),
        ({"max_cells": 5}, "max_cells"),
        ({"gap_steps": -1}, "gap_steps"),
        ({"stop_words": "the"}, "list of words"),
        ({"stop_words": ["@klingon"]}, "@english"),
        ({"modes": [*"abc"], "stop_words": ["the"]}, "for texts"),
    ],
)
def test_a_wrong_setting_is_named(settings, cause):
    with pytest.raises(ValueError, match=cause):
        TensorModel(**settings)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda model: model.learn([["a"], ["b"]]), "3 columns"),
        (lambda model: model.learn([["a"], ["b"], []]), "one length"),
        (lambda model: model.learn(["u1", "a1", "r1"]), "list of ids"),
        (lambda model: model.learn([["a"], ["b"], [1.5]]), "not float"),
        (lambda model: model.learn([["a"], ["b"], [None]]), "not NoneType"),
        (lambda model: model.learn([["a"]] * 3, ts=[1, 2]), "one for each event"),
        (lambda model: model.learn([["a"]] * 3, ts=[np.nan]), "ts must be finite"),
        (lambda model: model.learn([["a"]] * 3, weights=[0]), "weights must be positive"),
        (lambda model: model.learn_texts(["a b c"]), "learns tuples"),
        (lambda model: model.vectors("src", ["a"]), "no mode 'src'"),
    ],
)
def test_bad_input_is_refused_before_anything_is_learned(call, cause):
    model = TensorModel(MODES[:3])
    with pytest.raises(ValueError, match=cause):
        call(model)
    assert not any(map(model.ids, model.modes))


def test_the_settings_allow_as_many_modes_as_the_model():
    assert MAX_MODES == model_module.MAX_MODES
    modes = Settings(model="tensor", modes=[*"abcdefgh"]).modes
    assert len(TensorModel(modes).modes) == MAX_MODES


def test_the_command_line_refuses_nine_modes_by_name(tmp_path):
    names, path = ",".join("abcdefghi"), tmp_path / "events.csv"
    path.write_text(f"{names},ts\n" + "".join(f"{names},{ts}\n" for ts in range(100)))
    command = ["evaluate", path, "--model", "tensor", "--modes", names]
    done = subprocess.run(
        [sys.executable, "-m", "edgewake.worker", *command], capture_output=True, text=True
    )
    assert done.returncode
    assert "setting `modes`: give 3 to 8 modes, not 9" in done.stderr
    assert "Traceback" not in done.stderr
