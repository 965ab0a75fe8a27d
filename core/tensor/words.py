"""Splits a text into the words whose triplets make its tensor."""

import unicodedata

TEXT_MODES = ("first", "second", "third")
MAX_WORD_LENGTH = 64


class _Separators(dict[int, str]):
    """A table for `str.translate` that keeps letters, digits, marks and apostrophes."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        if character in "'\N{RIGHT SINGLE QUOTATION MARK}":
            self[code] = "'"
        else:
            self[code] = character if unicodedata.category(character)[0] in "LNM" else " "
        return self[code]


_SEPARATORS = _Separators()


def split_words(text: str) -> list[str]:
    """Return the words of a text in lower case, each cut to `MAX_WORD_LENGTH` characters.

    >>> split_words("It's the 'best' film-noir!")
    ["it's", 'the', 'best', 'film', 'noir']
    """
    # A regular expression takes four times as long, and its \w splits words at combining marks.
    spaced = unicodedata.normalize("NFC", text.lower()).translate(_SEPARATORS)
    words = f" {spaced} ".replace("''", " ").replace(" '", " ").replace("' ", " ").split()
    if max(map(len, words), default=0) > MAX_WORD_LENGTH:
        return [word[:MAX_WORD_LENGTH] for word in words]
    return words
