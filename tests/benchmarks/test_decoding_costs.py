"""The benchmark of decoding reads the manual's Segment example, which may change under it."""

import pytest

from benchmarks import decoding_costs


@pytest.mark.parametrize("signals", [False, True])
def test_every_case_decodes_and_only_a_release_with_signals_gets_tags(signals, monkeypatch):
    monkeypatch.setattr(decoding_costs, "ROUNDS", 1)
    costs = decoding_costs.measure("edgewake.worker.input.decoders", signals)
    assert any("tags" in name for name in costs) == signals
