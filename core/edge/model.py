"""The edge model, as a library."""

from collections.abc import Sequence
from contextlib import closing
from itertools import chain
from numbers import Integral
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgewake.core.edge import memory
from edgewake.core.edge.catalogue import Catalogue
from edgewake.core.edge.graph.nodes import DST, FOREIGN, HOME, ROLES, SRC, forget
from edgewake.core.edge.memory import new_graph
from edgewake.core.edge.publishing import vectors
from edgewake.core.edge.records.loading import Loader
from edgewake.core.edge.records.writing import digest, last_ts, live_edges, whole_state
from edgewake.core.edge.sampling.segment_trees import items_of
from edgewake.core.edge.scorers.base import Preset
from edgewake.core.edge.scorers.interface import find_preset, finish_sweep, write_scores
from edgewake.core.edge.training.applying import EventColumns, Tags, apply, check, read_tags
from edgewake.core.edge.training.kernels import (
    ADD,
    DISLIKE,
    ERASE_DST,
    ERASE_SRC,
    MERGE,
    OVERRIDE,
    REMOVE,
    TAG,
    take_steps,
)
from edgewake.core.edge.training.visitors import VisitorHistory, absorb, between_merges
from edgewake.core.native.byte_strings import ByteStrings, Ids, as_texts, encode
from edgewake.core.protocol import BeforeKernel
from edgewake.core.snapshots import FilePath, Header, Snapshot, SnapshotFile, write_snapshot
from edgewake.schemas.events import OVERRIDING_ADD, EdgeEvent, both_ways, erasing
from edgewake.schemas.vectors import DISLIKED

KEYWORDS = (
    *("seed", "preset", "undirected", "steps", "gap_steps", "edge_ttl", "node_ttl"),
    *("max_nodes", "max_edges", "max_degree", "dim"),
)
OPS = {"add": ADD, "remove": REMOVE, "dislike": DISLIKE, "tag": TAG, "merge": MERGE}
OPS |= {OVERRIDING_ADD: OVERRIDE}


