"""Prints each figure as soon as it is known, beside its target."""

import click


def heading(text: str) -> None:
    click.echo(f"\n{text}")


def figure(
    name: str,
    value: float,
    unit: str = "",
    *,
    least: float | None = None,
    most: float | None = None,
) -> None:
    line = f"  {name:<52} {_number(value):>11} {unit:<9}"
    if least is not None:
        line += f" at least {_number(least)}: {_verdict(value >= least)}"
    if most is not None:
        line += f" at most {_number(most)}: {_verdict(value <= most)}"
    click.echo(line.rstrip())


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _verdict(met: bool) -> str:
    return "met" if met else "MISSED"
