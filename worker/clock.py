"""The clock that timed decisions take as an argument, so that a test can set it."""

from typing import Protocol


class Clock(Protocol):
    """The standard library's `time` module is one."""

    def monotonic(self) -> float:
        """Seconds for measuring intervals."""

    def time(self) -> float:
        """Seconds since 1970, for comparing with Kafka's timestamps and with stored times."""
