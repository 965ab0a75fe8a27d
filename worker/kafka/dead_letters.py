"""Records that are no events: keeping them, and stopping when nearly all are such."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from confluent_kafka import Message

from edgewake.schemas.errors import EdgewakeError

PART_BYTES = 900_000
MOST_KEY_AND_HEADER_BYTES = 64_000
MOST_REASON_CHARACTERS = 1_000
LEAST_TO_JUDGE = 100
WINDOW = 1_000

Headers = list[tuple[str, str | bytes | None]]


class DeadLetter(NamedTuple):
    """A bad record, why it is bad, and the setting that may be at fault."""

    message: Message
    reason: str
    setting: str

    def size(self) -> int:
        """The bytes that it holds."""
        message = self.message
        return len(message) + _size(message.key(), _headers(message)) + MOST_REASON_CHARACTERS

    def parts(self) -> Iterator[tuple[bytes | None, bytes, Headers]]:
        """Yield key, value and headers; a value too large for one record is cut into several."""
        message = self.message
        key, value, headers = message.key(), message.value() or b"", _headers(message)
        if _size(key, headers) > MOST_KEY_AND_HEADER_BYTES:
            key, headers = None, []
        origin = f"{message.topic()}/{message.partition()}/{message.offset()}"
        reason = self.reason[:MOST_REASON_CHARACTERS].encode(errors="backslashreplace")
        headers += [("edgewake.origin", origin), ("edgewake.reason", reason)]
        starts = range(0, max(len(value), 1), PART_BYTES)
        for number, start in enumerate(starts, start=1):
            part = ("edgewake.part", f"{number}/{len(starts)}")
            yield key, value[start : start + PART_BYTES], [*headers, part]


def _size(key: bytes | None, headers: Headers) -> int:
    return len(key or b"") + sum(16 + 4 * len(name) + len(text or "") for name, text in headers)


def _headers(message: Message) -> Headers:
    try:
        return list(dict(message.headers() or ()).items())
    except (UnicodeDecodeError, SystemError):  # a header's name that is not UTF-8
        return []


class BadShareGuard:
    """Tells a wrong setting from the odd bad record, over the last thousand or so."""

    def __init__(self, most: float) -> None:
        self._most = most
        self._good = 0
        self._bad: list[tuple[str, str]] = []

    def count(self, good: int, letters: list[DeadLetter]) -> None:
        """Raises EdgewakeError when too large a share is bad."""
        self._good += good
        self._bad += [(letter.setting, letter.reason) for letter in letters]
        bad, seen = len(self._bad), len(self._bad) + self._good
        if seen >= LEAST_TO_JUDGE and bad > self._most * seen:
            [(setting, _)] = Counter(setting for setting, _ in self._bad).most_common(1)
            raise EdgewakeError(
                f"{bad} of the last {seen} records are bad ({dict(self._bad)[setting]}); check the "
                f"setting `{setting}` with `edgewake check`, or set `max_bad_share` to 1 to go on"
            )
        if seen >= WINDOW:
            self._good, self._bad = 0, []
