"""`edgewake recommend`."""

import json

import click

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.settings import DeploymentSettings, OutputSettings, Settings
from edgewake.worker.cli.options import with_settings
from edgewake.worker.cli.printing import print_table
from edgewake.worker.output.published import read_published


@click.command()
@click.argument("node", metavar="ID")
@click.option("--similar", metavar="ROLE", help="List this role's nodes nearest to ID, by cosine.")
@click.option("--top", type=click.IntRange(1), default=10, show_default=True, help="How many.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list of ids and scores.")
@with_settings(DeploymentSettings, OutputSettings)
def recommend(settings: Settings, node: str, similar: str | None, top: int, as_json: bool) -> None:
    """Print the dst with the highest scores for the src ID, from the published vectors."""
    tables = read_published(settings)
    role = similar or "src"
    if role not in tables or not (similar or "dst" in tables):
        raise EdgewakeError(f"the published roles are {', '.join(tables)}; use --similar with one")
    table = tables[role]
    if node not in table.ids:
        others = [other for other in tables if node in tables[other].ids]
        hint = f"; for the {others[0]} of that id, use --similar {others[0]}" if others else ""
        raise EdgewakeError(f"no vector is published for the {role} {node!r}{hint}")
    if similar:
        title, header, best = (
            f"Nearest to {role} {node}",
            (role, "cosine"),
            table.similar(node, top),
        )
    else:
        query = table.rows[table.ids.index(node)]
        title, header, best = (
            f"Top dst for src {node}",
            ("dst", "score"),
            tables["dst"].top(query, top),
        )
    if as_json:
        click.echo(json.dumps([{"id": other, "score": score} for other, score in best]))
    else:
        print_table(title, header, best)
