"""Writes a profile as one HTML page that needs no network."""

from collections.abc import Sequence
from html import escape
from itertools import chain, repeat
from pathlib import Path
from string import Template

from ..terminal import printable
from . import charts
from .findings import Finding
from .profile import Profile, Table, spell
from .timeline import timeline_json


def page(profile: Profile, findings: list[Finding], title: str) -> str:
    template = Template(Path(__file__).with_suffix(".html").read_text("utf-8"))
    return template.substitute(
        title=_text(title),
        summary=_text(profile.summary()),
        findings="".join(map(_item, findings)),
        tables="".join(f"<section>{_table(x)}</section>" for x in profile.summary_tables()),
        timeline=timeline_json(profile),
        timeline_script=Path(__file__).with_name("timeline.js").read_text("utf-8"),
        occupancy=charts.sram_occupancy(profile),
        roofline=charts.roofline(profile),
        layers=_table(profile.layer_table(), profile.full_names()),
    )


def _text(text: str) -> str:
    return escape(printable(text))


def _item(finding: Finding) -> str:
    details = "".join(f"<li>{_text(detail)}</li>" for detail in finding.details)
    return f"<li>{_text(finding.text)}<ul>{details}</ul></li>"


def _table(table: Table, tooltips: Sequence[str] = ()) -> str:
    def cell(value: str | int | float) -> str:
        number = "" if isinstance(value, str) else f' data-value="{value}"'
        return f"<td{number}>{_text(spell(value))}</td>"

    head = "".join(f"<th><button>{_text(column)}</button></th>" for column in table.columns)
    body = "\n".join(
        f'<tr title="{_text(tooltip)}">{"".join(map(cell, row))}</tr>'
        for row, tooltip in zip(table.rows, chain(tooltips, repeat("")), strict=False)
    )
    return (
        f"<h2>{_text(table.title)}</h2>\n"
        f"<table><thead><tr>{head}</tr></thead><tbody>\n{body}\n</tbody></table>"
    )
