"""The page of `npuc profile`, and its timeline in a real browser."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest
from machine_programs import EDGE32, act, program, source

from npuc import Loadable
from npuc.dialects import npu
from npuc.simulator.report import report
from npuc.tools.report.page import page
from npuc.tools.report.profile import Profile

NAME = "</script><!--<script>$x"
LAYERS = (npu.LayerDescriptor(("in",), "copy"), npu.LayerDescriptor((NAME,), "<i>fill"))
LOAD = npu.LoadAct(source(), act(), (544,), signal=(0,))
FILL = npu.Fill(act(), (32 * 983,), 0.0, layer=1, wait=(0,))  # 1,000 cycles, at the end
LOADABLE = Loadable.from_programs(EDGE32, [program(LOAD, FILL, layers=LAYERS)])

OFFLINE = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND",
)
USER = """<script>{
  const part = (name) => document.getElementById(`timeline-${name}`), seen = [];
  const send = (Kind, type, across, row, more) => {
    const box = part("canvas").getBoundingClientRect();
    const at = { clientX: box.x + across * box.width, clientY: box.y + 28 * row + 14 };
    part("canvas").dispatchEvent(new Kind(type, { ...at, ...more }));
  };
  const tooltip = part("tooltip"), legend = [...part("legend").children].map((x) => x.textContent);
  const look = () => seen.push([part("range").value, tooltip.hidden || tooltip.textContent]);
  send(PointerEvent, "pointermove", 0.9, 2); look();
  send(PointerEvent, "pointermove", 0.9, 1); look();
  send(WheelEvent, "wheel", 0.14, 0, { deltaY: -400 });
  send(PointerEvent, "pointermove", 0.6, 1); look();
  part("later").click(); look();
  part("all").click(); look();
  document.body.textContent = JSON.stringify([legend, seen]);
}</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the path")
def test_the_timeline_has_a_legend_tooltips_and_zoom(tmp_path):
    path = tmp_path / "page.html"
    path.write_text(page(Profile.of(LOADABLE), [], "title") + USER, "utf-8")
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    flags = (*OFFLINE, *as_root, f"--user-data-dir={tmp_path / 'browser'}", "--dump-dom")
    shown = subprocess.check_output(["chromium", *flags, path.as_uri()], text=True, timeout=120)
    legend, seen = json.loads(html.unescape(re.search(r"<body>(.*\])", shown)[1]))
    assert legend == ["copy", "<i>fill"]
    on_fill, on_nothing, zoomed, later, whole = seen
    cycles = report(LOADABLE)["cycles"]
    assert on_fill[1].startswith(
        f"#1 {NAME} (<i>fill)\nfill, bundle 1\n1,000 cycles from {cycles - 1000}\n"
    )
    assert on_nothing == whole == [f"cycles 0 to {cycles:,}", True]
    assert zoomed[1].startswith("#0 in (copy)\nload_act") and "544 bytes of DRAM" in zoomed[1]
    for (text, _), eighths in ((zoomed, (0, 2)), (later, (1, 3))):
        in_view = list(map(int, re.findall(r"\d+", text)))
        assert in_view == pytest.approx([n * cycles / 8 for n in eighths], abs=3)


def test_the_tables_give_the_reports_energy_by_layer_and_by_part():
    profile, figures = Profile.of(LOADABLE), report(LOADABLE)
    _, columns, rows = profile.layer_table()
    assert [row[columns.index("uJ")] for row in rows] == [x["energy_uj"] for x in figures["layers"]]
    parts = {part: uj for part, uj in figures["energy_by_part_uj"].items() if uj}
    shown = {part: uj for part, uj, _ in profile.energy_table().rows}
    assert shown == parts | {"total": figures["energy_uj"]}
    assert f">{parts['dram']:.3f}</td>" in page(profile, [], "title")
