"""Takes a case through the compiler: `nn` must agree with onnxruntime, and all below with `nn`."""

import re
import traceback
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from onnx_graphs import random_feeds, reference, sqnr_db

from npuc.backend.loadable import Loadable
from npuc.backend.verifier import verify
from npuc.compiler import pipelines
from npuc.compiler.driver import load_model
from npuc.compiler.ir import parse_module, print_module
from npuc.compiler.quantization import quantize
from npuc.dialects import nn
from npuc.dialects.module import set_target
from npuc.runtime.session import Session
from npuc.simulator.interpreter import interpret
from npuc.targets import load_target
from npuc.transforms.vector import SplitReductions

HOST_OPERATORS = ("Atan", "QuantizeLinear", "DequantizeLinear")
BESIDE_THE_HOST = " on its way "  # in the reason for a conversion or a transposition
FLOAT_DB = 80
REORDERED_DB = 45  # FP16 products may add in another order
ROUNDED_DB = {"fp16": 35, "int8": 12, "mixed": 12, None: 20}  # None: ties round either way


class Mismatch(Exception):
    pass


class Failure(NamedTuple):
    """`kind` is the same for failures that probably have one cause."""

    kind: str
    detail: str


def check(case):
    """What goes wrong with a case, or None."""
    stage = "reference"
    try:
        with warnings.catch_warnings(action="ignore"):
            for stage in _stages(case):  # noqa: B007
                pass
    except Mismatch as mismatch:
        return Failure(f"{stage}: wrong values", str(mismatch))
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        gist = re.sub(r"'.*?'|\[.*\]|<.*>|\d+", "_", str(error).partition("\n")[0])[-60:]
        kind = (
            f"{stage}: {type(error).__name__} in {Path(frame.filename).stem}.{frame.name}: {gist}"
        )
        return Failure(kind, "".join(traceback.format_exception(error, limit=-8)))
    return None


def _stages(case):
    """Does the work, naming each stage before it starts."""
    precision, batch = case.options.get("precision"), case.options.get("batch", 1)
    feeds = random_feeds(case.model, samples=batch)
    expected = _expected(case.model, feeds, batch)

    yield "import"
    module = load_model(case.model, batch=batch)
    set_target(module, load_target("edge32", case.target))
    least = FLOAT_DB if precision else ROUNDED_DB[None]
    _compare(expected, interpret(module, feeds), least)
    yield "nn-optimize"
    pipelines.run_passes(module, pipelines.PIPELINES["nn-optimize"]())
    module.verify()
    _compare(expected, interpret(module, feeds), least)
    yield "quantize"
    quantize(module, precision, feeds if precision in ("int8", "mixed") else None)
    module.verify()
    rounded = interpret(module, feeds)
    _compare(expected, rounded, ROUNDED_DB[precision])

    yield SplitReductions.name
    pipelines.run_passes(module, [SplitReductions()])
    expected = interpret(module, feeds)
    _compare(rounded, expected, ROUNDED_DB["fp16"])
    least = _agreement_db(module)
    schedule = pipelines.Optimizations(
        frozenset(case.options.get("disabled", ())),
        **{
            key: case.options[key] for key in ("dataflow", "variant", "turn") if key in case.options
        },
    )
    for level in (pipelines.to_tile, pipelines.to_npu, pipelines.to_bundles):
        for step in level(schedule):
            yield step.name
            pipelines.run_passes(module, [step])
        yield level.__name__
        module.verify()
        if "through_text" in case.options:
            module = parse_module(print_module(module).encode())
        if level is not pipelines.to_bundles:  # those run below, from their bytes
            _compare(expected, found := interpret(module, feeds), least)
            expected, least = found, np.inf  # the tiles fix the passes of FP16 sums

    yield "verify"
    loadable = Loadable.from_bytes(Loadable.from_module(module).to_bytes())
    verify(loadable)
    yield "run"
    with Session(loadable, jitter=case.options.get("jitter")) as session:
        outputs = session.run(list(expected), feeds)
        _compare(expected, dict(zip(expected, outputs, strict=True)), least)
        yield "report"
        _check_report(session.report())


def _expected(model, feeds, batch):
    samples = [
        reference(model, {name: np.split(values, batch)[index] for name, values in feeds.items()})
        for index in range(batch)
    ]
    return {name: np.concatenate([sample[name] for sample in samples]) for name in samples[0]}


def _agreement_db(module):
    """A program whose products are all INT8 must keep every bit."""
    products = [op for op in module.walk() if isinstance(getattr(op, "kernel", None), nn.Product)]
    if all(nn.Tensor.of(op.inputs[0]).dtype.is_integer for op in products):
        return np.inf
    # A reordered sum can tip a later rounding to INT8.
    types = {nn.Tensor.of(op.result).dtype for op in module.walk() if isinstance(op, nn.KernelOp)}
    return ROUNDED_DB[None] if "i8" in types else REORDERED_DB


def _compare(expected, actual, least_db):
    for name, values in expected.items():
        if actual[name].shape != values.shape:
            raise Mismatch(f"{name} has the shape {actual[name].shape}, not {values.shape}")
        if (found := sqnr_db(values, actual[name])) < least_db:
            raise Mismatch(f"{name} reaches {found:.1f} dB, and needs {least_db}")


def _check_report(report):
    for left in report["host_ops"]:
        assert left["op_type"] in HOST_OPERATORS or BESIDE_THE_HOST in left["reason"], (
            f"{left['op_type']} is on the host: {left['reason']}"
        )
    for column in ("cycles", "macs", "dram_bytes"):
        if (total := sum(layer[column] for layer in report["layers"])) != report[column]:
            raise Mismatch(f"the layers' {column} sum to {total}, not {report[column]}")
