"""`edgewake check`."""

import json
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import click

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.settings import DeploymentSettings, InputSettings, ModelSettings, Settings
from edgewake.worker.cli.file_argument import FILES_HELP, file_argument
from edgewake.worker.cli.options import with_settings
from edgewake.worker.cli.printing import printable
from edgewake.worker.input.checking import EXAMPLE_CHARACTERS, Group, check_files, check_topic

TOPIC_SAMPLE = 1000


@click.command(epilog=FILES_HELP)
@file_argument(required=False)
@click.option(
    "--sample",
    type=click.IntRange(1),
    help=f"How many records to try.  [default: a topic's last {TOPIC_SAMPLE}, or a whole file]",
)
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
@with_settings(DeploymentSettings, InputSettings, ModelSettings)
def check(settings: Settings, file: tuple[Path, ...], sample: int | None, as_json: bool) -> None:
    """Try the input settings on the input topic, or on FILE.

    It commits and creates nothing. It exits 1 if any record is bad or misread, or if none maps to
    an event.
    """
    if file:
        findings = check_files(file, settings, sample)
    else:
        findings = check_topic(settings, sample or TOPIC_SAMPLE)
    counts, groups = findings.counts(), findings.groups()
    if not groups:
        raise EdgewakeError(
            f"{', '.join(map(str, file)) or settings.topic} holds no records to check"
        )
    warnings = [doubt.text for doubt in findings.doubts]
    if as_json:
        details = {"groups": [asdict(group) for group in groups], "warnings": warnings}
        click.echo(json.dumps(counts | details, indent=2))
    else:
        summary = ", ".join(f"{count:,} {verdict}" for verdict, count in counts.items())
        click.echo(f"{sum(counts.values()):,} records: {summary}")
        for group in groups:
            click.echo("\n".join(map(printable, _lines(group))))
        for warning in warnings:
            click.echo(f"\nWarning: {printable(warning)}")
    misread = any(doubt.certain for doubt in findings.doubts)
    sys.exit(1 if misread or counts["bad"] or not counts["mapped"] else 0)


def _lines(group: Group) -> Iterator[str]:
    why = f": {group.cause} (see the setting `{group.setting}`)" if group.cause else ""
    why += f" to the op {group.op}" if group.op not in (None, "add") else ""
    yield ""
    yield f"{group.count:,} {group.verdict}{why}"
    for example in group.examples:
        yield f"  {example['at']}" + (f": {example['record']}" if "record" in example else "")
        if "event" in example:
            event = json.dumps(example["event"], ensure_ascii=False)
            yield f"    -> {event[: 2 * EXAMPLE_CHARACTERS]}"
            if more := example.get("events", 1) - 1:
                yield f"       and {more:,} more"
        elif example.get("reason", group.cause) != group.cause:
            yield f"    -> {example['reason']}"
