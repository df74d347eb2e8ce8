"""Synthesizes the RTL with Yosys, and gives each module's cells, flip-flops and longest path.

python benchmarks/synthesis.py [--target edge32] [--set KEY=VALUE ...] [--top MODULE] [--cache DIR]

It needs a Yosys with `read_slang`, such as conda-forge's. Each different module is mapped once, on
its own, to gates of two inputs and multiplexers; SRAM banks are black boxes. A path is counted in
gates from a flip-flop or a bank to the next, across modules. A latch or a loop is an error.
"""

import argparse
import hashlib
import re
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from npuc.hardware.sources import FILE_LIST, TOP, sources
from npuc.targets import load_target

BANK = "npu_sram_bank"
ELABORATE = (
    f"read_slang -f {FILE_LIST} --top {{}} --keep-hierarchy --blackboxed-module {BANK} "
    "--unroll-limit 1000000 --no-proc; write_rtlil design.il"
)
MAP = (
    "read_rtlil module.il; proc; opt_expr; opt_clean; opt -fast; wreduce; peepopt; alumacc; "
    "memory; opt -fast -full; techmap -map +/techmap.v -map +/choices/sklansky.v; opt_expr; "
    "opt_clean; "
)
OPTIMIZE = (
    "abc -g AND,NAND,OR,NOR,XOR,XNOR,MUX -script +strash;&get,-n;&nf;&put; opt_clean -purge; "
)
WRITE = "write_blif -icells -noalias -conn -impltf -cname module.blif"
# These are wide multiplexers and little else, on which ABC takes minutes and gains nothing.
UNOPTIMIZED = {"npu_sram", "npu_sram_reader", "npu_fifo", "npu_write_back"}

# Assumed areas of standard cells, in NAND2 gates. An enable is taken to gate the clock.
AREAS = {"NOT": 2 / 3, "NAND": 1, "NOR": 1, "AND": 4 / 3, "OR": 4 / 3, "XOR": 2, "XNOR": 2}
AREAS |= {"MUX": 7 / 3, "BUF": 1, "DFF": 17 / 3}


class Netlist(NamedTuple):
    """Nets are numbers. An edge is a net, one that it drives, and the gates between: 0 or 1."""

    cells: Counter
    nets: int
    edges: np.ndarray
    inputs: dict
    outputs: dict
    instances: dict  # the net at each pin, by the instance's name

    @property
    def gates(self):
        return sum(AREAS[kind] * count for kind, count in self.cells.items())


class Instance(NamedTuple):
    module: str
    netlist: Netlist
    first_net: int


def yosys(script, folder):
    subprocess.run(["yosys", "-q", "-p", script], cwd=folder, check=True)


def elaborate(target, top):
    """Each instance's module and RTLIL, by its path. Like instances get the very same text."""
    with tempfile.TemporaryDirectory() as folder:
        for name, content in sources(target).items():
            Path(folder, name).write_bytes(content)
        yosys(ELABORATE.format(top), folder)
        design = Path(folder, "design.il").read_text()
    found = {}
    for module, path, body in re.findall(
        r"^module \\(\w+)\$?(\S*)\n(.*?)^end$", design, re.S | re.M
    ):
        body = re.sub(r"^ *attribute .*\n|(?<=cell \\)(\w+)\$\S+", r"\1", body, flags=re.M)
        parts = re.split(r"(?<=\$)(\d+)", body)
        numbers = {old: str(new) for new, old in enumerate(dict.fromkeys(parts[1::2]))}
        parts[1::2] = map(numbers.get, parts[1::2])
        body = "".join(parts)
        found[path or module] = module, f"module \\{module}\n{body}end\n"
    return found


@cache
def synthesize(module, rtlil, store):
    script = MAP + OPTIMIZE * (module not in UNOPTIMIZED) + WRITE
    kept = store / f"{module}-{hashlib.sha256((script + rtlil).encode()).hexdigest()[:16]}.blif"
    if not kept.exists():
        print(f"synthesizing {module}", file=sys.stderr, flush=True)
        with tempfile.TemporaryDirectory(dir=store) as folder:
            Path(folder, "module.il").write_text(rtlil)
            yosys(script, folder)
            Path(folder, "module.blif").rename(kept)
    return read_blif(kept.read_text())


