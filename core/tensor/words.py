"""Turns texts into word triplets.

A word is a run of letters, digits and combining marks, with apostrophes inside it. Words are
lower-cased, put in Unicode's composed form and cut to `MAX_WORD_LENGTH` characters.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgewake.core.native.byte_strings import ByteStrings
from edgewake.core.native.jit import kernel, routine

TEXT_MODES = ("first", "second", "third")
MAX_WORD_LENGTH = 64

_CHUNK_LENGTH = 1 << 17  # characters split at a time, which bounds the memory that it takes
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")
_IN_WORD = np.array([byte > 127 or chr(byte).isalnum() for byte in range(256)])
_APOSTROPHE = ord("'")

Bytes = NDArray[np.uint8]
Numbers = NDArray[np.int64]


class Triplets(NamedTuple):
    """Triplet n is the three `words` from `firsts[n]` on, and comes from text `owners[n]`."""

    words: ByteStrings
    firsts: Numbers
    owners: Numbers

    def to_words(self, part: slice = slice(None)) -> tuple[ByteStrings, Numbers]:
        """Return the words of some triplets, and a row for each mode of places among them."""
        firsts = self.firsts[part]
        # A triplet brings one word if it overlaps the one before, and else three.
        opens = np.diff(firsts, prepend=-2) > 1
        places = np.arange(len(firsts)) + 2 * np.cumsum(opens) - 2 + np.arange(3)[:, None]
        used = np.empty(len(firsts) + 2 * np.count_nonzero(opens), np.int64)
        for mode, row in enumerate(places):
            used[row] = firsts + mode
        return self.words.take(used), places


def triplets(texts: Sequence[str]) -> Iterator[Triplets]:
    """Yield every three consecutive words of each text, in order, for some texts at a time.

    >>> words, places = next(triplets(["It's the 'best' film-noir!"])).to_words()
    >>> words.take(places[:, 0]).to_text()
    ["it's", 'the', 'best']
    """
    start, length = 0, 0
    for end, text in enumerate(texts, 1):
        length += len(text)
        if length >= _CHUNK_LENGTH or end == len(texts):
            yield _split(texts[start:end], start)
            start, length = end, 0


def _split(texts: Sequence[str], first_owner: int) -> Triplets:
    plain = [_plain(text).encode() + b" " for text in texts]
    joined = np.frombuffer(bytearray().join(plain), np.uint8)
    starts, ends = _find_words(joined)
    words_by_text = np.diff(np.searchsorted(starts, np.cumsum([0, *map(len, plain)])))
    owners = np.repeat(np.arange(len(texts)) + first_owner, words_by_text)
    firsts = np.flatnonzero(owners[:-2] == owners[2:])
    return Triplets(ByteStrings(joined, starts, ends - starts), firsts, owners[firsts])


def _plain(text: str) -> str:
    """Lower a text, and leave outside ASCII only what belongs in words."""
    if text.isascii():
        return text.lower()
    composed = unicodedata.normalize("NFC", text.lower())
    return _NOT_ASCII.sub(_keep_letters, composed.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))


def _keep_letters(run: re.Match[str]) -> str:
    if run[0].isalnum():
        return run[0]
    return "".join(one if unicodedata.category(one)[0] in "LNM" else " " for one in run[0])


@kernel
def _find_words(text: Bytes) -> tuple[Numbers, Numbers]:
    """Return where each word starts and ends, in UTF-8 that ends with a space."""
    starts = np.empty(len(text) // 2, np.int64)
    ends = np.empty(len(text) // 2, np.int64)
    count = at = 0
    while at < len(text):
        if _IN_WORD[text[at]]:
            start = at
            while _IN_WORD[text[at]] or (text[at] == _APOSTROPHE and _IN_WORD[text[at + 1]]):
                at += 1
            starts[count] = start
            ends[count] = at if at - start <= MAX_WORD_LENGTH else _cut(text, start, at)
            count += 1
        at += 1
    return starts[:count], ends[:count]


@routine
def _cut(text: Bytes, start: int, end: int) -> int:
    characters = 0
    for at in range(start, end):
        characters += text[at] & 0xC0 != 0x80  # all but continuation bytes
        if characters > MAX_WORD_LENGTH:
            return at
    return end
