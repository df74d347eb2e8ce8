"""Damages files for their readers: `PYTHONPATH=tests python -m fuzz.readers 0 100000`.

Each seed is one file. It must be refused with an `npuc.Error`, or else be usable. A single seed
shows its traceback, and `-o` saves its file.
"""

import argparse
import signal
import sys
import time
import traceback
import warnings
from collections import Counter, defaultdict
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import numpy as np
from onnx_graphs import Graph, random_feeds
from tflite_files import classifier

from npuc import Error, Loadable, Session, compile_model, load_target
from npuc.backend.listing import listing
from npuc.backend.verifier import verify
from npuc.compiler import driver, pipelines
from npuc.compiler.calibration.table import format_table
from npuc.compiler.checking import random_inputs
from npuc.compiler.ir import print_module
from npuc.compiler.quantization import Uncalibrated, calibrate, quantize
from npuc.dialects.module import set_target
from npuc.simulator.interpreter import interpret, manifest_for
from npuc.targets import BUILT_IN, to_toml
from npuc.tools.report.findings import findings
from npuc.tools.report.profile import Profile
from npuc.transforms.tile import UnrollPass

from . import damage

PATIENCE_SECONDS = 20  # of processor time


def chain():
    g = Graph()
    return g.model(g.conv(g.Relu(g.conv(g.input(1, 3, 4, 4), 3, 8)), 8, 4, k=1))


def every_engine():
    g = Graph()
    stem = g.Relu(g.conv(g.input(1, 8, 6, 4), 8, 8))
    branch = g.Sigmoid(g.conv(stem, 8, 8, group=8))
    pooled = g.MaxPool(g.Add(stem, branch), kernel_shape=[2, 2], strides=[2, 2])
    return g.model(g.Softmax(g.LRN(pooled, size=3), axis=1))


def with_host_step():
    g = Graph()
    features = g.Relu(g.conv(g.input(1, 3, 4, 4), 3, 8))
    return g.model(features, g.ArgMax(features, axis=1))


def calibrated(build, **options):
    return driver.quantize_model(model := build(), random_feeds(model, 4), **options)


@cache
def prepared():
    return driver.prepare(chain())


@cache
def loadables():
    modules = [calibrated(every_engine, target=name) for name in BUILT_IN]
    modules += [calibrated(with_host_step, batch=batch) for batch in (1, 2)]
    modules += [calibrated(chain, precision="fp16")]
    return [driver.build(module).to_bytes() for module in modules]


@cache
def tables():
    found = (calibrate(prepared(), kind, random_feeds(chain(), 4)) for kind in ("int8", "mixed"))
    return [format_table(table).encode() for table in found]


@cache
def targets():
    short = b'extends = "edge32"\nname = "short"\ncores = 2\n[array]\nwidth = 16\ndepth = 8\n'
    return [short, *(to_toml(load_target(name)).encode() for name in BUILT_IN)]


@cache
def ir():
    texts = []
    for build in (every_engine, with_host_step):
        texts += [print_module(driver.prepare(build())), print_module(module := calibrated(build))]
        chosen = pipelines.Optimizations(turn=1)
        for passes in (pipelines.plan, pipelines.to_tile, lambda _: [UnrollPass()]):
            pipelines.run_passes(module, passes(chosen))
            texts.append(print_module(module))
        texts.append(listing(driver.build(module)))
    return [text.encode() for text in texts]


@cache
def tflite_models():
    return [classifier(kind)[0] for kind in ("int8", "uint8", "float16 weights")]


def run(loadable):
    feeds = {x.name: np.zeros(x.shape, x.dtype) for x in loadable.manifest.inputs}
    with Session(loadable) as session:
        session.run(None, feeds)
        session.get_modelmeta()
        session.report()
        session.trace()


def use_loadable(path):
    """What the verifier rejects is run too, since a session does not verify."""
    loadable = Loadable.load(path)
    listing(loadable)
    with suppress(Error):
        verify(loadable)
    run(loadable)
    findings(Profile.of(loadable))


