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
    line = f"  {name:<52} {number(value):>11} {unit:<9}"
    if least is not None:
        line += f" at least {number(least)}: {verdict(value >= least)}"
    if most is not None:
        line += f" at most {number(most)}: {verdict(value <= most)}"
    click.echo(line.rstrip())


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"
