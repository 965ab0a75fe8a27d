"""Reads the manual's tables, so that tests hold the product to them."""

from itertools import dropwhile, takewhile
from pathlib import Path

ROOT = Path(__file__).parents[2]


def table(page: str, heading: str) -> list[list[str]]:
    """Return the body of the first table under a heading, without backticks."""
    section = (ROOT / "docs" / page).read_text().split(f"# {heading}\n")[1].splitlines()
    from_table = dropwhile(lambda line: not line.startswith("|"), section)
    rows = list(takewhile(lambda line: line.startswith("|"), from_table))[2:]
    return [[cell.strip().replace("`", "") for cell in row.split("|")[1:-1]] for row in rows]
