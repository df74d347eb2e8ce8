"""Writes a profile as one HTML page that needs no network."""

from html import escape
from pathlib import Path
from string import Template

from ..terminal import printable
from . import charts
from .findings import findings
from .profile import Profile, Table, spell


def page(profile: Profile, title: str) -> str:
    template = Template(Path(__file__).with_suffix(".html").read_text("utf-8"))
    layers = profile.layer_table(in_full=True)
    notes = ("; ".join(profile.layers[int(row[0])].layer.notes) for row in layers.rows)
    rows = [(*row, note) for row, note in zip(layers.rows, notes, strict=True)]
    return template.substitute(
        title=_text(title),
        summary=_text(profile.summary()),
        findings="".join(f"<li>{_text(finding)}</li>" for finding in findings(profile)),
        causes=_table(profile.cause_table()),
        timeline=charts.timeline(profile),
        occupancy=charts.sram_occupancy(profile),
        roofline=charts.roofline(profile),
        layers=_table(Table(layers.title, (*layers.columns, "notes"), rows)),
    )


def _text(text: str) -> str:
    return escape(printable(text))


def _table(table: Table) -> str:
    def cell(value: str | int | float) -> str:
        number = "" if isinstance(value, str) else f' data-value="{value}"'
        return f"<td{number}>{_text(spell(value))}</td>"

    head = "".join(f"<th><button>{_text(column)}</button></th>" for column in table.columns)
    body = "\n".join(f"<tr>{''.join(map(cell, row))}</tr>" for row in table.rows)
    return (
        f"<h2>{_text(table.title)}</h2>\n"
        f"<table><thead><tr>{head}</tr></thead><tbody>\n{body}\n</tbody></table>"
    )
