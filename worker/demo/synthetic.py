"""A made-up stream of news clicks, for the demo."""

import numpy as np

from edgewake.schemas.events import EdgeEvent

SECTIONS = ("sport", "politics", "science", "travel", "culture", "business")
READERS = 1_500
CLICKS_PER_ARTICLE = 50
ARTICLE_LIFE = 3_000  # clicks on the whole site, over which interest falls by a factor of e
LOYALTY = 0.85
START = 1_700_000_000.0


def news_clicks(count: int, seed: int) -> list[EdgeEvent]:
    """Each reader keeps mostly to one section; each article draws readers for a short while."""
    random = np.random.default_rng(seed)
    articles = count // CLICKS_PER_ARTICLE + 10 * len(SECTIONS)
    born = (np.arange(articles) - 10 * len(SECTIONS)) * CLICKS_PER_ARTICLE
    appeal = random.lognormal(0, 0.7, articles)
    activity = random.lognormal(0, 0.8, READERS)
    readers = random.choice(READERS, count, p=activity / activity.sum())
    strays = random.integers(len(SECTIONS), size=count)
    sections = np.where(random.random(count) < LOYALTY, readers % len(SECTIONS), strays)

    clicks = []
    for now, (reader, section) in enumerate(zip(readers.tolist(), sections.tolist(), strict=True)):
        out = np.arange(section, np.searchsorted(born, now, "right"), len(SECTIONS))[-40:]
        interest = np.cumsum(appeal[out] * np.exp((born[out] - now) / ARTICLE_LIFE))
        article = out[np.searchsorted(interest, random.random() * interest[-1])]
        clicks.append(EdgeEvent(f"reader-{reader}", f"{SECTIONS[section]}-{article}", START + now))
    return clicks
