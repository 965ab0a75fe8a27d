"""What a scorer declares to the engine, and the arrays that its routines may touch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from edgewake.core.edge.graph.causes import Causes
from edgewake.core.edge.graph.clock import EventClock, GapBudget
from edgewake.core.edge.graph.dirty import DirtyTracker
from edgewake.core.edge.graph.edges import EdgeLog
from edgewake.core.edge.graph.nodes import Nodes
from edgewake.core.edge.sampling.segment_trees import Forest
from edgewake.core.native.jit import inline_routine
from edgewake.core.native.rng import Rng
from edgewake.core.native.structs import Array, Struct

PAPER, DEFAULT = range(2)  # the kinds of scorer
BLEND, ADD_UP = 1, 2  # how a group merges SGD steps: as on an embedding, or on a sum

Table = Literal["src", "dst", "state"]  # the state is one row, of what belongs to no node


class Part(NamedTuple):
    """Fields of a dst's row. With no `merge`, SGD leaves them alone, and only causes reach home."""

    merge: int | None
    fields: list[Any]  # as `np.dtype` takes them
    twin: bool = False  # the vector of the src with the same id reads them


# Some causes of one kind: the places of their rows, the kind, their `amount` and their `other`.
FoundCauses = tuple[Array, int, Array | float, Array | int]


def fields_of(parts: Sequence[Part]) -> list[Any]:
    return [field for part in parts for field in part.fields]


class RowLayout(NamedTuple):
    """The fields of each table, in one version.

    On the way to the next version, a field keeps its values if it keeps its name, and a list keeps
    as much of its start as fits. Then `upgrades[table](old, new)` does whatever else is needed.
    """

    version: int
    src: list[Any]
    dst: list[Any]
    state: list[Any]
    upgrades: Mapping[Table, Callable[[Array, Array], None]] = {}


