"""The figures that the tables, the JSON and the report all show. Field names are JSON keys."""

import msgspec


class Quality(msgspec.Struct):
    mrr: float
    hit_at_10: float
    auc_random: float
    auc_recent: float
    coverage: float


class Split(msgspec.Struct):
    """Each method's quality on some of the queries; no method's if there are none."""

    queries: int
    methods: dict[str, Quality]


class AgeSplit(Split):
    """The queries that are among their dst's first events."""

    first_events: int


class Period(Split):
    """The queries in a stretch of the file that ends at an event."""

    until_event: int


class StepsPoint(msgspec.Struct):
    steps: int
    gap_steps: int
    quality: Quality


class Verdict(msgspec.Struct):
    """The model against the best baseline. `error` is the standard error of their MRRs' gap."""

    winner: str
    best_baseline: str
    error: float
    sentences: list[str]


class Protocol(msgspec.Struct):
    events: int
    warm_up: int
    src: int
    dst: int
    repeats: float
    hides_seen: bool
    trending_half_life: int
    refresh_every: int
    preset: str
    seed: int
    steps: int
    gap_steps: int
    unseen_only: bool
    shuffled_events: int


class AlsSummary(msgspec.Struct):
    """`trainings` start from scratch, and `updates` solve only for the nodes with new edges."""

    nightly: bool
    factors: int
    regularization: int
    trainings: int
    updates: int
    answered: int


class IdMatch(msgspec.Struct):
    """A file's ids of one role, and those of them that are in no event."""

    ids: int
    unmatched: int
    examples: list[str]


class FileSummary(msgspec.Struct):
    """A user's own baseline. `answered` counts the queries whose src it knew."""

    name: str
    kind: str
    timed: bool
    src: IdMatch
    dst: IdMatch
    answered: int


class Neighbour(msgspec.Struct):
    id: str
    events: int
    cosine: float


class Neighbourhood(msgspec.Struct):
    id: str
    events: int
    nearest: list[Neighbour]


class Dislikes(msgspec.Struct):
    """The share of pairs in which the added dst scores above the disliked one."""

    pairs: int
    model: float
    no_signals: float
    error: float  # the standard error of their gap


class Evaluation(msgspec.Struct):
    """All that `edgewake evaluate` found; its JSON output is this, encoded."""

    protocol: Protocol
    verdict: Verdict
    overall: Split
    new_edges: Split
    repeated_edges: Split
    by_age: list[AgeSplit]
    over_time: list[Period]
    by_steps: list[StepsPoint]
    unseen: Split
    als: AlsSummary | None = None
    files: dict[str, FileSummary] = msgspec.field(default_factory=dict)
    neighbours: list[Neighbourhood] = msgspec.field(default_factory=list)
    signals: dict[str, int] = msgspec.field(default_factory=dict)
    dislikes: Dislikes | None = None
    notes: list[str] = msgspec.field(default_factory=list)
