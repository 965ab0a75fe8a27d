"""The edge model, as a library."""

from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgewake.core.edge import capacity as room
from edgewake.core.edge.graph.arrays import DST, FOREIGN, HOME, ROLES, SRC, Graph
from edgewake.core.edge.graph.node_ids import MAX_ID_BYTES, Ids, encode, find, forget, names
from edgewake.core.edge.node_vectors import vectors
from edgewake.core.edge.sampling.segment_trees import items_of
from edgewake.core.edge.scorers.presets import PRESETS, Preset
from edgewake.core.edge.state.digest import digest, live_edges
from edgewake.core.edge.training import ADD, ERASE_DST, ERASE_SRC, REMOVE, Events, take_steps
from edgewake.core.native.byte_strings import Spans
from edgewake.core.native.structs import Array

_BATCH = 8192  # events whose ids get their slots at once


class EdgeModel:
    """Learns a vector for each src and dst from a stream of edges, by diffused SGD.

    The score of a pair is the dot product of its vectors. The model is a function of its
    settings, the events and the calls to `train`: how events are batched leaves no trace.
    It is not safe to use from two threads at once.

    `steps` is the floor of SGD steps for each event, and `gap_steps` what each event adds to the
    budget of `train`; both default to the preset's. `edge_ttl` and `node_ttl` expire what has
    been idle for that many seconds of event time. Past a cap, the longest idle leave first.

    >>> model = EdgeModel(seed=0)
    >>> model.learn(["u1", "u2"], ["a9", "a9"], [10.0, 11.5])
    >>> (model.dst_vectors(["a9"]) @ model.src_vectors(["u1"])[0]).shape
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
    ) -> None:
        if isinstance(preset, str) and preset not in PRESETS:
            raise ValueError(f"preset must be one of {', '.join(PRESETS)}, not {preset!r}")
        self._preset = PRESETS[preset] if isinstance(preset, str) else preset
        self._undirected = undirected
        self._graph = room.new_graph(self._preset)
        head = self._graph.head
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
            head[name] = value
        for name, ttl in (("edge_ttl", edge_ttl), ("node_ttl", node_ttl)):
            if ttl is not None and not ttl > 0:
                raise ValueError(f"{name} must be positive, or None for no expiry")
            head[name] = np.inf if ttl is None else ttl
        head["random"] = seed

    @property
    def dim(self) -> int:
        """The length of a vector."""
        return self._preset.dim

    @property
    def steps(self) -> int:
        """The floor of SGD steps for each event."""
        return int(self._graph.head["steps"][0])

    @property
    def gap_steps(self) -> int:
        """The steps that each event adds to the budget of `train`."""
        return int(self._graph.head["gap_steps"][0])

    def learn(self, src: Ids, dst: Ids, ts: ArrayLike, weight: ArrayLike | None = None) -> None:
        """Add edges in order, each with its floor of steps. Bad input changes nothing."""
        self._apply_edges(encode(src), encode(dst), ts, weight, ADD)

    def remove(self, src: Ids, dst: Ids, ts: ArrayLike) -> None:
        """Train edges towards 0 and drop them. An unknown edge is passed over."""
        self._apply_edges(encode(src), encode(dst), ts, None, REMOVE)

    def erase(self, role: str, ids: Ids) -> None:
        """Drop nodes with their edges: in both roles, if the model is undirected."""
        roles = np.array([_role(role)], np.uint8)
        if self._undirected:
            roles = np.array([SRC, DST], np.uint8)
        given = encode(ids)
        both = given.take(np.repeat(np.arange(len(given.sizes)), len(roles)))
        op = ERASE_SRC + np.tile(roles, len(given.sizes))
        src = both._replace(sizes=both.sizes * (op == ERASE_SRC))
        dst = both._replace(sizes=both.sizes * (op == ERASE_DST))
        apply(self._graph, src, dst, np.zeros(len(op)), np.ones(len(op)), op)
        for each in roles.tolist():
            slots = find(self._graph, each, given)
            forget(self._graph, slots[slots >= 0])

    def train(self, steps: int) -> int:
        """Spend up to `steps` of the gap's budget. Return the steps taken: 0 once it is spent."""
        g = self._graph
        budget = int(g.head["budget"][0])
        steps = min(int(steps), budget)
        if steps <= 0:
            return 0
        room.reserve_stale(g, steps)
        taken = take_steps(g, steps)
        g.head["budget"] = budget - taken if taken == steps else 0
        return taken

    def src_vectors(self, ids: Ids) -> NDArray[np.float32]:
        """Return a row for each id: zeros if it is unknown."""
        return vectors(self._graph, find(self._graph, SRC, encode(ids)), self.dim)

    def dst_vectors(self, ids: Ids) -> NDArray[np.float32]:
        """Return a row for each id: zeros if it is unknown."""
        return vectors(self._graph, find(self._graph, DST, encode(ids)), self.dim)

    def ids(self, role: str) -> list[str]:
        """List the nodes of a role, "src" or "dst", the longest idle first."""
        orders = (SRC,) if _role(role) == SRC else (HOME, FOREIGN)
        slots = np.concatenate([items_of(self._graph.outer, order) for order in orders])
        return names(self._graph, slots).to_text()

    def edges(self) -> tuple[list[str], list[str], NDArray[np.int64]]:
        """List the src, dst and count of each edge, the longest idle first."""
        g = self._graph
        edges = g.edges.take(live_edges(g))
        src, dst = names(g, edges["src"]).to_text(), names(g, edges["dst"]).to_text()
        return src, dst, edges["count"].astype(np.int64)

    def digest(self) -> str:
        """Hash the state. Models with equal settings and digests go on to learn alike."""
        return digest(self._graph)

    def _apply_edges(
        self, src: Spans, dst: Spans, ts: ArrayLike, weight: ArrayLike | None, op: int
    ) -> None:
        times = np.array(ts, np.float64)
        weights = np.ones(len(src.sizes)) if weight is None else np.array(weight, np.float64)
        if self._undirected:
            _check_lengths(src, dst, times, weights)
            src, dst, event = _both_ways(src, dst)
            times, weights = times[event], weights[event]
        apply(self._graph, src, dst, times, weights, np.full(len(src.sizes), op, np.uint8))


