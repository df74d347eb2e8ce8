"""Prints a profile."""

import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from ..terminal import printable
from .findings import Finding
from .profile import Profile, Table, spell

PIPE_WIDTH = 240  # a file or a pipe has no width of its own
NARROW_WIDTH = 110
OPTIONAL_COLUMNS = ("kind", "group", "least")
PAGE_COLUMNS = ("notes",)
LEAST_NAME_WIDTH = 16


def print_profile(profile: Profile, findings: list[Finding]) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = PIPE_WIDTH
    for table in (profile.layer_table(), *profile.summary_tables()):
        console.print(table.title, style="bold")
        console.print(_rich_table(table, console.width), "")
    console.print(printable(profile.summary()), end="\n\n", soft_wrap=True)
    console.print("Findings", style="bold")
    for number, finding in enumerate(findings, 1):
        console.print(f"{number}. {finding.text}", soft_wrap=True)
        for detail in finding.details:
            console.print(f"   - {printable(detail)}", soft_wrap=True)


def _rich_table(table: Table, width: int) -> rich.table.Table:
    """A line for each row. The widest column, which has the names, is cut to what fits."""
    columns = {
        heading: [row[index] for row in table.rows]
        for index, heading in enumerate(table.columns)
        if heading not in PAGE_COLUMNS + (OPTIONAL_COLUMNS if width < NARROW_WIDTH else ())
    }
    texts = [[Text(printable(spell(cell))) for cell in cells] for cells in columns.values()]
    widths = [
        max([len(heading), *(text.cell_len for text in cells)])
        for heading, cells in zip(columns, texts, strict=True)
    ]
    excess = sum(widths) + 2 * len(widths) - width
    if excess > 0:
        widths[widths.index(max(widths))] = max(max(widths) - excess, LEAST_NAME_WIDTH)
    shown = rich.table.Table(box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0), show_edge=False)
    for (heading, cells), room in zip(columns.items(), widths, strict=True):
        justify = "left" if all(isinstance(cell, str) for cell in cells) else "right"
        shown.add_column(heading, justify=justify, width=room, no_wrap=True)
    for row in zip(*texts, strict=True):
        shown.add_row(*row)
    return shown