def read_blif(text):
    net = defaultdict()
    net.default_factory = net.__len__
    cells, edges, ports, instances, pins = Counter(), [], {".inputs": {}, ".outputs": {}}, {}, {}
    for keyword, *words in filter(None, map(str.split, text.splitlines())):
        if keyword in ports:
            ports[keyword] |= {word: net[word] for word in words}
        elif keyword == ".conn":
            edges.append((net[words[0]], net[words[1]], 0))
        elif keyword == ".subckt":
            kind, pins = words[0], {pin: net[x] for pin, x in (w.split("=") for w in words[1:])}
            if "LATCH" in kind:
                raise SystemExit(f"there is a latch in {re.search(r'npu_[a-z_]+', text)[0]}")
            if "DFF" in kind:
                cells["DFF"] += 1
            elif kind.startswith("$"):
                cells[kind.strip("$_")] += 1
                edges += [(x, pins["Y"], 1) for pin, x in pins.items() if pin != "Y"]
        elif keyword == ".cname" and kind.startswith("npu_") and kind != BANK:
            instances[words[0]] = pins
    edges = np.array(edges, np.int32).reshape(-1, 3)
    return Netlist(cells, len(net), edges, *ports.values(), instances)


def instantiate(target, top, store):
    """All instances by their paths, with their nets numbered through the whole design."""
    store.mkdir(parents=True, exist_ok=True)
    instances, nets = {}, 0
    for path, (module, rtlil) in elaborate(target, top).items():
        if module != BANK:
            instances[path] = Instance(module, synthesize(module, rtlil, store), nets)
            nets += instances[path].netlist.nets
    return instances


def arrivals(instances):
    """For each net of the design, the most gates that lie before it."""
    parts, joints = [], []
    for path, (_, netlist, first) in instances.items():
        parts.append(netlist.edges + np.int32([first, first, 0]))
        for name, pins in netlist.instances.items():
            _, inner, inner_first = instances[f"{path}.{name}"]
            for pin, net in pins.items():
                if pin in inner.inputs:
                    joints.append((first + net, inner_first + inner.inputs[pin], 0))
                else:
                    joints.append((inner_first + inner.outputs[pin], first + net, 0))
    edges = np.concatenate([*parts, np.int32(joints).reshape(-1, 3)])
    edges, nets = edges[edges[:, 0].argsort()], sum(x.netlist.nets for x in instances.values())
    starts = edges[:, 0].searchsorted(np.arange(nets + 1))
    waiting, depth = np.bincount(edges[:, 1], minlength=nets), np.zeros(nets, np.int32)
    ready = np.flatnonzero(waiting == 0)
    while len(ready):
        counts = starts[ready + 1] - starts[ready]
        taken = np.repeat(starts[ready + 1] - counts.cumsum(), counts) + np.arange(counts.sum())
        source, driven, gates = edges[taken].T
        np.maximum.at(depth, driven, depth[source] + gates)
        np.subtract.at(waiting, driven, 1)
        ready = np.unique(driven[waiting[driven] == 0])
    if waiting.any():
        raise SystemExit("there is a combinational loop")
    return depth


def print_table(instances):
    """Sizes are of all of a module's instances, without the modules inside them."""
    depth, rows = arrivals(instances), defaultdict(lambda: np.zeros(5))
    for module, netlist, first in instances.values():
        rows[module][:4] += 1, netlist.cells.total(), netlist.cells["DFF"], netlist.gates
        ends = first + netlist.edges[netlist.edges[:, 2] == 1, 1]
        rows[module][4] = depth[ends].max(initial=rows[module][4])
    rows["all"] = np.array([*sum(rows.values())[:4], depth.max()])
    print("| Module | Instances | Cells | Flip-flops | NAND2 equivalents | Longest path |")
    print("| --- | --- | --- | --- | --- | --- |")
    for module, row in sorted(rows.items(), key=lambda item: -item[1][3]):
        name = module if module == "all" else f"`{module}`"
        print(f"| {name} | {' | '.join(f'{figure:,.0f}' for figure in row)} |")


def cache_option(parser):
    default = Path(tempfile.gettempdir(), "npuc-synthesis")
    parser.add_argument("--cache", type=Path, default=default, help="keeps the modules' netlists")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--target", default="edge32")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--top", default=TOP)
    cache_option(parser)
    options = parser.parse_args()
    pairs = (setting.split("=") for setting in options.set)
    changes = {key: tomllib.loads(f"x = {value}")["x"] for key, value in pairs}
    print_table(instantiate(load_target(options.target, changes), options.top, options.cache))
