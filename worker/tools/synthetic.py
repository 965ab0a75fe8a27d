"""A made-up news site, for the demo."""

from collections.abc import Iterable

import numpy as np

from edgewake.schemas.events import EdgeEvent

SUBJECTS = {
    "sport": "the cup final|marathons|transfers|tennis|rowing|the derby|chess|ski jumps",
    "politics": "the budget|coalitions|elections|pensions|the senate|tax reform|lobbying|census",
    "science": "deep-sea life|telescopes|fusion|sleep|vaccines|glaciers|bees|black holes",
    "travel": "night trains|islands|mountain huts|city breaks|ferries|camping|deserts|canals",
    "culture": "film festivals|jazz|book prizes|street art|opera|comics|museums|ballet",
    "business": "interest rates|chips|family firms|house prices|shipping|wages|start-ups|gold",
}
SECTIONS = tuple(SUBJECTS)
HEADLINES = (
    *("Inside {}", "A guide to {}", "What next for {}?", "Rethinking {}", "Notes on {}"),
    *("The case for {}", "Myths of {}", "A year of {}", "The cost of {}", "Beyond {}"),
    *("Lessons of {}", "Letters on {}", "The story of {}"),
)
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


def news_catalogue(articles: Iterable[str]) -> list[EdgeEvent]:
    """Give each article a headline, and its section as a tag."""
    events = []
    for article in articles:
        section, number = article.split("-")
        subjects, turn = SUBJECTS[section].split("|"), int(number) // len(SECTIONS)
        title = HEADLINES[turn % len(HEADLINES)].format(subjects[turn % len(subjects)])
        events.append(EdgeEvent("", article, START, 1.0, "tag", (section,), title=title))
    return events
