"""Prints a profile."""

import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from ..terminal import printable
from .findings import findings
from .profile import Profile, Table, spell

PIPE_WIDTH = 200  # a file or a pipe has no width of its own


def print_profile(profile: Profile) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = PIPE_WIDTH
    for table in (profile.layer_table(), profile.cause_table()):
        console.print(_rich_table(table))
    console.print(printable(profile.summary()), end="\n\n", soft_wrap=True)
    console.print("Findings", style="bold")
    for number, text in enumerate(findings(profile), 1):
        console.print(f"{number}. {printable(text)}", soft_wrap=True)


def _rich_table(table: Table) -> rich.table.Table:
    shown = rich.table.Table(
        title=table.title,
        title_justify="left",
        title_style="bold",
        box=box.SIMPLE_HEAD,
        collapse_padding=True,
        pad_edge=False,
    )
    for index, column in enumerate(table.columns):
        is_text = all(isinstance(row[index], str) for row in table.rows)
        justify = "left" if is_text else "right"
        shown.add_column(column, justify=justify, no_wrap=not is_text, overflow="fold")
    for row in table.rows:
        shown.add_row(*(Text(printable(spell(cell))) for cell in row))
    return shown
