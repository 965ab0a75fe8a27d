"""Sets the gauges that describe a worker's task."""

from collections.abc import Mapping

from prometheus_client import Gauge

from edgewake.worker.input.lag import Lag
from edgewake.worker.observability import metrics
from edgewake.worker.runtime.task import Task


def report_task(task: Task | None) -> None:
    lag = task.feed.lag() if task else Lag()
    metrics.LAG_RECORDS.set(lag.records)
    metrics.LAG_SECONDS.set(lag.seconds)
    metrics.JOURNAL_SECONDS.set(task.checkpoints.journal.seconds if task else 0)
    counts = dict(task.learner.state.counts()) if task else {}
    metrics.EDGES.set(counts.pop("edges", 0))
    _set_by_label(metrics.NODES, counts)
    _set_by_label(metrics.QUALITY, task.learner.quality() if task else {})


def _set_by_label(gauge: Gauge, values: Mapping[str, float]) -> None:
    if not values:
        gauge.clear()
    for label, value in values.items():
        gauge.labels(label).set(value)
