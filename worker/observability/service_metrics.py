"""The metrics of `edgewake serve`, in a registry of their own, as the demo also runs a worker."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)

REQUEST_SECONDS = Histogram(
    "edgewake_serve_request_seconds",
    "Time that an answer took, by route.",
    ["route"],
    buckets=(0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5),
    registry=REGISTRY,
)
REFUSALS = Counter(
    "edgewake_serve_refusals",
    "Requests that got no answer, by status.",
    ["status"],
    registry=REGISTRY,
)
STALENESS = Gauge(
    "edgewake_serve_staleness_seconds", "How far answers trail the output topic.", registry=REGISTRY
)
SKIPPED = Gauge(
    "edgewake_serve_skipped_records", "Stray records on the output topic.", registry=REGISTRY
)
