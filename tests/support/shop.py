"""A small shop whose shelves can be told in advance."""

import random

AISLES = {
    "breakfast": ["milk", "bread", "butter", "jam", "eggs", "oats"],
    "garden": ["spade", "seeds", "gloves", "hose", "pot", "rake"],
    "office": ["pen", "ink", "paper", "stapler", "lamp", "chair"],
}
PAIRS = {"bread": "butter", "spade": "gloves", "pen": "ink"}  # the second follows the first
AISLE_OF = {item: aisle for aisle, items in AISLES.items() for item in items}
START = 1_700_000_000


def catalogue():
    return [
        {"op": "tag", "dst": item, "tags": [aisle], "title": f"Best {item}", "ts": START}
        for item, aisle in AISLE_OF.items()
    ]


def purchases(count=3000):
    """Shopper n keeps to aisle n % 3, and buys things again and again."""
    rng, events = random.Random(0), []
    while len(events) < count:
        user = rng.randrange(60)
        item = rng.choice(list(AISLES.values())[user % 3])
        for dst in filter(None, (item, PAIRS.get(item))):
            events.append({"src": f"u{user}", "dst": dst, "ts": START + len(events)})
    return events


def start_service(deployment, **settings):
    """Return the process and its URL, once it is ready."""
    service = deployment.spawn("serve", http="127.0.0.1:0", **settings)
    service.wait_for_log("ready")
    return service, service.wait_for_log("listening")["url"]
