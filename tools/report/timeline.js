// Draws the engine timeline. A bar is [start, cycles, layer, mnemonic, bundle, DRAM bytes, pJ].
// The bars of a track are in order, and never overlap. Names from a model go only into textContent.
{
  const COLOURS = ["#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2",
    "#7f7f7f", "#bcbd22", "#17becf"];
  const ROW = 28, AXIS = 26, LEFT = 0.14, RIGHT = 0.98; // the margins are those of the other charts
  const FEWEST_CYCLES = 20;

  const [data, canvas, tooltip, legend, range] = ["data", "canvas", "tooltip", "legend", "range"]
    .map((name) => document.getElementById(`timeline-${name}`));
  const { cycles, mnemonics, layers, tracks } = JSON.parse(data.textContent);
  const kinds = [...new Set(layers.map((layer) => layer.kind))];
  const colourOf = (kind) => COLOURS[kinds.indexOf(kind) % COLOURS.length];
  const spell = (number) => number.toLocaleString("en");
  let first = 0, span = cycles; // the cycles in view

  const left = () => LEFT * canvas.clientWidth;
  const pixelsPerCycle = () => (RIGHT - LEFT) * canvas.clientWidth / span;
  const xOf = (cycle) => left() + (cycle - first) * pixelsPerCycle();
  const cycleAt = (x) => first + (x - left()) / pixelsPerCycle();

  // The index of the first bar that ends after `cycle`.
  function search(bars, cycle) {
    let low = 0, high = bars.length;
    while (low < high) {
      const middle = (low + high) >> 1;
      if (bars[middle][0] + bars[middle][1] > cycle) high = middle;
      else low = middle + 1;
    }
    return low;
  }

  function drawAxis(pen, bottom) {
    const decade = 10 ** Math.floor(Math.log10(span / 8));
    const step = decade * [1, 2, 5, 10].find((factor) => span / (factor * decade) <= 8);
    pen.textAlign = "center";
    for (let cycle = Math.ceil(first / step) * step; cycle <= first + span; cycle += step) {
      pen.fillStyle = "#e3e3e3";
      pen.fillRect(xOf(cycle), 0, 1, bottom + 4);
      pen.fillStyle = "#222";
      pen.fillText(spell(cycle), xOf(cycle), bottom + AXIS / 2 + 2);
    }
  }

  function drawTrack(pen, { label, bars }, top) {
    Object.assign(pen, { fillStyle: "#222", textAlign: "right", globalAlpha: 1 });
    pen.fillText(label, left() - 8, top + ROW / 2, left() - 8);
    const [origin, scale] = [left(), pixelsPerCycle()];
    for (let n = search(bars, first); n < bars.length && bars[n][0] < first + span; n++) {
      const [start, length, layer] = bars[n], from = Math.max(start, first);
      const width = (Math.min(start + length, first + span) - from) * scale;
      pen.fillStyle = colourOf(layers[layer].kind);
      pen.globalAlpha = layer % 2 ? 0.6 : 1;
      pen.fillRect(origin + (from - first) * scale, top + 3, width - (width > 4), ROW - 6);
    }
  }

  function draw() {
    const height = tracks.length * ROW + AXIS;
    canvas.style.height = `${height}px`;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(pen, { font: "13px system-ui, sans-serif", textBaseline: "middle" });
    drawAxis(pen, tracks.length * ROW);
    tracks.forEach((track, row) => drawTrack(pen, track, row * ROW));
    range.textContent = `cycles ${spell(Math.round(first))} to ${spell(Math.round(first + span))}`;
  }

  function show(from, length) {
    span = length;
    first = Math.max(0, Math.min(from, cycles - span));
    tooltip.hidden = true;
    draw();
  }

  // The cycle `fixed` stays where it is.
  function zoom(factor, fixed = first + span / 2) {
    const length = Math.min(cycles, Math.max(FEWEST_CYCLES, span / factor));
    show(fixed - (fixed - first) * length / span, length);
  }

  function describe(event) {
    const bars = tracks[Math.floor(event.offsetY / ROW)]?.bars ?? [];
    const cycle = cycleAt(event.offsetX), bar = bars[search(bars, cycle)];
    const inView = first <= cycle && cycle <= first + span;
    tooltip.hidden = !(inView && bar && bar[0] <= cycleAt(event.offsetX + 1));
    if (tooltip.hidden) return;
    const [start, length, layer, mnemonic, bundle, bytes, picojoules] = bar;
    tooltip.textContent = [
      `#${layer} ${layers[layer].name} (${layers[layer].kind})`,
      `${mnemonics[mnemonic]}, bundle ${bundle}`,
      `${spell(length)} cycles from ${spell(start)}`,
      `${spell(picojoules / 1000)} nJ${bytes ? `, ${spell(bytes)} bytes of DRAM` : ""}`,
    ].join("\n");
    const x = Math.min(event.clientX + 14, innerWidth - tooltip.offsetWidth - 20);
    Object.assign(tooltip.style, { left: `${x}px`, top: `${event.clientY + 14}px` });
  }

  for (const kind of kinds) {
    const entry = legend.appendChild(document.createElement("span"));
    entry.textContent = kind;
    entry.style.borderColor = colourOf(kind);
  }
  let held = null; // the cycle under the pointer, while it drags
  canvas.onpointerdown = (event) => {
    held = cycleAt(event.offsetX);
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onlostpointercapture = () => held = null;
  canvas.onpointermove = (event) =>
    held === null ? describe(event) : show(first + held - cycleAt(event.offsetX), span);
  canvas.onpointerleave = () => tooltip.hidden = true;
  canvas.onwheel = (event) => {
    event.preventDefault();
    zoom(2 ** (-event.deltaY / 200), cycleAt(event.offsetX));
  };
  const buttons = {
    in: () => zoom(2),
    out: () => zoom(0.5),
    earlier: () => show(first - span / 2, span),
    later: () => show(first + span / 2, span),
    all: () => show(0, cycles),
  };
  for (const [name, action] of Object.entries(buttons)) {
    document.getElementById(`timeline-${name}`).onclick = action;
  }
  addEventListener("resize", draw);
  draw();
}