def _role(role: str) -> int:
    if role not in ROLES:
        raise ValueError(f'role must be "src" or "dst", not {role!r}')
    return ROLES.index(role)


def _both_ways(src: Spans, dst: Spans) -> tuple[Spans, Spans, Array]:
    """Follow each edge but a self-loop with its reverse. Also return the event of each result."""
    one, other = src.to_bytes(), dst.to_bytes()
    count, ends = len(one), Spans.of_bytes(one + other)
    kept = np.ones((count, 2), bool)
    kept[:, 1] = [a != b for a, b in zip(one, other, strict=True)]
    event, reverse = np.nonzero(kept)
    return ends.take(event + count * reverse), ends.take(event + count * (1 - reverse)), event


def _check_lengths(src: Spans, dst: Spans, *columns: Array) -> None:
    if any(column.shape != src.sizes.shape for column in (dst.sizes, *columns)):
        raise ValueError("src, dst, ts and weight must be sequences of one length")


def _check(src: Spans, dst: Spans, ts: Array, weight: Array, op: Array) -> None:
    _check_lengths(src, dst, ts, weight, op)
    if (op > ERASE_DST).any():
        raise ValueError(f"op must be from {ADD} to {ERASE_DST}")
    sizes = np.concatenate((src.sizes[op != ERASE_DST], dst.sizes[op != ERASE_SRC]))
    if ((sizes == 0) | (sizes > MAX_ID_BYTES)).any():
        raise ValueError(f"an id must have from 1 to {MAX_ID_BYTES} bytes")
    if not np.isfinite(ts[op <= REMOVE]).all():
        raise ValueError("ts must be finite")
    if not ((weight >= 0) & (weight < np.inf))[op == ADD].all():
        raise ValueError("weight must be finite and not negative")


def apply(g: Graph, src: Spans, dst: Spans, ts: Array, weight: Array, op: Array) -> None:
    """Check events, and then apply them in order."""
    _check(src, dst, ts, weight, op)
    ts, op = ts.astype(np.float64), op.astype(np.uint8)
    weight = np.minimum(weight, np.finfo(np.float32).max).astype(np.float32)
    for start in range(0, len(op), _BATCH):
        part = slice(start, start + _BATCH)
        slots = room.admit(g, src.take(part), dst.take(part))
        room.run(g, Events(*slots, ts[part], weight[part], op[part]))