def use_table(path):
    quantize(module := prepared().clone(), calib=path)
    run(driver.build(module))


def use_target(path):
    set_target(module := prepared().clone(), load_target(path))
    quantize(module, "fp16")
    run(driver.build(module))


def use_tflite(path):
    """The back end has a fuzzer of its own, so the model is only interpreted."""
    try:
        module = driver.quantize_model(path)
    except Uncalibrated:
        module = driver.quantize_model(path, precision="fp16")
    interpret(module, random_inputs(manifest_for(module)))


def use_ir(path):
    run(compile_model(path, precision="fp16"))


# For each reader: a file name, sound files, the ways to damage them, and their use.
READERS = {
    "loadable": ("model.npu", loadables, damage.OF_LOADABLES, use_loadable),
    "table": ("table.toml", tables, damage.OF_TEXT, use_table),
    "target": ("target.toml", targets, damage.OF_TEXT, use_target),
    "ir": ("model.mlir", ir, damage.OF_TEXT, use_ir),
    "tflite": ("model.tflite", tflite_models, damage.OF_FLATBUFFERS, use_tflite),
}


class Hang(BaseException):
    """No handler in the product catches it."""


@contextmanager
def patience():
    """The alarm is in real time, which also wakes a main thread that waits for a device."""
    deadline = time.process_time() + PATIENCE_SECONDS

    def look(*_):
        if time.process_time() > deadline:
            raise Hang

    usual = signal.signal(signal.SIGALRM, look)
    signal.setitimer(signal.ITIMER_REAL, 1, 1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, usual)


def damaged_file(reader, seed):
    _, sound, damages, _ = READERS[reader]
    rng = Random(seed)
    return rng.choice(damages)(rng.choice(sound()), rng)


def outcome(reader, seed, folder):
    """`refused` or `used`. Any other exception goes to the caller."""
    name, _, _, use = READERS[reader]
    (path := Path(folder, name)).write_bytes(damaged_file(reader, seed))
    try:
        with patience(), warnings.catch_warnings(action="ignore"):
            use(path)
    except Error:
        return "refused"
    return "used"


def survey(readers, seeds, folder):
    counts, faults = Counter(), defaultdict(list)
    for seed in seeds:
        reader = readers[seed % len(readers)]
        try:
            counts[reader, outcome(reader, seed, folder)] += 1
        except (Exception, Hang) as fault:
            frame = traceback.extract_tb(fault.__traceback__)[-2 if type(fault) is Hang else -1]
            kind = f"{reader}: {type(fault).__name__} in {Path(frame.filename).name}, {frame.name}"
            if kind not in faults:
                print(f"seed {seed}: {kind}: {str(fault)[:100]!r}", flush=True)
            faults[kind].append(seed)
    for (reader, result), count in sorted(counts.items()):
        print(f"{count:7} {reader}: {result}")
    for kind, failed in sorted(faults.items()):
        print(f"{len(failed):7} {kind} (seeds {', '.join(map(str, failed[:8]))})")
    return bool(faults)


def main():
    parser = argparse.ArgumentParser("fuzz.readers", description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("stop", type=int, nargs="?", help="one past the last seed")
    parser.add_argument(
        "--readers",
        nargs="+",
        choices=READERS,
        default=list(READERS),
        help="they take the seeds in turn",
    )
    parser.add_argument("-o", "--output", type=Path, help="with one seed, where to save its file")
    args = parser.parse_args()
    with TemporaryDirectory() as folder:
        if args.stop is not None:
            return survey(args.readers, range(args.first, args.stop), folder)
        reader = args.readers[args.first % len(args.readers)]
        if args.output:
            args.output.write_bytes(damaged_file(reader, args.first))
        print(outcome(reader, args.first, folder))
        return False


if __name__ == "__main__":
    sys.exit(main())