class Rows:
    """All that a scorer stores: today's layout, and those of the releases, the oldest first.

    `state` is one record, as it starts. In a row, a new field starts at zero. The releases sent
    each other dst rows, before and after some events, from which `find_causes` tells those.
    """

    def __init__(
        self,
        version: int,
        src: list[Any],
        dst: Sequence[Part],
        state: Array,
        released: Sequence[RowLayout],
        find_causes: Callable[[Array, Array, Array], list[FoundCauses]] = lambda *_: [],
    ) -> None:
        self.version, self.first_state, self._find_causes = version, state, find_causes
        today = RowLayout(version, src, fields_of(dst), state.dtype.descr)
        self.layouts = {each.version: each for each in (today, *released)}
        tables: tuple[Table, ...] = ("src", "dst", "state")
        self._types: dict[tuple[Table, int], np.dtype[np.void]] = {
            (table, number): np.dtype(getattr(layout, table))
            for number, layout in self.layouts.items()
            for table in tables
        }
        if any(self._types[table, version] != np.dtype(getattr(today, table)) for table in tables):
            raise ValueError(f"layout {version} is released, so other fields need a new version")
        self.parts: list[tuple[slice, Part]] = []  # of a dst's row, each with its columns
        for part in dst:
            start = self.parts[-1][0].stop if self.parts else 0
            self.parts.append((slice(start, start + np.dtype(part.fields).itemsize // 4), part))
        merged = [(columns, part.merge) for columns, part in self.parts if part.merge]
        self.trained = np.array(
            [(n, how == BLEND) for at, how in merged for n in range(at.start, at.stop)],
            [("column", "i4"), ("blends", "?")],
        )

    def causes_between(self, before: Array, after: Array, elapsed: Array) -> list[FoundCauses]:
        """Take dst rows in today's layout, which are `elapsed` events apart."""
        dtype = self._types["dst", self.version]
        return self._find_causes(before.view(dtype)[:, 0], after.view(dtype)[:, 0], elapsed)

    def size(self, table: Table, version: int) -> int:
        """Count the bytes of one row."""
        if version not in self.layouts:
            raise ValueError(
                f"the state has rows of layout {version}, and this release reads up to layout "
                f"{self.version}; use the release that wrote it, or a later one"
            )
        return self._types[table, version].itemsize

    def upgrade(self, table: Table, version: int, data: Array) -> Array:
        """Bring rows that lie end to end to today's layout, as rows of float32."""
        rows = np.ascontiguousarray(data).reshape(-1).view(self._types[table, version])
        for later in range(version + 1, self.version + 1):
            old, rows = rows, np.zeros(len(rows), self._types[table, later])
            for source in (self.first_state, old) if table == "state" else (old,):
                for name in set(source.dtype.names or ()) & set(rows.dtype.names or ()):
                    both = tuple(map(slice, map(min, source[name].shape, rows[name].shape)))
                    rows[name][both] = source[name][both]
            if finish := self.layouts[later - 1].upgrades.get(table):
                finish(old, rows)
        return rows.view("<f4").reshape(len(rows), rows.itemsize // 4)


class Preset(NamedTuple):
    """A scorer's declaration: all that the engine knows of it."""

    kind: int
    rows: Rows
    vector: Mapping[str, int]  # its parts in order, with their lengths. The first is `embedding`
    pool: int  # the dst that it keeps as negatives
    steps: int
    gap_steps: int
    tau: float = 0.005
    constants: tuple[float, ...] = ()
    eager: bool = False  # `observe` takes the event's first step
    decays: bool = False  # dst vectors change with the count of events
    lists: bool = False  # it has shortlists and related dst to publish
    uniform: bool = False  # for comparisons: draw edges uniformly, without the tree
    averaged: tuple[str, ...] = ()  # fields of the state, among the workers of a group
    mean_weight_cap: float = 0.0  # if set, an edge keeps its mean capped weight, not its latest

    @property
    def dim(self) -> int:
        return sum(self.vector.values())

    @property
    def src_width(self) -> int:
        return self.rows.size("src", self.rows.version) // 4

    @property
    def dst_width(self) -> int:
        return self.rows.size("dst", self.rows.version) // 4

    @property
    def twin_columns(self) -> list[int]:
        """What a src's vector reads of the dst with its id."""
        return [n for at, part in self.rows.parts if part.twin for n in range(at.start, at.stop)]

    @property
    def twins(self) -> bool:
        return bool(self.twin_columns)


_SCALARS = np.dtype(
    [
        *((name, "i8") for name in ("kind", "layout", "seed", "dim", "embedding_dim")),
        ("workers", "f8"),
    ]
)  # the last is shards / owned shards

# A dst that a src names with a `weight`, which may be `gain` times that of a `part` of the score.
_NAMED = np.dtype(
    [("id_hash", "i8"), ("pick", "i8"), ("part", "i8"), ("gain", "f4"), ("weight", "f4")]
)
ENTRY = np.dtype([("slot", "<i4"), ("weight", "<f4"), ("kind", "u1")])  # of a published list
MOST_ENTRIES = 48  # in one that a scorer writes
MOST_PENDING = 4096
_CANDIDATE = np.dtype([("id_hash", "i8"), ("cell", "i4"), ("slot", "i4")])
_MOST_NAMED, _MOST_PICKS, _MOST_CANDIDATES, _WIDTH = 32, 128, 1024, 32


@dataclass(eq=False)
class Scratch(Struct):
    """Holds nothing from one event to the next."""

    vectors: Array  # rows as long as a vector
    query: Array
    context: Array  # the slots of a src's recent dst
    context_weights: Array
    tags: Array  # the slots of a dst's tags
    same_src: Array  # whether the event's src was also that of its dst's last

    edges: Array
    candidates: Array  # for a shortlist
    cells: Array  # their places, by open addressing; all 0 between uses
    keys: Array  # by which they are chosen
    evidence: Array  # a row for each

    picks: Array  # the slots of the dst that are scored. The next arrays have an entry for each
    by_pick: Array  # rows of such entries
    chosen: Array  # its place among the candidates
    stands_for: Array  # how many dst of the catalogue
    bases: Array
    weights: Array
    seen: Array
    trends: Array  # these three have rows, end to end
    inputs: Array
    hidden: Array
    signs: Array  # for each word of bits, that of each pick

    replies: Array
    named: Array
    naming_inputs: Array
    cosines: Array  # of the signs of each named dst and each pick
    gradient: Array


def _new_scratch(dim: int) -> Scratch:
    floats, ints = partial(np.zeros, dtype=np.float32), partial(np.zeros, dtype=np.int32)
    return Scratch(
        vectors=floats((3, dim)),
        query=floats(dim),
        context=ints(_MOST_NAMED),
        context_weights=floats(_MOST_NAMED),
        tags=ints(_MOST_NAMED),
        same_src=np.zeros(1, np.bool_),
        edges=ints(_MOST_CANDIDATES),
        candidates=np.zeros(_MOST_CANDIDATES, _CANDIDATE),
        cells=np.zeros(4 * _MOST_CANDIDATES, np.uint16),
        keys=floats(_MOST_CANDIDATES),
        evidence=floats((_MOST_CANDIDATES, 16)),
        picks=ints(_MOST_PICKS),
        by_pick=floats((2, _MOST_PICKS)),
        chosen=ints(_MOST_PICKS),
        **{name: floats(_MOST_PICKS) for name in ("stands_for", "bases", "weights", "seen")},
        **{name: floats(_MOST_PICKS * _WIDTH) for name in ("trends", "inputs", "hidden")},
        signs=np.zeros((dim // 32, _MOST_PICKS), np.int64),
        replies=np.zeros(_MOST_NAMED, _NAMED),
        named=np.zeros(_MOST_NAMED, _NAMED),
        naming_inputs=floats((_MOST_NAMED, _WIDTH)),
        cosines=floats((_MOST_NAMED, _MOST_PICKS)),
        gradient=floats(_WIDTH * _WIDTH),
    )


@dataclass(eq=False)
class Erased(Struct):
    """Keys for the erased nodes that rows may still name, until a sweep has visited all slots."""

    scalars: Array  # their `count`; the oldest, which are `covered` by this pass; and its `cursor`
    keys: Array
    cells: Array  # the same, by open addressing

    def pending(self) -> Array:
        return self.keys[: self.scalars["count"][0]]


def _new_erased() -> Erased:
    scalars = np.zeros(1, [(name, "i8") for name in ("count", "covered", "cursor")])
    return Erased(scalars, np.zeros(MOST_PENDING, "<i8"), np.zeros(4 * MOST_PENDING, np.int64))


@dataclass(eq=False)
class Scorer(Struct):
    """No array's size is part of this type, so rows of any width run the same compiled code."""

    scalars: Array
    constants: Array
    state: Array  # stored, and part of the digest
    pool: Array  # dst slots, stored too; the entries of a dst that leaves become -1
    index: Array  # from id hashes to dst slots; rebuilt from the rows
    erased: Erased  # stored, and no part of the digest
    scratch: Scratch

    nodes: Nodes
    dirty: DirtyTracker  # a row that is to be written comes from `edit` or `train`
    causes: Causes  # each change that an event makes to a dst is noted here too
    rng: Rng
    # Only to read.
    edges: EdgeLog
    clock: EventClock
    budget: GapBudget
    outer: Forest  # for `random_dst`
    inner: Forest


def new_scorer(preset: Preset, *lent: Any) -> Scorer:
    """Make a scorer as it starts. `lent` are the parts of the graph, from `nodes` on."""
    sizes = preset.dim, preset.vector["embedding"]
    scalars = np.array([(preset.kind, preset.rows.version, 0, *sizes, 1)], _SCALARS)
    constants = np.array(preset.constants, np.float64)
    state = np.frombuffer(preset.rows.first_state.tobytes(), np.float64).copy()
    pool, index = np.full(preset.pool, -1, np.int32), np.zeros(1, np.int32)
    own = scalars, constants, state, pool, index, _new_erased(), _new_scratch(preset.dim)
    return Scorer(*own, *lent)


@inline_routine
def embedding_dim(s: Scorer) -> int:
    size: int = s.scalars[0].embedding_dim
    return size
