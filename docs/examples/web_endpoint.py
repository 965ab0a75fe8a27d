"""GET /recommendations?user=u1&page=a9&seen=a1&seen=a2. Each parameter may be left out."""

import os

from flask import Flask, request

from edgewake.worker.client import Recommender, Settings

settings = Settings(brokers=os.environ["EDGEWAKE_BROKERS"], name=os.environ["EDGEWAKE_NAME"])
client = Recommender(settings)
client.wait_until_caught_up()
app = Flask(__name__)


@app.get("/recommendations")
def recommendations() -> dict:
    ask = request.args  # on a real site, take the user from the session
    best = client.recommend(ask.get("user"), page=ask.get("page"), exclude=ask.getlist("seen"))
    items = [{"id": item, "score": score} for item, score in best]
    return {"items": items, "stale_seconds": client.staleness}
