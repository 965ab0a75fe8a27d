"""Turns texts into word triplets.

A word is a run of letters, digits and combining marks, with apostrophes inside it. Words are
lower-cased, put in Unicode's composed form and cut to `MAX_WORD_LENGTH` characters.
"""

import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgewake.core.native.byte_strings import ByteStrings, encode
from edgewake.core.native.jit import kernel, routine
from edgewake.core.native.string_table import StringTable

TEXT_MODES = ("first", "second", "third")
MAX_WORD_LENGTH = 64
ENGLISH = "@english"

# Function words only. The usual lists also have "good", "best" and "new", which an analyst wants.
_ENGLISH = """
a about above across after again against all along already also although am among an and another any
are around as at be because been before being below between both but by can could did do does doing
down during each either else even ever every few for from had has have having he her here hers
herself him himself his how however i if in into is it its itself just may me might more most much
must my myself neither no nor not of off on once one only onto or other others our ours ourselves
out over own per same shall she should since so some such than that the their theirs them themselves
then there these they this those though through thus to too toward towards under until up upon us
very via was we were what when where whether which while who whom whose why will with within without
would yet you your yours yourself yourselves aren't can't cannot couldn't didn't doesn't don't
hadn't hasn't haven't he'd he'll he's here's i'd i'll i'm i've isn't it'll it's let's she'd she'll
she's shouldn't that's there's they'd they'll they're they've wasn't we'd we'll we're we've weren't
what's who's won't wouldn't you'd you'll you're you've
"""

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


def words_of(text: str) -> list[str]:
    """Split one text."""
    joined = np.frombuffer(bytearray(_plain(text).encode() + b" "), np.uint8)
    starts, ends = _find_words(joined)
    return ByteStrings(joined, starts, ends - starts).to_text()


def stop_list(stop_words: Collection[str]) -> StringTable:
    """Spell words as texts are spelled. `ENGLISH` stands for its function words."""
    if isinstance(stop_words, str):
        raise ValueError(f"stop_words must be a list of words, not the one string {stop_words!r}")
    if any(word.startswith("@") and word != ENGLISH for word in stop_words):
        raise ValueError(f"the only list of stop_words is {ENGLISH}")
    table = StringTable()
    table.admit(
        encode(words_of(" ".join(_ENGLISH if one == ENGLISH else one for one in stop_words)))
    )
    return table


def triplets(texts: Sequence[str], stops: StringTable | None = None) -> Iterator[Triplets]:
    """Yield every three consecutive words of each text, in order, for some texts at a time.

    The words of `stops` are left out first.

    >>> words, places = next(triplets(["It's the 'best' film-noir!"])).to_words()
    >>> words.take(places[:, 0]).to_text()
    ["it's", 'the', 'best']
    """
    start, length = 0, 0
    for end, text in enumerate(texts, 1):
        length += len(text)
        if length >= _CHUNK_LENGTH or end == len(texts):
            yield _split(texts[start:end], start, stops)
            start, length = end, 0


def _split(texts: Sequence[str], first_owner: int, stops: StringTable | None) -> Triplets:
    plain = [_plain(text).encode() + b" " for text in texts]
    joined = np.frombuffer(bytearray().join(plain), np.uint8)
    starts, ends = _find_words(joined)
    if stops:
        kept = stops.find(ByteStrings(joined, starts, ends - starts)) < 0
        starts, ends = starts[kept], ends[kept]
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
