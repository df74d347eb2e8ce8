"""Fits the logic model of targets/area.py to synthesis, and tries it on other targets.

python benchmarks/area.py [--cache DIR]

It needs what synthesis.py needs. Each term has a group of modules, and gets the least-squares
coefficient for their gates on the FITTED targets. Copy what it prints into `area.GATES`.
"""

import argparse
import re
from collections import Counter

import numpy as np
from synthesis import cache_option, instantiate

from npuc.hardware.sources import TOP
from npuc.targets import area, load_target

# The first pattern that `MODULE PATH` matches gives an instance's term.
GROUPS = {
    "mac": r"npu_dot_product|npu_mac_array",
    "column": r"u_write_back|u_parameters",
    "window_byte": r"u_pool",
    "register_bit": r"npu_vector_column",
    "table_byte": r"npu_vector_tables",
    "queued_operation": r"npu_fifo .*u_dispatch",
    "bus_byte": r"npu_fifo .*u_load",
    "crosspoint": r"npu_sram.* .*u_core\.u_(act|weight|acc)\b",
    "core": r"",
}
FEW_BANKS = {"sram.bank_bytes": 32768}  # their crossbars take the least time to synthesize
FITTED = {
    "32 x 32": FEW_BANKS,
    "16 x 16": FEW_BANKS | {"array.depth": 16, "array.width": 16, "engines.bytes_per_cycle": 16},
}
HELD_OUT = {
    "8 x 8": FEW_BANKS | {"array.depth": 8, "array.width": 8, "registers.vector": 8},
    "32 x 16": FEW_BANKS | {"array.width": 16, "dram.bytes_per_cycle": 4},
    "edge32": {},
}


def measure(changes, store):
    """The model's terms, and the gates that synthesis gives for each."""
    target, gates = load_target("edge32", changes), Counter()
    for path, (module, netlist, _) in instantiate(target, TOP, store).items():
        term = next(term for term, rule in GROUPS.items() if re.search(rule, f"{module} {path}"))
        gates[term] += netlist.gates
    return area.logic_terms(target), area.Logic(**gates)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    cache_option(parser)
    store = parser.parse_args().cache
    found = {name: measure(changes, store) for name, changes in FITTED.items()}
    terms, gates = np.array(list(found.values())).swapaxes(0, 1)
    fit = area.Logic(*(float(f"{x:.3g}") for x in (terms * gates).sum(0) / (terms**2).sum(0)))
    print(fit, end="\n\n")
    print("| Target | Fitted to it | Synthesis, NAND2 equivalents | Model | Error |")
    print("| --- | --- | --- | --- | --- |")
    for name, changes in (FITTED | HELD_OUT).items():
        terms, gates = found.get(name) or measure(changes, store)
        actual, model = sum(gates), np.dot(terms, fit)
        figures = f"{actual:,.0f} | {model:,.0f} | {model / actual - 1:+.1%}"
        print(f"| {name} | {'yes' if name in FITTED else 'no'} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
