"""What decoding one record costs in each format, as a ratio to a flat event's cost.

Run as `python -m benchmarks.decoding_costs [--release-python old/bin/python]`, where `old` is an
environment with 0.1.0 and its extra `avro`. That Python runs this same module.
"""

import json
import random
import subprocess
import time
import tomllib
from collections import deque
from importlib import import_module
from itertools import repeat
from pathlib import Path

import click
from confluent_kafka import Message

from edgewake.schemas.decoding import make_decoder
from edgewake.schemas.settings import Settings
from tests.support.registry import Registry

ROOT = Path(__file__).parents[1]
RECORDS = 1_000
ROUNDS = 50
NOW = 1_800_000_000
CLICK = {
    "type": "record",
    "name": "Click",
    "fields": [
        {"name": "src", "type": "string"},
        {"name": "dst", "type": "string"},
        {"name": "ts", "type": "double"},
    ],
}
PATHS = {"src_field": "user.id", "dst_field": "page.id", "ts_field": "at"}
FOR_SIGNALS = {"op_field", "ops", "tags_field", "visitor_field"}


def nested(src, dst, ts):
    return {"type": "view", "user": {"id": src}, "page": {"id": dst, "rank": 3}, "at": ts}


def segment(src, dst, ts):
    when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(ts))
    record = {"type": "track", "event": "Product Viewed", "userId": src, "timestamp": when}
    return record | {"properties": {"product_id": dst, "category": "shoes", "brand": "acme"}}


def json_work(given, records):
    decode, values = make_decoder(Settings(**given)), [json.dumps(one).encode() for one in records]
    return lambda: map(decode, values, repeat(float(NOW)))


def avro_work(module, registry, records):
    given = {"input_format": "avro", "registry_url": registry.url, "registry_auth": registry.auth}
    decode = import_module(module).open_decoder(Settings(**given))
    messages = [Message(value=registry.encode(one), timestamp=(1, NOW * 1000)) for one in records]
    return lambda: map(decode, messages)


def measure(decoders_module, signals):
    """Return each case's least CPU time for a record, in µs. The cases take turns."""
    rng = random.Random(0)
    clicks = [
        (str(rng.randrange(300_000)), str(rng.randrange(50_000)), NOW - rng.randrange(10**9) / 1e3)
        for _ in range(RECORDS)
    ]
    flat = [dict(zip(("src", "dst", "ts"), one, strict=True)) for one in clicks]
    deep = [nested(*one) for one in clicks]
    example = tomllib.loads((ROOT / "docs" / "examples" / "segment.toml").read_text())
    plain = {name: value for name, value in example.items() if name not in FOR_SIGNALS}
    tracks = [segment(*one) for one in clicks]
    with Registry(CLICK) as registry:
        cases = {
            "flat JSON": json_work({}, flat),
            "nested paths": json_work(PATHS, deep),
            "those, and two comparisons": json_work(
                PATHS | {"filter": "type == 'view' && page.rank < `10`"}, deep
            ),
            "the Segment example, without signals": json_work(plain, tracks),
            "flat Avro": avro_work(decoders_module, registry, flat),
        }
        if signals:
            cases["the Segment example, with two tags"] = json_work(example, tracks)
        assert all(all(work()) for work in cases.values())
        best = dict.fromkeys(cases, float("inf"))
        for _ in range(ROUNDS):
            for name, work in cases.items():
                began = time.thread_time()
                deque(work(), maxlen=0)
                best[name] = min(best[name], (time.thread_time() - began) / RECORDS * 1e6)
    return best


@click.command()
@click.option("--release-python", type=click.Path(exists=True))
@click.option("--as-release", is_flag=True, hidden=True)
def main(release_python, as_release):
    if as_release:
        print(json.dumps(measure("edgewake.worker.decoders", signals=False)))
        return
    today, release = measure("edgewake.worker.input.decoders", signals=True), {}
    if release_python:
        command = [release_python, "-m", "benchmarks.decoding_costs", "--as-release"]
        release = json.loads(subprocess.check_output(command, cwd=ROOT))
    print("| record | µs | times a flat event | µs in 0.1.0 |\n|---|--:|--:|--:|")
    for name, cost in today.items():
        before = f"{release[name]:.2f}" if name in release else ""
        print(f"| {name} | {cost:.2f} | {cost / today['flat JSON']:.1f} | {before} |")


if __name__ == "__main__":
    main()
