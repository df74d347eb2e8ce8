"""A seeded campaign of injected faults against the driver on the device model.

python benchmarks/faults.py [--requests N] [--seed N] [TARGET...]

Two small models share the device, and each request has an input of its own. Exits 1 unless each
request ends exactly once, with the right answer or an `npuc.Error`, and the pool ends empty.
"""

import argparse
import asyncio
import json
import sys
from collections import Counter
from concurrent.futures import Future
from random import Random

import numpy as np

import npuc
from npuc.dialects.arithmetic import Array
from npuc.runtime.device import DeviceOptions
from npuc.runtime.driver import Driver
from npuc.runtime.scheduler import Runtime
from npuc.runtime.selftest import probes
from npuc.simulator.device import Mishap, Mishaps, SimulatedBoard
from npuc.simulator.machine import Machine
from npuc.targets import Target

RATES = {
    Mishap.LOST_INTERRUPT: 0.05,
    Mishap.DOUBLED_INTERRUPT: 0.05,
    Mishap.DROPPED_WRITE: 0.02,
    Mishap.SLEEP_AT_ACCESS: 0.003,
    Mishap.SLEEP_IN_TASK: 0.03,
    Mishap.HUNG_DMA: 0.03,
    Mishap.FLIPPED_BIT: 0.04,
}
LONGEST_BURST = 24
PATIENCE_SECONDS = 3600  # of simulated time
FAILURES = ("wrong", "crashed", "hung", "not ended once", "bytes left in the pool")


def campaign(target: Target, requests: int, seed: int) -> Counter[str]:
    mishaps, random = Mishaps(RATES, seed), Random(seed)
    driver = Driver(target, DeviceOptions(), SimulatedBoard(target, mishaps=mishaps))
    programs = [probes.convolution(target, shape).program for shape in ((4, 3, 3, 3), (3, 3, 8))]
    counts, endings = Counter[str](), Counter[Future[list[Array]]]()

    def submit(session: npuc.Session) -> tuple[Future[list[Array]], Array]:
        shape = machines[session].program.header.inputs[0].shape
        x = np.frombuffer(random.randbytes(shape[-1]), np.int8).reshape(shape)
        future = session.submit(None, {"input0": x})
        future.add_done_callback(lambda ended: endings.update([ended]))
        return future, machines[session].run([x[None]])[0][0]

    async def bursts() -> None:
        """On the device's thread, so that a seed fixes the order of everything."""
        while left := requests - counts["requests"]:
            size = min(left, random.randint(1, LONGEST_BURST))
            burst = [submit(random.choice(sessions)) for _ in range(size)]
            ends = asyncio.gather(
                *(asyncio.wrap_future(f) for f, _ in burst), return_exceptions=True
            )
            await asyncio.wait([ends], timeout=PATIENCE_SECONDS)
            counts.update(_outcome(*request) for request in burst)
            counts["requests"] += size

    runtime = Runtime(driver)
    loadables = [npuc.Loadable.from_programs(target, [program]) for program in programs]
    sessions = [npuc.Session(loadable, device=runtime) for loadable in loadables]
    machines = {session: Machine(session.loadable.programs[0], target) for session in sessions}
    runtime.submit(bursts).result()
    if not counts["hung"]:  # or closing would wait for ever
        for session in sessions:
            session.close()
        runtime.close()
    statistics = driver.statistics()
    counts["not ended once"] = requests - list(endings.values()).count(1)
    counts["bytes left in the pool"] = int(statistics["pool_bytes"])
    counts.update({name: int(statistics[name]) for name in ("recoveries", "reloads", "wakes")})
    counts.update({str(mishap): mishaps.counts[mishap] for mishap in Mishap})
    return counts


def _outcome(future: Future[list[Array]], expected: Array) -> str:
    if not future.done():
        return "hung"
    if error := future.exception():
        return "refused" if isinstance(error, npuc.Error) else "crashed"
    return "right" if np.array_equal(future.result()[0], expected) else "wrong"


def main() -> int:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("targets", nargs="*", default=["edge32", "edge32-a0", "edge32x2"])
    parser.add_argument("--requests", type=int, default=10_000, help="on each target")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    failed = False
    for name in args.targets:
        counts = campaign(npuc.load_target(name), args.requests, args.seed)
        print(json.dumps({"target": name} | dict.fromkeys(FAILURES, 0) | counts), flush=True)
        failed |= any(counts[failure] for failure in FAILURES)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
