"""Shows how far a long job has come: a bar on a terminal, and log lines anywhere else."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import structlog
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

log = structlog.get_logger()

LOG_EVERY = 2.0


@contextmanager
def show_progress(job: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a function to call with the records done and their total."""
    console = Console(stderr=True)
    rate = TextColumn("{task.fields[rate]:,}/s")
    columns = (TextColumn(job), BarColumn(), MofNCompleteColumn(), rate, TimeRemainingColumn())
    with Progress(*columns, console=console, disable=not console.is_terminal) as bar:
        task_id = bar.add_task(job, total=None, rate=0)
        [task] = bar.tasks
        logged_at = 0.0

        def update(done: int, total: int) -> None:
            nonlocal logged_at
            if task.total is None:  # what a resumed job had done already is no sign of its rate
                bar.reset(task_id, total=total, completed=done, rate=0)
                logged_at = time.monotonic()
            bar.update(task_id, completed=done, total=total, rate=round(task.speed or 0))
            if bar.disable and time.monotonic() - logged_at >= LOG_EVERY:
                logged_at = time.monotonic()
                per_second, left = task.fields["rate"], task.time_remaining
                log.info(job, done=done, of=total, per_second=per_second, seconds_left=left)

        yield update
