"""How much one commit may carry, which follows what the brokers take."""

MOST_BYTES = 256 << 20
FIRST_BYTES, LEAST_BYTES = 8 << 20, 1 << 20
AIM_SECONDS = 4.0  # well within the time after which a commit fails


class CommitSize:
    """Starts small and doubles, as a quota lets a first burst through. It outlives a restore."""

    def __init__(self) -> None:
        self.most_bytes = min(FIRST_BYTES, MOST_BYTES)

    def note_commit(self, size: int, seconds: float) -> None:
        if seconds > AIM_SECONDS:
            self._limit(min(size, self.most_bytes) * AIM_SECONDS / seconds)
        elif size >= self.most_bytes and 2 * seconds < AIM_SECONDS:
            self._limit(2 * self.most_bytes)

    def note_failure(self) -> None:
        self._limit(self.most_bytes / 4)

    def _limit(self, size: float) -> None:
        self.most_bytes = min(max(int(size), LEAST_BYTES), MOST_BYTES)
