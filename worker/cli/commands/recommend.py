"""`edgewake recommend`."""

import json

import click

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.settings import DeploymentSettings, OutputSettings, Settings
from edgewake.worker.cli.options import with_settings
from edgewake.worker.cli.printing import print_table
from edgewake.worker.client import Recommender
from edgewake.worker.output.published import wait_for_vectors


@click.command()
@click.argument("node", metavar="ID")
@click.option("--page", metavar="DST", help="The dst that is being shown.")
@click.option("--similar", metavar="ROLE", help="List this role's nodes nearest to ID, by cosine.")
@click.option("--top", type=click.IntRange(1), default=10, show_default=True, help="How many.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list of ids and scores.")
@with_settings(DeploymentSettings, OutputSettings)
def recommend(
    settings: Settings,
    node: str,
    page: str | None,
    similar: str | None,
    top: int,
    as_json: bool,
) -> None:
    """Print the dst with the highest scores for the src ID, from the published vectors.

    With the empty ID '', they are for an anonymous visitor.
    """
    if similar and (page or not node):
        raise click.UsageError("--similar takes an ID, and no --page")
    with Recommender(settings) as client:
        wait_for_vectors(client, settings)
        _check_roles(client, {similar} if similar else {"src", "dst"})
        for role, given in ((similar or "src", node), ("dst", page)):
            if given:
                _check_node(client, role, given)
        if similar:
            best = client.similar(node, top, role=similar)
        else:
            best = client.recommend(node, top, page=page)
    if as_json:
        click.echo(json.dumps([{"id": other, "score": score} for other, score in best]))
    elif similar:
        print_table(f"Nearest to {similar} {node}", (similar, "cosine"), best)
    else:
        whom = f"src {node}" if node else "an anonymous visitor"
        print_table(f"Top dst for {whom}", ("dst", "score"), best)


def _check_roles(client: Recommender, needed: set[str]) -> None:
    if not needed <= (roles := client.counts()).keys():
        raise EdgewakeError(f"the published roles are {', '.join(roles)}; use --similar with one")


def _check_node(client: Recommender, role: str, node: str) -> None:
    """At a terminal, an id without a vector is more likely a slip than a visitor."""
    if client.has(role, node):
        return
    hint = "; for an anonymous visitor, give the ID ''" if role == "src" else ""
    if others := [other for other in client.counts() if client.has(other, node)]:
        hint = f"; for the {others[0]} of that id, use --similar {others[0]}"
    raise EdgewakeError(f"no vector is published for the {role} {node!r}{hint}")
