"""A clock that moves only when a test moves it."""


class ManualClock:
    def __init__(self, now: float = 1_700_000_000.0) -> None:
        self._start, self._elapsed = now, 0.0

    def monotonic(self) -> float:
        return self._elapsed

    def time(self) -> float:
        return self._start + self._elapsed

    def advance(self, seconds: float) -> None:
        self._elapsed += seconds
