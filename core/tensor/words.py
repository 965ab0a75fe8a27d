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

from edgewake.core.jit import kernel, routine

TEXT_MODES = ("first", "second", "third")
MAX_WORD_LENGTH = 64

_CHUNK_LENGTH = 1 << 17  # characters split at a time, which bounds the memory that it takes
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")
_IN_WORD = np.array([byte > 127 or chr(byte).isalnum() for byte in range(256)])
_APOSTROPHE, _SPACE = b"' "

Bytes = NDArray[np.uint8]
Numbers = NDArray[np.int32]


class Triplets(NamedTuple):
    """Triplet n is `words[places[mode, n]]` for each mode, and comes from text `owners[n]`."""

    words: list[str]
    places: Numbers
    owners: NDArray[np.int64]


def triplets(texts: Sequence[str]) -> Iterator[Triplets]:
    """Yield every three consecutive words of each text, in order, for some texts at a time.

    >>> words, places, owners = next(triplets(["It's the 'best' film-noir!"]))
    >>> [words[place] for place in places[:, 0]]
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
    joined = np.frombuffer(b"".join(plain), np.uint8)
    starts, ends = _find_words(joined)
    numbers, distinct = _number_words(joined, starts, ends)
    words_by_text = np.diff(np.searchsorted(starts, np.cumsum([0, *map(len, plain)])))
    owners = np.repeat(np.arange(len(texts)) + first_owner, words_by_text)
    whole = owners[:-2] == owners[2:]
    places = np.stack([numbers[:-2][whole], numbers[1:-1][whole], numbers[2:][whole]])
    return Triplets(distinct.tobytes().decode().split(), places, owners[2:][whole])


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
    starts = np.empty(len(text) // 2, np.int32)
    ends = np.empty(len(text) // 2, np.int32)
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


@kernel
def _number_words(text: Bytes, starts: Numbers, ends: Numbers) -> tuple[Numbers, Bytes]:
    """Number the words by first appearance; also return the distinct ones, joined by spaces.

    Python then makes and looks up a string for each distinct word, not for each word.
    """
    size = 16
    while size < len(starts) + len(starts) // 4 + 1:
        size *= 2
    table = np.zeros(size, np.int32)  # open addressing; holds a first appearance plus one
    numbers = np.empty(len(starts), np.int32)
    distinct = np.empty(len(text), np.uint8)
    count = length = 0
    for word in range(len(starts)):
        cell = _find_cell(table, text, starts, ends, word)
        if table[cell]:
            numbers[word] = numbers[table[cell] - 1]
            continue
        table[cell], numbers[word] = word + 1, count
        for at in range(starts[word], ends[word]):
            distinct[length] = text[at]
            length += 1
        distinct[length] = _SPACE
        count, length = count + 1, length + 1
    return numbers, distinct[:length]


@routine
def _find_cell(table: Numbers, text: Bytes, starts: Numbers, ends: Numbers, word: int) -> int:
    """Return the cell that holds a word's first appearance, or the empty one where it belongs."""
    start, length = starts[word], ends[word] - starts[word]
    code = 0
    for at in range(start, start + length):
        code = (code ^ text[at]) * 1099511628211  # as in FNV-1a
    cell = (code ^ code >> 40) & (len(table) - 1)
    while table[cell]:
        other = table[cell] - 1
        if ends[other] - starts[other] == length:
            same = 0
            while same < length and text[start + same] == text[starts[other] + same]:
                same += 1
            if same == length:
                break
        cell = (cell + 1) & (len(table) - 1)
    return int(cell)
