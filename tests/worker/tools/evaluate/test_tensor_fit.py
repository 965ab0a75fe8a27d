"""The tensor model's fit on held-out events."""

import numpy as np
import pytest
from msgspec.structs import asdict

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.events import TextEvent, TupleEvent, erasing_in
from edgewake.schemas.settings import Settings
from edgewake.worker.tools.evaluate.tensor_fit import evaluate_tensor
from edgewake.worker.tools.evaluate.text import judge_fit
from tests.core.tensor.tensor_streams import MODES, dense, draw, planted

TUPLES = Settings(model="tensor", modes=MODES[:3], rank=3, step_entries=200)
TEXTS = Settings(model="tensor", text="text", rank=3, step_entries=50)


def events_of(columns):
    return [TupleEvent(tuple(map(str, ids)), at) for at, ids in enumerate(columns.T.tolist())]


def test_a_planted_tensor_is_explained_better_than_by_independent_modes():
    figures = asdict(evaluate_tensor(TUPLES, events_of(draw(dense(planted()), 20_000))))
    assert figures["structure"]
    assert [figures[f"{part}_events"] for part in ("learned", "random", "latest")] == [
        16_200,
        1_800,
        2_000,
    ]
    for part in ("random", "latest"):
        assert figures[f"{part}_baseline"] + 0.1 < figures[f"{part}_explained"] < 1


def test_the_latest_events_are_not_learned_even_if_they_come_first_in_the_file():
    columns = draw(dense(planted()), 5_000)
    columns[:, 4_500:] += 100
    figures = evaluate_tensor(TUPLES, events_of(columns)[::-1])
    assert figures.random_explained > 0.5
    assert figures.latest_explained < 0
    assert "worse than zeros" in judge_fit(figures)[1]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("ids", [4, 300])
def test_independent_modes_have_no_structure_however_well_they_are_fitted(ids, seed):
    columns = (ids * np.random.default_rng(seed).random((3, 5_000)) ** 2).astype(int)
    figures = evaluate_tensor(TUPLES, events_of(columns))
    assert figures.learned_explained > 0
    assert not figures.structure
    assert judge_fit(figures)[0].startswith("These modes have no structure at rank 3")


def test_an_erasure_is_applied_and_never_held_out():
    events = events_of(draw(dense(planted()), 1_000))
    [shown, *_] = evaluate_tensor(TUPLES, events).components[0].top["user"]
    figures = evaluate_tensor(TUPLES, [*events, erasing_in(MODES[:3], "user", shown, 2_000)])
    assert figures.latest_events == 100
    assert all(shown not in one.top["user"] for one in figures.components)


def test_texts_of_two_phrases_are_explained():
    phrases = ["one of the", "a lot of", "hi"]
    figures = evaluate_tensor(TEXTS, [TextEvent(phrases[at % 3], at) for at in range(3_000)])
    assert figures.latest_explained > 0.95 > 0.3 > figures.latest_baseline


@pytest.mark.parametrize(("count", "cause"), [(5, "needs 20 events"), (50, "three words")])
def test_too_little_to_hold_out_is_said_plainly(count, cause):
    with pytest.raises(EdgewakeError, match=cause):
        evaluate_tensor(TEXTS, [TextEvent("too short", at) for at in range(count)])
