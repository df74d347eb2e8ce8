"""Measures networks whose cost lies in their shuffles and joins.

python benchmarks/moves.py
"""

import time
from functools import partial

from architectures import branches, shufflenet_v1, shufflenet_v2
from performance import print_tables, random_inputs, roofline, table

from npuc.compiler import driver
from npuc.simulator.report import report

NETWORKS = {
    "ShuffleNet, 4 groups, no bottlenecks": partial(shufflenet_v1, 4, 136, bottleneck=False),
    **{
        f"ShuffleNet, {groups} groups": partial(shufflenet_v1, groups, width)
        for groups, width in ((2, 200), (3, 240), (4, 272), (8, 384))
    },
    "ShuffleNetV2": shufflenet_v2,
    **{f"a join of {count} branches": partial(branches, count) for count in (30, 100)},
}


def main() -> None:
    figures = table("Model", "Cycles", "Over roofline", "DRAM, MB", "Schedule, s")
    for name, network in NETWORKS.items():
        model = network()
        module = driver.quantize_model(model, random_inputs(model))
        ideal, started = roofline(module), time.process_time()
        loadable = driver.build(module)
        seconds, found = time.process_time() - started, report(loadable)
        cycles, megabytes = found["cycles"], found["dram_bytes"] / 1e6
        ratio = f"{cycles / ideal:.2f}"
        figures.add_row(name, f"{cycles:,}", ratio, f"{megabytes:.1f}", f"{seconds:.1f}")
    print_tables(figures)


if __name__ == "__main__":
    main()