class EdgeModel:
    """Learns a vector for each src and dst from a stream of edges, by diffused SGD.

    The dot product of a pair's vectors comes close to its exact score. The model is a function of
    its settings, the events and the calls to `train`: how events are batched leaves no trace.
    It is not safe to use from two threads at once.

    `steps` is the floor of SGD steps for each event, and `gap_steps` what each event adds to the
    budget of `train`; both default to the preset's. `edge_ttl` and `node_ttl` expire what has
    been idle for that many seconds of event time. Past a cap, the longest idle leave first.
    `dim` is the length of a vector: a multiple of 32 from 64 to 1024, by default 128.

    >>> model = EdgeModel(seed=0)
    >>> model.learn(["u1", "u2"], ["a9", "a9"], [10.0, 11.5])
    >>> model.scores("u1", ["a9"]).shape
    (1,)
    """

    def __init__(
        self,
        seed: int = 0,
        *,
        preset: str | Preset = "default",
        undirected: bool = False,
        steps: int | None = None,
        gap_steps: int | None = None,
        edge_ttl: float | None = None,
        node_ttl: float | None = None,
        max_nodes: int = 2_000_000,
        max_edges: int = 10_000_000,
        max_degree: int = 10_000,
        dim: int | None = None,
    ) -> None:
        given = locals()
        self._keywords = {name: given[name] for name in KEYWORDS}
        self._preset = find_preset(preset, dim) if isinstance(preset, str) else preset
        self._undirected = undirected
        g = self._graph = new_graph(self._preset)
        owners = {"seed": g.scorer.scalars, "gap_steps": g.budget.scalars}
        for name, value, least in (
            ("seed", seed, 0),
            ("steps", self._preset.steps if steps is None else steps, 1),
            ("gap_steps", self._preset.gap_steps if gap_steps is None else gap_steps, 0),
            ("max_nodes", max_nodes, 2),
            ("max_edges", max_edges, 1),
            ("max_degree", max_degree, 1),
        ):
            if not isinstance(value, Integral) or not least <= value < 2**63:
                raise ValueError(f"{name} must be an integer from {least} to 2**63 - 1")
            owners.get(name, g.settings)[name] = value
        for name, ttl in (("edge_ttl", edge_ttl), ("node_ttl", node_ttl)):
            if ttl is not None and not ttl > 0:
                raise ValueError(f"{name} must be positive, or None for no expiry")
            g.settings[name] = np.inf if ttl is None else ttl
        g.rng.state[0], g.settings["mirrored"] = seed, undirected
        self._catalogue = Catalogue(max_nodes)

    @property
    def dim(self) -> int:
        """The length of a vector."""
        return self._preset.dim

    @property
    def steps(self) -> int:
        """The floor of SGD steps for each event."""
        return int(self._graph.settings["steps"][0])

    @property
    def gap_steps(self) -> int:
        """The steps that each event adds to the budget of `train`."""
        return int(self._graph.budget.scalars["gap_steps"][0])

    def learn(
        self,
        src: Ids,
        dst: Ids,
        ts: ArrayLike,
        weight: ArrayLike | None = None,
        tags: Sequence[Ids] | None = None,
    ) -> None:
        """Add edges in order, each with its floor of steps. Bad input changes nothing.

        `tags` has a list for each edge. One that is not empty replaces the tags of its dst.
        """
        self._apply_edges(src, dst, ts, weight, ADD, () if tags is None else read_tags(tags))

    def remove(self, src: Ids, dst: Ids, ts: ArrayLike) -> None:
        """Train edges towards 0 and drop them, or withdraw dislikes. Others are passed over."""
        self._apply_edges(src, dst, ts, None, REMOVE)

    def dislike(self, src: Ids, dst: Ids, ts: ArrayLike, weight: ArrayLike | None = None) -> None:
        """Train pairs down, and rank each dst last for its src until `remove`. Any edge goes."""
        self._apply_edges(src, dst, ts, weight, DISLIKE)

    def tag(self, dst: Ids, tags: Sequence[Ids], ts: ArrayLike) -> None:
        """Replace the tags of dst, such as their categories. A new dst starts near them."""
        ids = encode(dst)
        self._apply(_batch(ids._replace(sizes=0 * ids.sizes), ids, ts, None, TAG, read_tags(tags)))

    def merge(self, src: Ids, visitor: Ids, ts: ArrayLike) -> None:
        """Give each src the edges and recent context of a visitor: another src, which leaves."""
        if self._undirected:
            raise ValueError("an undirected model cannot merge, as its src are dst too")
        self._apply(_batch(encode(src), encode(visitor), ts, None, MERGE))

    def erase(self, role: str, ids: Ids) -> None:
        """Drop nodes with their edges: in both roles, if the model is undirected."""
        roles, given = [_role(role)], as_texts(ids)
        roles = [SRC, DST] if self._undirected else roles
        self.apply([erasing(ROLES[roles[0]], one) for one in given])
        for each in roles:
            slots = self._graph.ids.find(encode(given), each)
            forget(self._graph.ids, self._graph.nodes, slots[slots >= 0])
        finish_sweep(self._graph.scorer)

    def apply(self, events: Sequence[EdgeEvent], before_kernel: BeforeKernel = None) -> int:
        """Apply checked events of any op, in order. Return the training steps taken."""
        events = both_ways(events) if self._undirected else events
        batch = _batch_of(events)
        places = np.flatnonzero((batch.op == TAG) | (batch.op == ERASE_DST))
        listing = [events[at] for at in places.tolist()]
        if any(event.tags is None for event in listing):
            batch = _batch_of([event for event in events if event.tags is not None])
        self._apply(batch, before_kernel)
        if listing:
            self._relisted(self._catalogue.apply(listing))
        return int(np.count_nonzero(batch.op <= REMOVE)) * self.steps

    def train(self, steps: int) -> int:
        """Spend up to `steps` of the gap's budget. Return the steps taken: 0 once it is spent."""
        g = self._graph
        budget = int(g.budget.scalars["left"][0])
        steps = min(int(steps), budget)
        if steps <= 0:
            return 0
        memory.reserve_steps(g, steps)
        taken = take_steps(g, steps)
        g.budget.scalars["left"] = budget - taken if taken == steps else 0
        return taken

    def scores(self, src: str | int, ids: Ids) -> NDArray[np.float32]:
        """Return one src's exact score for each dst: 0 if either is unknown."""
        scores: NDArray[np.float32] = self.score_table([src], ids)[0]
        return scores

    def score_table(self, src: Ids, dst: Ids) -> NDArray[np.float32]:
        """Return a row of `scores` for each src."""
        g = self._graph
        users, slots = g.ids.find(encode(src), SRC), g.ids.find(encode(dst), DST)
        table = np.zeros((len(users), len(slots)), np.float32)
        for slot, scores in zip(users.tolist(), table, strict=True):
            if slot >= 0 and g.nodes.info["alive"][slot]:
                write_scores(g.scorer, slot, slots, scores)
                if g.nodes.info["dislikes"][slot]:
                    edges = g.edges.log.take(items_of(g.inner, slot) >> 1)
                    scores[np.isin(slots, edges["dst"][edges["count"] == 0])] = DISLIKED
        return table

    def src_vectors(self, ids: Ids) -> NDArray[np.float32]:
        """Return a row for each id: zeros if it is unknown."""
        return vectors(self._graph, self._graph.ids.find(encode(ids), SRC), self.dim)

    def dst_vectors(self, ids: Ids) -> NDArray[np.float32]:
        """Return a row for each id: zeros if it is unknown."""
        return vectors(self._graph, self._graph.ids.find(encode(ids), DST), self.dim)

    def similarity_vectors(self, ids: Ids) -> NDArray[np.float32]:
        """Return a row for each dst, whose cosine with another says how alike the two are.

        It is the first quarter of the dst's vector, or with the preset `paper` all of it.
        """
        return np.ascontiguousarray(self.dst_vectors(ids)[:, : self._preset.vector["embedding"]])

    def ids(self, role: str) -> list[str]:
        """List the nodes of a role, "src" or "dst", the longest idle first."""
        orders = (SRC,) if _role(role) == SRC else (HOME, FOREIGN)
        slots = np.concatenate([items_of(self._graph.outer, order) for order in orders])
        return self._graph.ids.of(slots[~self._graph.nodes.info["is_tag"][slots]]).to_text()

    def edges(self) -> tuple[list[str], list[str], NDArray[np.int64]]:
        """List the src, dst and count of each edge, the longest idle first. A dislike counts 0."""
        g = self._graph
        edges = g.edges.log.take(live_edges(g))
        src, dst = g.ids.of(edges["src"]).to_text(), g.ids.of(edges["dst"]).to_text()
        return src, dst, edges["count"].astype(np.int64)

    def digest(self) -> str:
        """Hash the nodes, edges, sampling weights, clock, scorer and random state.

        The settings and the gap's unspent budget are left out. Two models with equal digests give
        the same vectors, but may go on to learn differently if either of those differs.
        """
        finish_sweep(self._graph.scorer)
        return digest(self._graph)

    def save(self, path: FilePath) -> None:
        """Write a snapshot, for `load` or `edgewake restore`. A failure leaves the old file."""
        if not isinstance(self._keywords["preset"], str):
            raise ValueError("only a model whose preset has a name can be saved")
        write_snapshot(path, self.snapshot())

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read a snapshot from `save` or `edgewake backup`. The model goes on as that one would.

        Raises ValueError for a file that is cut short, damaged or of another kind.
        """
        with closing(SnapshotFile(path)) as file:
            file.expect("edge")
            model = cls(**{name: file.header.settings[name] for name in KEYWORDS})
            model._graph.settings["epoch"] = file.header.epoch
            loader = Loader(model._graph, model._preset, 0)
            for records in file.records():
                loader.load(model._catalogue.load(records))
        loader.finish()
        return model

    def snapshot(self) -> Snapshot:
        """Return the whole state, as `save` writes it."""
        g, keywords = self._graph, self._keywords | {"dim": self.dim}
        if not g.clock.shards["owned"].all():
            raise ValueError("a snapshot needs every shard")
        header = Header("edge", keywords, last_ts(g), int(g.settings["epoch"][0]))
        finish_sweep(g.scorer)
        listings = self._catalogue.records(list(self._catalogue.listings), 1)
        return Snapshot(header, chain(whole_state(g), listings))

    def _apply_edges(
        self,
        src: Ids,
        dst: Ids,
        ts: ArrayLike,
        weight: ArrayLike | None,
        op: int,
        tags: Sequence[Tags] = (),
    ) -> None:
        batch = _batch(encode(src), encode(dst), ts, weight, op, tags)
        if self._undirected:
            check(self._graph, batch)
            batch = _both_ways(batch)
        self._apply(batch)

    def _apply(self, batch: EventColumns, before_kernel: BeforeKernel = None) -> None:
        g = self._graph
        check(g, batch)
        for run in between_merges(g, batch, self._hand_over) if MERGE in batch.op else [batch]:
            apply(g, run, before_kernel)

    def _hand_over(self, history: VisitorHistory, shard: int, visitor: int) -> None:
        absorb(self._graph, history)

    def _relisted(self, ids: list[str]) -> None:
        """Called with the dst whose titles or availability have changed."""


def _batch_of(events: Sequence[EdgeEvent]) -> EventColumns:
    src, dst = encode([one.src for one in events]), encode([one.dst for one in events])
    ts = np.array([one.ts for one in events], np.float64)
    weight = np.array([one.weight for one in events], np.float64)
    op = np.array([OPS.get(one.op, ERASE_SRC) for one in events], np.uint8)
    op[(op == ERASE_SRC) & (src.sizes == 0)] = ERASE_DST
    tags = [one.tags or () for one in events]
    places = [one.place for one in events]
    optional = tags if any(tags) or TAG in op else (), places if any(places) else ()
    return EventColumns(src, dst, ts, weight, op, *optional)


def _batch(
    src: ByteStrings,
    dst: ByteStrings,
    ts: ArrayLike,
    weight: ArrayLike | None,
    op: int,
    tags: Sequence[Tags] = (),
) -> EventColumns:
    count = len(src.sizes)
    weights = np.ones(count) if weight is None else np.array(weight, np.float64)
    return EventColumns(
        src, dst, np.array(ts, np.float64), weights, np.full(count, op, np.uint8), tags
    )


def _role(role: str) -> int:
    if role not in ROLES:
        raise ValueError(f'role must be "src" or "dst", not {role!r}')
    return ROLES.index(role)


def _both_ways(batch: EventColumns) -> EventColumns:
    """Follow each edge but a self-loop with its reverse, which has no tags."""
    one, other = batch.src.to_bytes(), batch.dst.to_bytes()
    count, ends = len(one), ByteStrings.of_bytes(one + other)
    kept = np.ones((count, 2), bool)
    kept[:, 1] = [a != b for a, b in zip(one, other, strict=True)]
    event, reverse = np.nonzero(kept)
    src, dst = ends.take(event + count * reverse), ends.take(event + count * (1 - reverse))
    tags = batch.tags and [() if back else batch.tags[i] for i, back in np.argwhere(kept).tolist()]
    return EventColumns(src, dst, batch.ts[event], batch.weight[event], batch.op[event], tags)
