"""What reading a file, decoding a record and encoding a vector cost.

Run as `python -m benchmarks.file_input --data DIR`, where DIR holds globo.csv.gz.
"""

import json
import time
import timeit
from pathlib import Path

import click
import numpy as np

from edgewake.schemas.decoding import make_decoder
from edgewake.schemas.settings import Settings
from edgewake.schemas.vectors import encode_vectors
from edgewake.worker.cli.options import load_settings
from edgewake.worker.input.files import read_events
from edgewake.worker.input.sending import encode_event

SEGMENT = Path(__file__).parents[1] / "docs" / "examples" / "segment.toml"
SAMPLE = 20_000
WIDTH = 32


def report(name, work):
    seconds = min(timeit.repeat(work, number=1, repeat=3))
    print(f"{name:<32}{seconds / SAMPLE * 1e6:7.2f} us")


def report_decoding(name, settings, values):
    decode, now = make_decoder(settings), time.time()
    assert all(decode(value, now) for value in values)
    report(name, lambda: [decode(value, now) for value in values])


def as_segment(event):
    record = {"type": "track", "event": "Product Viewed", "userId": event.src}
    record["properties"] = {"product_id": event.dst}
    record["timestamp"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(event.ts))
    return json.dumps(record).encode()


@click.command()
@click.option("--data", required=True, type=click.Path(exists=True, path_type=Path))
def main(data):
    start = time.perf_counter()
    events = read_events(data / "globo.csv.gz", Settings())
    print(f"{f'read {len(events):,} rows':<32}{time.perf_counter() - start:7.2f} s")

    events = events[:SAMPLE]
    flat = [encode_event(event)[1] for event in events]
    report_decoding("decode flat JSON", Settings(), flat)
    report("  json.loads alone", lambda: [json.loads(value) for value in flat])
    report_decoding("decode Segment", load_settings(SEGMENT, {}), list(map(as_segment, events)))

    rows = np.random.default_rng(0).standard_normal((SAMPLE, WIDTH), np.float32)
    columns = ([event.src for event in events], rows, np.array([event.ts for event in events]))
    for form in ("msgpack", "json", "connect"):
        report(f"encode {WIDTH} floats, {form}", lambda f=form: encode_vectors(f, "src", *columns))


if __name__ == "__main__":
    main()
