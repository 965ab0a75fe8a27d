"""`edgewake recommend`."""

import json

import click

from edgewake.schemas.settings import DeploymentSettings, OutputSettings, Settings
from edgewake.worker.cli.options import with_settings
from edgewake.worker.cli.printing import print_table
from edgewake.worker.output.published import read_published
from edgewake.worker.output.recommending import best_matches


@click.command()
@click.argument("node", metavar="ID")
@click.option("--similar", metavar="ROLE", help="List this role's nodes nearest to ID, by cosine.")
@click.option("--top", type=click.IntRange(1), default=10, show_default=True, help="How many.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list of ids and scores.")
@with_settings(DeploymentSettings, OutputSettings)
def recommend(settings: Settings, node: str, similar: str | None, top: int, as_json: bool) -> None:
    """Print the dst with the highest scores for the src ID, from the published vectors."""
    best = best_matches(read_published(settings), node, similar, top)
    if as_json:
        click.echo(json.dumps([{"id": other, "score": score} for other, score in best]))
    elif similar:
        print_table(f"Nearest to {similar} {node}", (similar, "cosine"), best)
    else:
        print_table(f"Top dst for src {node}", ("dst", "score"), best)
