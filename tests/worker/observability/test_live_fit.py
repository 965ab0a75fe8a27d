"""The tensor model's fit on the latest tuples."""

import pytest
from structlog.testing import capture_logs

from edgewake.core import TensorModel
from edgewake.schemas.events import TextEvent, TupleEvent, erasing_in
from edgewake.worker.observability.fit import TEXT_WINDOW, WINDOW, LiveFit

MODES = ["user", "page", "region"]


def feed(model, live, events):
    live.observe(events)
    model.apply(events)
    return live.read().fit.get("recent")


def test_a_model_that_the_stream_has_left_behind_is_reported_and_warned_of_once():
    model = TensorModel(MODES, rank=1)
    live = LiveFit(model, lambda: 0.0)
    assert feed(model, live, [TupleEvent(("a", "a", "a"), 0)]) is None
    with capture_logs() as logs:
        assert feed(model, live, [TupleEvent(("a", "a", "a"), 0)] * 3 * WINDOW) > 0.99
        assert not logs
        assert feed(model, live, [TupleEvent(("b", "b", "b"), 0)] * WINDOW) == pytest.approx(
            -(0.75**2), abs=0.02
        )
        live.read()
    assert [one["log_level"] for one in logs] == ["warning"]


def test_the_window_forgets_what_is_erased_and_holds_a_bounded_text():
    model = TensorModel(rank=2)
    live = LiveFit(model, lambda: 0.0)
    texts = [TextEvent(text + " " * 500, 0) for text in ("my Secret word", "a plain text")] * 500
    assert feed(model, live, texts) > 0.99
    assert sum(len(one.text) for one in live._recent) <= TEXT_WINDOW
    feed(model, live, [erasing_in([], "first", "secret")])
    assert {one.text.strip() for one in live._recent} == {"a plain text"}
