"""Holds the simulator to the RTL, on models or on random programs.

    python benchmarks/rtl.py [MODEL.npu | MODEL.onnx | ARCHITECTURE]... [--target NAME]
    python benchmarks/rtl.py --random 1000 [--target NAME] [--stalls SEED]

Each instruction's bytes are compared as it ends. Inputs are random, and so is the calibration of a
float model. A loadable runs on its own target. The exit status is 1 if a byte or an action differs,
or if, without stalls, cycles are over 1% apart.
"""

import argparse
import sys
import time
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
from architectures import load
from performance import random_inputs

import npuc
from npuc.hardware.cosimulation import Comparison, compare
from npuc.hardware.machine import RtlMachine

sys.path.append(str(Path(__file__).parents[1] / "tests" / "hardware"))
from random_programs import all_features, features, random_program


def apart(found: Comparison) -> float:
    return abs(found.measured.cycles / found.simulated.cycles - 1)


def is_wrong(name: object, found: Comparison, stalls: int | None) -> bool:
    counts = zip(found.measured_actions._asdict().items(), found.simulated_actions, strict=True)
    faults = [f"{key} is {own}, not {other}" for (key, own), other in counts if own != other]
    if stalls is None and apart(found) > 0.01:
        faults.append(f"cycles are {apart(found):.1%} apart; {found.cycles_differ}")
    for fault in filter(None, [found.bytes_differ, *faults]):
        print(f"{name}: {fault}")
    return bool(found.bytes_differ or faults)


def models(names: list[str], target: str, stalls: int | None) -> bool:
    print("| Model | Target | Simulator | RTL | Operations in the same cycles | CPU seconds |")
    print("| --- " * 6 + "|")
    wrong = False
    for name in names:
        if name.endswith(".npu"):
            loadable = npuc.Loadable.load(name)
        else:
            model = load(name)
            loadable = npuc.compile_model(model, random_inputs(model), target=target)
        rtl, started, totals = RtlMachine(loadable.target, stalls), time.process_time(), Counter()
        for program in loadable.programs:
            inputs = np.random.default_rng(0).integers(0, 256, program.header.input_bytes, np.uint8)
            found = compare(rtl, program, inputs)
            wrong |= is_wrong(name, found, stalls)
            simulated, measured = (
                {(op.engine, op.start, op.end) for op in timeline.operations}
                for timeline in (found.simulated, found.measured)
            )
            totals.update(simulator=found.simulated.cycles, rtl=found.measured.cycles)
            totals.update(same=len(simulated & measured), all=len(simulated))
        print(
            f"| {name} | {loadable.target.name} | {totals['simulator']:,} | {totals['rtl']:,} "
            f"| {totals['same']:,} of {totals['all']:,} | {time.process_time() - started:.0f} |",
            flush=True,
        )
    return wrong


def random_programs(count: int, target_name: str, stalls: int | None) -> bool:
    target = npuc.load_target(target_name)
    rtl, covered, errors, wrong = RtlMachine(target, stalls), Counter(), [], 0
    for seed in range(count):
        program, inputs = random_program(seed, target)
        found = compare(rtl, program, inputs)
        wrong += is_wrong(seed, found, stalls)
        errors.append(apart(found))
        covered += features(program, target)
    print(f"{count} programs on {target.name}: {wrong} differ")
    print(f"cycles: {errors.count(0)} equal, and the worst {max(errors):.2%} apart")
    print("covered:", ", ".join(f"{name} {covered[name]}" for name in sorted(all_features())))
    print("not covered:", ", ".join(sorted(all_features() - covered.keys())) or "nothing")
    return wrong > 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--target", default="edge32")
    parser.add_argument("--random", type=int, metavar="COUNT")
    parser.add_argument("--stalls", type=int, metavar="SEED", help="stall the AXI port at random")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "FP16")  # random values overflow
    if args.random:
        return random_programs(args.random, args.target, args.stalls)
    return models(args.models or ["resnet18"], args.target, args.stalls)


if __name__ == "__main__":
    sys.exit(main())
