"""The one list of metrics. Memory and CPU come from the client library's `process_*` metrics."""

import collections
import math
from collections.abc import Mapping

import structlog
from prometheus_client import Counter, Gauge, Histogram

SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0)

LAG_RECORDS = Gauge("edgewake_lag_records", "Input records that wait to be learned.")
LAG_SECONDS = Gauge("edgewake_lag_seconds", "How long the oldest of them has waited.")
STUCK_PARTITIONS = Gauge("edgewake_stuck_partitions", "Input partitions that cannot be read.")
EVENTS = Counter(
    "edgewake_events", "Events committed: one for each record, or for each item that is exploded."
)
SKIPPED = Counter("edgewake_skipped", "Input records that were filtered or had a null value.")
DEAD_LETTERS = Counter("edgewake_dead_letters", "Input records committed as dead letters.")
STEPS = Counter("edgewake_steps", "Training steps, by kind: floor or gap.", ["kind"])
COMMIT_SECONDS = Histogram("edgewake_commit_seconds", "Time that a commit took.", buckets=SECONDS)
PUBLISH_DELAY = Histogram(
    "edgewake_publish_delay_seconds",
    "Time from the timestamp of a commit's oldest record to the commit's end.",
    buckets=SECONDS,
)
FAILED_COMMITS = Counter("edgewake_failed_commits", "Attempts to commit that failed.")
FAILED_TRIMS = Counter("edgewake_failed_trims", "Failed tries to delete records no longer needed.")
PUBLISHED = Counter("edgewake_published", "Vectors and tombstones published.")
STATE_BYTES = Counter("edgewake_state_bytes", "Bytes of state records committed.")
CHECKPOINTS = Counter(
    "edgewake_checkpoints", "Checkpoints completed, by kind: full or partial.", ["kind"]
)
JOURNAL_SECONDS = Gauge(
    "edgewake_journal_seconds", "CPU time that a restore would now spend running the journal."
)
NODES = Gauge("edgewake_nodes", "Nodes at home on this worker, by role.", ["role"])
EDGES = Gauge("edgewake_edges", "Edges on this worker.")
EVICTIONS = Counter(
    "edgewake_evictions",
    "Nodes or edges that a cap removed, by cap: max_nodes, max_edges or max_degree.",
    ["cap"],
)
SHARDS = Gauge("edgewake_shards", "Shards assigned to this worker.")
RESTORING = Gauge("edgewake_restoring", "1 during a restore.")
RESTORE_REMAINING = Gauge(
    "edgewake_restore_remaining_records", "Offsets of state that a restore has yet to read."
)
QUALITY = Gauge(
    "edgewake_quality_mrr",
    "Recent MRR on events before they are learned, by ranker: model or trending.",
    ["ranker"],
)
COVERAGE = Gauge(
    "edgewake_quality_coverage",
    "The share of the recently chosen dst that recent top tens held, by ranker.",
    ["ranker"],
)
FIT = Gauge(
    "edgewake_quality_fit",
    "Tensor model: the share that it explains, by tuples: recent. Below 0, zeros fit better.",
    ["tuples"],
)

CHECKPOINTS_BY_KIND = {kind: CHECKPOINTS.labels(kind) for kind in ("full", "partial")}
EVICTIONS_BY_CAP = {cap: EVICTIONS.labels(cap) for cap in ("max_nodes", "max_edges", "max_degree")}
FLOOR_STEPS = STEPS.labels("floor")
GAP_STEPS = STEPS.labels("gap")


log = structlog.get_logger()

LOG_EVERY = 600.0  # seconds, for each cap


class EvictionReport:
    """A cap's first eviction is logged at once. Each line counts those since the one before."""

    def __init__(self) -> None:
        self._unlogged = collections.Counter[str]()
        self._logged_at: dict[str, float] = {}

    def report(self, evicted: Mapping[str, int], now: float) -> None:
        """Take the counts of a commit that has landed."""
        for cap, count in evicted.items():
            EVICTIONS_BY_CAP[cap].inc(count)
            self._unlogged[cap] += count
            if self._unlogged[cap] and now >= self._logged_at.get(cap, -math.inf) + LOG_EVERY:
                self._logged_at[cap] = now
                log.warning(
                    "a cap is evicting the least recently used; raise it to keep them",
                    setting=cap,
                    **{"nodes" if cap == "max_nodes" else "edges": self._unlogged.pop(cap)},
                )
