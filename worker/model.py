"""Makes the model that the settings describe, and compiles its kernels."""

from itertools import permutations
from typing import Any

from edgewake.core.edge.worker_model import WorkerEdgeModel
from edgewake.core.protocol import ALL, Model, Ownership
from edgewake.core.records import RecordColumns
from edgewake.core.tensor.counting import FIRST_STEP
from edgewake.core.tensor.words import TEXT_MODES
from edgewake.core.tensor.worker_model import WorkerTensorModel
from edgewake.schemas.events import EdgeEvent, Event, TextEvent, TupleEvent, erasing, erasing_in
from edgewake.schemas.mapping import refused_ops
from edgewake.schemas.settings import Settings

OPTIONS = {
    "edge": {
        *("seed", "preset", "dim", "undirected", "steps", "gap_steps", "edge_ttl", "node_ttl"),
        *("max_nodes", "max_edges", "max_degree"),
    },
    "tensor": {
        *("modes", "rank", "seed", "step_entries", "min_step_size", "l2", "gap_steps"),
        *("max_nodes", "max_cells", "stop_words"),
    },
}


def model_options(settings: Settings) -> dict[str, Any]:
    """The keywords of `EdgeModel` or `TensorModel`."""
    return settings.model_dump(include=OPTIONS[settings.model])


def make_model(settings: Settings, ownership: Ownership, lists: bool = True) -> Model:
    """Make a model whose state is still to be loaded."""
    options, drift = model_options(settings), settings.drift
    if settings.model == "tensor":
        return WorkerTensorModel(drift=drift, **options)
    seen = settings.publish_seen
    return WorkerEdgeModel(ownership, drift=drift, seen=seen, lists=lists, **options)


def compile_kernels(settings: Settings) -> None:
    """Run tiny models through a commit and a restore, so that no shard waits for the compiler."""
    settings = settings.model_copy(update={"max_cells": 16})  # which the sample overfills
    model, restored = _empty(settings, Ownership()), make_model(settings, Ownership())
    model.apply(_sample_events(settings))
    model.train(1)
    if isinstance(model, WorkerEdgeModel):
        model.scores("a", ["b"])  # for the live quality
    model.publish(hurry=True)
    private, shared, _ = model.save_records(ALL)
    restored.load_records(RecordColumns.concatenate(private + shared))
    restored.finish_load()

    sender, home = (_empty(settings, Ownership(2, (shard,))) for shard in range(2))
    if sender.replica:
        add = EdgeEvent("a", "d", 0.0)  # of shards 0 and 1
        sender.apply([add, EdgeEvent("a", "b", 1.0)])
        _exchange(sender, home)
        home.apply([erasing("dst", "d")])
        sender.apply([add, erasing("src", "a")])
        _exchange(sender, home)


def _exchange(*models: Model) -> None:
    for model, other in permutations(models):
        assert other.replica
        for shard, message in model.publish().mail:
            other.replica.receive(shard, message)
        other.replica.follow(RecordColumns.concatenate(model.save_records(ALL).shared))


def _empty(settings: Settings, ownership: Ownership) -> Model:
    model = make_model(settings, ownership)
    model.finish_load()
    return model


def _sample_events(settings: Settings) -> list[Event]:
    if settings.model == "tensor":
        modes, ids = settings.modes, [str(number) for number in range(FIRST_STEP + 1)]
        tuples = [TupleEvent((one,) * len(modes), 0.0) for one in ids]
        events = tuples if modes else [TextEvent(f"x y {one}", 0.0) for one in ids]
        return [*events, erasing_in(modes, (modes or TEXT_MODES)[0], "0")]
    adds = [EdgeEvent("a", "b", 0.0), EdgeEvent("a", "c", 1.0)]
    merge = EdgeEvent("d", "a", 2.0, op="merge")
    return [*adds] if merge.op in refused_ops(settings) else [*adds, merge]
