"""The reviews (Maas et al. 2011), their whole tensor, and the start that all methods share."""

import gzip
import re
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np

from edgewake.core import TensorModel
from edgewake.core.native.string_table import StringTable
from edgewake.core.tensor.fit import Tensor
from edgewake.core.tensor.words import triplets

RANK = 10
SMALL_REVIEWS = 5_000
SMALL_WORDS = 1_000


def read_reviews(data: Path, size: str = "whole") -> list[str]:
    """Read a review a line. The `small` size has fewer reviews, and only their commonest words."""
    with gzip.open(data / "imdb_reviews.txt.gz", "rt", encoding="utf-8") as lines:
        if size == "whole":
            return list(lines)
        split = [re.findall("[a-z]+", line.lower()) for line in islice(lines, SMALL_REVIEWS)]
    kept = dict(Counter(word for words in split for word in words).most_common(SMALL_WORDS))
    return [" ".join(word for word in words if word in kept) for words in split]


def count_triplets(texts: list[str]) -> tuple[list[str], Tensor]:
    """Form the tensor, as batch ALS must, with the model's own compiled word splitter."""
    keys, cells = StringTable(), []
    for found in triplets(texts):
        words, places = found.to_words()
        first, second, third = keys.admit(words)[0].astype(np.int64)[places]
        cells.append(first << 42 | second << 21 | third)
    cells, counts = np.unique(np.concatenate(cells), return_counts=True)
    places = cells >> np.array([[42], [21], [0]]) & (1 << 21) - 1
    return keys.of(keys.in_use()).to_text(), Tensor(places, counts / counts.sum())


def factors_of(model: TensorModel, words: list[str]) -> list[np.ndarray]:
    return [model.vectors(mode, words).astype(float) for mode in model.modes]


def shared_start(texts: list[str], words: list[str], seed: int) -> list[np.ndarray]:
    """Return the factors that the model starts from, by taking steps too small to move them."""
    model = TensorModel(rank=RANK, seed=seed, optimizer="first", step_size=1e-30)
    for text in texts:
        model.learn_texts([text])
        if model.steps:
            break
    return factors_of(model, words)
