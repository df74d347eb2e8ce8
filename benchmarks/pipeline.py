"""Throughput of pipelined requests beside serial ones, in simulated time.

python benchmarks/pipeline.py [MODEL.npu] [--requests N]

The model must be one NPU segment; by default it is selftest's small network. The first row has the
board's assumed host costs. The others scale them, to give the stages the stated lengths.
"""

import argparse
import asyncio
from dataclasses import asdict, replace
from typing import NamedTuple

import numpy as np

import npuc
from npuc.runtime.device import DeviceOptions
from npuc.runtime.driver import Driver
from npuc.runtime.scheduler import Runtime
from npuc.runtime.selftest import probes
from npuc.simulator.device import HostCosts, SimulatedBoard
from npuc.simulator.report import report

# Preprocess, copy in and copy out, as multiples of compute.
BALANCES = {
    "all four equal": (1, 1, 1),
    "nearly equal": (0.9, 1.1, 0.95),
    "slow preprocess": (3, 1, 1),
    "slow copy in": (1, 3, 1),
    "slow compute": (0.3, 0.3, 0.3),
    "slow copy out": (1, 1, 3),
}


class Row(NamedTuple):
    """Seconds for each request. `stages` are worked out from the costs, and the others measured."""

    stages: tuple[float, float, float, float]
    serial: float
    pipelined: float


def stage_seconds(loadable: npuc.Loadable, costs: HostCosts) -> tuple[float, float, float, float]:
    (header,), figures = loadable.headers, report(loadable)
    # One beat holds the length of each core's code.
    image_bytes = loadable.target.dram.beat_bytes + figures["program_bytes"] + len(header.constants)
    return (
        header.input_bytes / costs.preprocess,
        header.input_bytes / costs.copy_in,
        figures["cycles"] / (loadable.target.clock_mhz * 1e6) + costs.interrupt_seconds,
        image_bytes / costs.checksum + header.output_bytes / costs.copy_out,
    )


def balanced(loadable: npuc.Loadable, multiples: tuple[float, float, float]) -> HostCosts:
    costs = HostCosts()
    preprocess, copy_in, compute, copy_out = stage_seconds(loadable, costs)
    first, second, last = (
        seconds / (multiple * compute)
        for seconds, multiple in zip((preprocess, copy_in, copy_out), multiples, strict=True)
    )
    return replace(
        costs,
        preprocess=costs.preprocess * first,
        copy_in=costs.copy_in * second,
        copy_out=costs.copy_out * last,
        checksum=costs.checksum * last,
    )


def measure(loadable: npuc.Loadable, costs: HostCosts, requests: int) -> Row:
    """The pipelined time includes filling and draining the pipeline, but not booting."""
    board = SimulatedBoard(loadable.target, costs=costs)
    feeds = {x.name: np.zeros(x.shape, x.dtype) for x in loadable.manifest.inputs}

    async def seconds_each(count: int) -> float:
        started = board.loop.time()
        futures = [session.submit(None, feeds) for _ in range(count)]
        await asyncio.gather(*map(asyncio.wrap_future, futures))
        return (board.loop.time() - started) / count

    with Runtime(Driver(loadable.target, DeviceOptions(), board)) as runtime:
        session = npuc.Session(loadable, device=runtime)
        session.run(None, feeds)
        serial = runtime.submit(lambda: seconds_each(1)).result()
        pipelined = runtime.submit(lambda: seconds_each(requests)).result()
    return Row(stage_seconds(loadable, costs), serial, pipelined)


def small_network() -> npuc.Loadable:
    target = npuc.load_target()
    return npuc.Loadable.from_programs(target, [probes.network(target).program])


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("model", nargs="?")
    parser.add_argument("--requests", type=int, default=200)
    args = parser.parse_args()
    loadable = npuc.Loadable.load(args.model) if args.model else small_network()
    if len(loadable.programs) != 1 or len(loadable.manifest.steps) != 1:
        parser.error("the model must be one NPU segment")
    print("assumed:", ", ".join(f"{key} {value:g}" for key, value in asdict(HostCosts()).items()))
    print("| Costs | Stages, µs | Serial, µs | Pipelined, µs | Over slowest stage | Gain |")
    print("| --- | --- | --- | --- | --- | --- |")
    cases = {name: balanced(loadable, multiples) for name, multiples in BALANCES.items()}
    for name, costs in ({"assumed": HostCosts()} | cases).items():
        stages, serial, pipelined = measure(loadable, costs, args.requests)
        print(
            f"| {name} | {', '.join(f'{stage * 1e6:.1f}' for stage in stages)} "
            f"| {serial * 1e6:.1f} | {pipelined * 1e6:.2f} "
            f"| {pipelined / max(stages):.3f} | {serial / pipelined:.2f} |"
        )


if __name__ == "__main__":
    main()
