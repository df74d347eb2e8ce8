"""Estimates energy, and what `--objective energy` saves.

    python benchmarks/energy.py [MODEL.onnx | ARCHITECTURE]... [--target NAME]

With no model it builds the standard architectures. Float models are calibrated on random inputs.
"""

import argparse

from architectures import ARCHITECTURES, load
from performance import print_tables, random_inputs, table

from npuc import load_target
from npuc.compiler import driver
from npuc.compiler.pipelines import Optimizations
from npuc.simulator.report import report
from npuc.targets.area import area_mm2


def measure(name: str, target: str) -> list[str]:
    model = load(name)
    module = driver.quantize_model(model, random_inputs(model), target=target)
    fast, frugal = (
        report(driver.build(module.clone(), Optimizations(objective=objective)))
        for objective in ("cycles", "energy")
    )
    energy, parts = fast["energy_uj"], fast["energy_by_part_uj"]
    return [
        f"{fast['frames_per_second']:,.0f}",
        f"{energy:,.1f}",
        *(f"{parts[part] / energy:.0%}" for part in ("dram", "accumulator_sram")),
        *(f"{frugal[key] / fast[key] - 1:+.1%}" for key in ("energy_uj", "cycles")),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("models", nargs="*", default=list(ARCHITECTURES))
    parser.add_argument("--target", default="edge32")
    options = parser.parse_args()
    default = ("Frames a second", "µJ a pass", "In DRAM", "In accumulators")
    figures = table("Model", *default, "Energy with the flag", "Cycles with the flag")
    for name in options.models:
        figures.add_row(name, *measure(name, options.target))
    print_tables(figures)
    print(f"Area: {area_mm2(load_target(options.target)):.2f} mm²")


if __name__ == "__main__":
    main()
