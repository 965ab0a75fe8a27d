"""An evaluation as one HTML page that needs no other file. It needs the extra `report`."""

import base64
import io
import itertools
from collections.abc import Sequence
from importlib import resources
from typing import Any, NamedTuple

import jinja2
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from edgewake.worker.tools.components import percent
from edgewake.worker.tools.evaluate.figures import Evaluation, Split
from edgewake.worker.tools.evaluate.tensor_fit import TensorFit
from edgewake.worker.tools.evaluate.text import (
    ABOUT_FIT,
    describe,
    explain_methods,
    judge_fit,
    lay_out,
    lay_out_fit,
)

# Okabe and Ito's colours, which stay apart for colour-blind readers. Baselines are dashed.
STYLES: dict[str, dict[str, Any]] = {
    "model": {"color": "#0072b2", "linewidth": 2.5, "marker": "o", "zorder": 3},
    "vectors": {"color": "#0072b2", "linestyle": ":", "marker": "."},
    "model+gaps": {"color": "#56b4e9", "marker": "D"},
    "no-signals": {"color": "#0072b2", "linewidth": 1, "marker": "+"},
    "refreshed": {"color": "#555555", "marker": "."},
    "frozen": {"color": "#aaaaaa", "marker": "."},
    "trending": {"color": "#d55e00", "linestyle": "--", "marker": "."},
    "own-latest": {"color": "#009e73", "linestyle": "--", "marker": "."},
    "own-frequent": {"color": "#009e73", "linestyle": ":", "marker": "x"},
    "what-follows": {"color": "#cc79a7", "linestyle": "--", "marker": "."},
    "co-visited": {"color": "#cc79a7", "linestyle": ":", "marker": "x"},
    "als": {"color": "#e69f00", "linestyle": "--", "marker": "s", "markersize": 4},
}
FILE_MARKERS = "^v<>"  # for the user's own baselines, which are black


class Plot(NamedTuple):
    title: str
    caption: str
    svg: str  # in base64


def render_report(evaluation: Evaluation, file_name: str) -> str:
    """Return the page for the edge model."""
    return _render(
        "report_edges.html",
        file_name=file_name,
        summary=describe(evaluation.protocol),
        sentences=evaluation.verdict.sentences,
        won=evaluation.verdict.winner == "model",
        methods=explain_methods(evaluation),
        notes=evaluation.notes,
        grids=lay_out(evaluation),
        neighbours=evaluation.neighbours,
        plots=[_over_time(evaluation), _by_age(evaluation), _by_steps(evaluation)],
    )


def render_fit(fit: TensorFit, file_name: str) -> str:
    """Return the page for a tensor. Its bars are HTML, so that ids in any script show as text."""
    return _render(
        "report_tensor.html",
        file_name=file_name,
        summary=ABOUT_FIT,
        sentences=judge_fit(fit),
        won=fit.structure,
        methods={},
        notes=[],
        grids=[lay_out_fit(fit)],
        components=fit.components,
        percent=percent,
    )


def _render(template: str, **values: Any) -> str:
    folder = resources.files(__package__)
    loader = jinja2.FunctionLoader(lambda name: folder.joinpath(name).read_text("utf-8"))
    templates = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    return templates.get_template(template).render(values)


def _over_time(evaluation: Evaluation) -> Plot:
    axes = _axes("events read")
    periods = [period for period in evaluation.over_time if period.queries]
    _draw_methods(axes, _styles(evaluation), [period.until_event for period in periods], periods)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    caption = "Each point covers the queries since the point before it."
    return Plot("Quality over time", caption, _finish(axes))


def _by_age(evaluation: Evaluation) -> Plot:
    axes = _axes("c: the query is among its dst's first c events (queries in brackets)")
    ages = [split for split in evaluation.by_age if split.queries]
    _draw_methods(axes, _styles(evaluation), range(len(ages)), ages)
    axes.set_xticks(range(len(ages)), [f"{age.first_events}\n({age.queries:,})" for age in ages])
    caption = "How soon a new dst is ranked well. Its very first event is a miss for every method."
    return Plot("Quality by the age of a dst", caption, _finish(axes))


def _by_steps(evaluation: Evaluation) -> Plot:
    axes = _axes("SGD steps per event")
    for method, in_gaps in (("model", False), ("model+gaps", True)):
        if points := [point for point in evaluation.by_steps if bool(point.gap_steps) == in_gaps]:
            steps = [point.steps + point.gap_steps for point in points]
            mrr = [point.quality.mrr for point in points]
            axes.plot(steps, mrr, label=method, markersize=10 if in_gaps else 6, **STYLES[method])
    best = evaluation.verdict.best_baseline
    level = evaluation.overall.methods[best].mrr
    axes.axhline(level, label=best, color=_styles(evaluation)[best]["color"], linestyle="--")
    axes.set_xticks(sorted({point.steps + point.gap_steps for point in evaluation.by_steps}))
    caption = "The model at several values of the setting steps, beside the best baseline."
    return Plot("Quality against steps per event", caption, _finish(axes))


def _axes(label: str) -> Axes:
    axes = Figure(figsize=(8.5, 3.4), layout="constrained").add_subplot(xlabel=label, ylabel="MRR")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="#e8e8e8")
    return axes


def _styles(evaluation: Evaluation) -> dict[str, dict[str, Any]]:
    markers = zip(evaluation.files, itertools.cycle(FILE_MARKERS))
    return STYLES | {
        method: {"color": "black", "linestyle": "--", "marker": marker}
        for method, marker in markers
    }


def _draw_methods(
    axes: Axes, styles: dict[str, dict[str, Any]], positions: Sequence[int], splits: Sequence[Split]
) -> None:
    for method, style in styles.items():
        if splits and method in splits[0].methods:
            mrr = [split.methods[method].mrr for split in splits]
            axes.plot(positions, mrr, label=method, **style)


def _finish(axes: Axes) -> str:
    axes.set_ylim(0, max(1.1 * axes.dataLim.ymax, 0.01))
    if axes.lines:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    svg = io.BytesIO()
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(svg, format="svg", metadata={"Date": None})
    return base64.b64encode(svg.getvalue()).decode()
