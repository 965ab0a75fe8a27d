"""`edgewake recommend` and `export`, which read the published vectors."""

import json
import tempfile
from pathlib import Path
from typing import Any, get_args

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.settings import DeploymentSettings, OutputSettings, Settings
from edgewake.worker.client import Recommender
from edgewake.worker.serving.filters import Seen
from edgewake.worker.serving.follower import read_published, wait_for_vectors
from edgewake.worker.serving.index import Table
from edgewake.worker.store.deployments import with_own_output
from edgewake.worker.tools.cli.options import NEW_FILE, with_settings
from edgewake.worker.tools.components import common_ids, factors_in
from edgewake.worker.tools.terminal import print_table


@click.command()
@click.argument("node", metavar="ID")
@click.option(
    "--page",
    "--context",
    "context",
    metavar="DST",
    multiple=True,
    help="A dst being shown, or in the cart.",
)
@click.option("--similar", metavar="ROLE", help="List this role's nodes nearest to ID, by cosine.")
@click.option("--together", is_flag=True, help="List the dst that are chosen with the dst ID.")
@click.option("--audience", is_flag=True, help="List the src most likely to want the dst ID.")
@click.option("--top", "k", type=click.IntRange(1), default=10, show_default=True, help="How many.")
@click.option("--exclude", metavar="ID", multiple=True, help="Leave this one out.")
@click.option("--among", metavar="ID", multiple=True, help="Choose only from these.")
@click.option(
    "--seen", type=click.Choice(get_args(Seen)), help="What to do with pairs that have met."
)
@click.option("--tag", multiple=True, help="A tag that each dst must have.")
@click.option("--per-tag", type=click.IntRange(1), help="How many dst may share another tag.")
@click.option(
    "--json", "as_json", is_flag=True, help="Print a JSON list of ids, scores and reasons."
)
@with_settings(DeploymentSettings, OutputSettings)
def recommend(
    settings: Settings,
    node: str,
    context: tuple[str, ...],
    similar: str | None,
    together: bool,
    audience: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Print the dst with the highest scores for the src ID, from the published vectors.

    With the empty ID '', they are for an anonymous visitor. An option that takes an id may repeat.
    """
    filters = {name: value for name, value in given.items() if value}
    if (others := bool(similar) + together + audience) > 1:
        raise click.UsageError("give only one of --similar, --together and --audience")
    if (others and not node) or (context and (similar or audience)):
        raise click.UsageError(
            "--similar, --together and --audience take an ID; only --together takes --page"
        )
    if audience and filters.keys() & {"tag", "per_tag"}:
        raise click.UsageError("an audience has no tags")
    with Recommender(settings := with_own_output(settings) or settings) as client:
        wait_for_vectors(client, settings)
        listed = ", ".join(roles := client.counts())
        if (is_tensor := len(roles) > 2) and not similar:
            raise EdgewakeError(
                f"these are a tensor's vectors, which do not rank: use --similar with one of "
                f"{listed}, or `inspect --components`. To recommend, run the edge model"
            )
        if not ({similar} if similar else {"src", "dst"}) <= roles.keys():
            raise EdgewakeError(f"the published roles are {listed}; use --similar with one")
        own = similar or ("dst" if others else "src")
        for role, id in ((own, node), *(("dst", one) for one in context)):
            if id:
                _check_node(client, role, id)
        if similar:
            if is_tensor and "among" not in filters:
                filters["among"] = _common_ids(client.tables(), similar, node)
            title, best = f"Nearest to {own} {node}", client.similar(node, role=own, **filters)
        elif together:
            title, best = f"Chosen with dst {node}", client.together([node, *context], **filters)
        elif audience:
            title, best = f"Top src for dst {node}", client.audience(node, **filters)
        else:
            title = f"Top dst for {f'src {node}' if node else 'an anonymous visitor'}"
            best = client.recommend(node, context=context, **filters)
    if as_json:
        items = (
            {"id": one[0], "score": one[1], "title": one.title, "reason": one.reason._asdict()}
            for one in best
        )
        click.echo(json.dumps(list(items)))
        return
    header = similar or ("src" if audience else "dst"), "cosine" if similar else "score", "reason"
    titled = any(one.title for one in best)
    rows = [(*one, one.reason.text, *[one.title or ""] * titled) for one in best]
    print_table(title, (*header, *["title"] * titled), rows)


def _common_ids(tables: dict[str, Table], mode: str, node: str) -> list[str]:
    """Return the ids of a tensor's mode that are not rare, and say so if `node` is."""
    table = tables[mode]
    if node in table.ids and not table.rows[table.ids.index(node)].any():
        raise EdgewakeError(f"no component has the {mode} {node!r}; a higher `rank` may")
    common = common_ids(factors_in(tables, list(tables)), mode)
    if node not in common:
        click.echo(f"The {mode} {node!r} is rare in the model, so this says little.", err=True)
    return common


def _check_node(client: Recommender, role: str, node: str) -> None:
    """At a terminal, an id without a vector is more likely a slip than a visitor."""
    if client.has(role, node):
        return
    hint = "; for an anonymous visitor, give the ID ''" if role == "src" else ""
    if others := [other for other in client.counts() if client.has(other, node)]:
        hint = f"; for the {others[0]} of that id, use --similar {others[0]}"
    raise EdgewakeError(f"no vector is published for the {role} {node!r}{hint}")


@click.command()
@click.argument("file", type=NEW_FILE)
@with_settings(DeploymentSettings, OutputSettings)
def export(settings: Settings, file: Path) -> None:
    """Write the published ids and vectors to FILE: .npz for numpy, or .parquet for pandas."""
    write = {".npz": _write_npz, ".parquet": _write_parquet}.get(file.suffix.lower())
    if write is None:
        raise EdgewakeError(f"{file} must end in .npz or .parquet")
    if not file.parent.is_dir():
        raise EdgewakeError(f"the folder {file.parent} does not exist")
    tables = read_published(with_own_output(settings) or settings)
    with tempfile.TemporaryDirectory(dir=file.parent) as folder:  # a failure spares an older file
        draft = Path(folder) / f"draft{file.suffix.lower()}"
        write(draft, tables)
        draft.replace(file)
    counts = " and ".join(f"{len(table.ids):,} {role}" for role, table in tables.items())
    click.echo(f"Wrote {counts} vectors to {file}.")


def _write_npz(file: Path, tables: dict[str, Table]) -> None:
    arrays: dict[str, Any] = {}
    for role, (ids, rows, ts, embedding) in tables.items():
        if any(node.endswith("\0") for node in ids):
            raise EdgewakeError(f"a {role} id ends in a NUL, which numpy would drop; use .parquet")
        arrays |= {f"{role}_ids": np.array(ids), f"{role}_vectors": rows, f"{role}_ts": ts}
        arrays[f"{role}_similarity"] = rows[:, :embedding]
    np.savez(file, **arrays)


def _write_parquet(file: Path, tables: dict[str, Table]) -> None:
    parts = [
        pa.table(
            {
                "role": pa.repeat(role, len(ids)),
                "id": ids,
                "vector": _as_lists(rows),
                "ts": ts,
                "similarity": _as_lists(rows[:, :embedding]),
            }
        )
        for role, (ids, rows, ts, embedding) in tables.items()
    ]
    pq.write_table(pa.concat_tables(parts), file)


def _as_lists(rows: NDArray[np.float32]) -> Any:
    return pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])
