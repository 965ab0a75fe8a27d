"""Finds the highest rate at which 99% of events reach the output within a second."""

from benchmarks.speed.latency import TIMED_A_SECOND, LiveEvents, Stopwatch, measure_delays
from benchmarks.speed.results import figure, heading
from benchmarks.speed.timed_deployment import Deployment

RATES = (
    *(2_000, 3_200, 4_000, 5_000, 6_300, 8_000, 10_000, 12_500, 16_000),
    *(20_000, 25_000, 32_000, 40_000, 50_000, 63_000, 80_000, 100_000),
)
CLIMB_SECONDS = 5
HOLD_SECONDS = 120
LATE = 1.0


def find_peak_rate(deployment: Deployment, live: LiveEvents) -> int:
    """Climb until two short tries in a row fail; then come down until a rate holds for long."""
    heading(f"The highest rate that holds p99 under {LATE:.0f} s for {HOLD_SECONDS} s")
    top = -1
    for step, rate in enumerate(RATES):
        if _holds(deployment, live, rate, CLIMB_SECONDS):
            top = step
        elif step > top + 1:
            break
    downwards = reversed(RATES[: top + 1])
    held = next((rate for rate in downwards if _holds(deployment, live, rate, HOLD_SECONDS)), 0)
    figure("highest rate held", held, "events/s")
    return held


def _holds(deployment: Deployment, live: LiveEvents, rate: int, seconds: float) -> bool:
    seconds, checked, late = deployment.rig.seconds(seconds), 0, 0

    def has_failed(stopwatch: Stopwatch) -> bool:
        """Give up once the late events are too many, even if all the rest were on time."""
        nonlocal checked, late
        late += sum(delay >= LATE for delay in stopwatch.delays[checked:])
        checked = len(stopwatch.delays)
        return late > 0.011 * seconds * TIMED_A_SECOND

    p99 = measure_delays(deployment, live.take(seconds, rate), rate, has_failed).percentile(99)
    figure(f"p99 at {rate:,} events/s, in a try of {seconds:.0f} s", 1000 * p99, "ms")
    return p99 < LATE
