"""`edgewake evaluate`: how well the model would do on a file of events, with no broker."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import click
import msgspec
from rich.console import Console
from rich.progress import Progress

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.events import EdgeEvent
from edgewake.schemas.settings import InputSettings, ModelSettings, Settings
from edgewake.worker.tools.cli.options import EVENT_FILES, EXISTING_FILE, FILES_HELP, with_settings
from edgewake.worker.tools.components import top_option
from edgewake.worker.tools.evaluate.edge_quality import Options, evaluate_edges
from edgewake.worker.tools.evaluate.tensor_fit import evaluate_tensor
from edgewake.worker.tools.evaluate.text import print_fit, print_tables
from edgewake.worker.tools.evaluate.timeline import QUERIES
from edgewake.worker.tools.files.history import read_history
from edgewake.worker.tools.files.paths import find_files


@click.command(epilog=FILES_HELP)
@click.argument("file", nargs=-1, required=True, type=EVENT_FILES)
@click.option(
    "--events", "limit", type=click.IntRange(min=1), help="Use only this many of the first events."
)
@click.option(
    "--queries",
    type=click.IntRange(min=1),
    default=QUERIES,
    show_default=True,
    help="About how many events to sample; more take longer and lessen the sampling error.",
)
@click.option(
    "--unseen", is_flag=True, help="Judge only by the dst that are new to the src of each query."
)
@click.option(
    "--min-weight",
    type=click.FloatRange(min=0),
    default=0,
    help="Learn all events, but judge only by those of this weight or more, such as purchases.",
)
@click.option(
    "--baseline",
    "baselines",
    multiple=True,
    type=EXISTING_FILE,
    help="Also compare with your own vectors (.npz or .parquet, as `export` writes them) or "
    "recommendations (a table of src, dst, rank or score, and maybe ts). May be repeated.",
)
@click.option("--no-als", is_flag=True, help="Leave out ALS, the slowest baseline.")
@top_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of the tables.")
@click.option(
    "--report",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Also write one HTML page with plots. Needs the extra 'report'.",
)
@with_settings(InputSettings, ModelSettings)
def evaluate(
    settings: Settings,
    file: tuple[Path, ...],
    limit: int | None,
    queries: int,
    unseen: bool,
    min_weight: float,
    baselines: tuple[Path, ...],
    no_als: bool,
    top: int,
    as_json: bool,
    report: Path | None,
) -> None:
    """Test the model on FILE beside counters, ALS and your own baselines; needs no broker.

    Events are taken in time order, and each sampled one is predicted before it is learned.
    """
    if settings.model == "tensor" and (unseen or min_weight or baselines):
        raise EdgewakeError("--unseen, --min-weight and --baseline are for the edge model only")
    render = _prepare_report(settings, file, baselines, report) if report else None
    with read_history(file, settings) as history:
        events = history.first(limit)
    figures: Any
    if settings.model == "tensor":
        figures = evaluate_tensor(settings, events, top)
    else:
        options = Options(
            queries, unseen, min_weight, not no_als, baselines, sweep=report is not None
        )
        terminal = Console(stderr=True)
        with Progress(console=terminal, transient=True, disable=not terminal.is_terminal) as bars:
            figures = evaluate_edges(
                settings, cast(list[EdgeEvent], events), history, options, bars
            )
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(figures)))
    else:
        show = print_fit if settings.model == "tensor" else print_tables
        show(figures, Console(highlight=False))
    if report and render:
        name = click.format_filename(file[0].name) + " and more" * bool(file[1:])
        report.write_text(render(figures, name), "utf-8")


def _prepare_report(
    settings: Settings, file: tuple[Path, ...], baselines: tuple[Path, ...], report: Path
) -> Callable[[Any, str], str]:
    """Return the page's renderer, having refused before the long run what would fail after it."""
    if not report.parent.is_dir():
        raise EdgewakeError(f"--report: there is no folder {report.parent}")
    if report.exists() and any(one.exists() and report.samefile(one) for one in find_files(file)):
        raise EdgewakeError("--report would overwrite the file of events; give it another name")
    if report.exists() and any(map(report.samefile, baselines)):
        raise EdgewakeError("--report would overwrite a baseline's file; give it another name")
    try:
        from edgewake.worker.tools.evaluate.report import render_fit, render_report
    except ModuleNotFoundError as error:
        raise EdgewakeError(
            f"--report needs {error.name}: install edgewake with its extra `report`, "
            'as in pip install ".[report]"'
        ) from None
    return render_fit if settings.model == "tensor" else render_report
