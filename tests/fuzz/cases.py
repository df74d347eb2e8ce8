"""A case is a model, a target and options, all drawn from one seed."""

from dataclasses import dataclass

import numpy as np
import onnx

from npuc.compiler.pipelines import OPTIMIZATIONS
from npuc.dialects.tile.schedule import Dataflow

from .graphs import random_model

KIB = 1024
SRAM_KIB = (8, 8, 12, 16, 32, 64, 96, 256, 2048)

# Values for each field of a target. A field that a case leaves out keeps edge32's.
TARGET_FIELDS = {
    "cores": (1, 2, 2, 3, 4),
    "array.depth": (8, 12, 16, 24, 32, 48, 64),
    "array.width": (8, 12, 16, 24, 32, 48, 64),
    "array.depthwise_taps": (1, 2, 3, 5),
    "sram.activation_bytes": [size * KIB for size in SRAM_KIB],
    "sram.weight_bytes": [size * KIB for size in SRAM_KIB],
    "sram.accumulator_bytes": [size * KIB for size in SRAM_KIB],
    "sram.bank_bytes": (512, 1024, 2048, 4096),
    "sram.lanes": (8, 16, 32, 64),
    "dram.bytes_per_cycle": (4, 17, 64),
    "dram.beat_bytes": (8, 16, 32, 32, 32, 64),
    "fetch.buffer_bytes": (4 * KIB, 8 * KIB),
    "fetch.burst_bytes": (256, 4 * KIB),
    "dram.latency": (0, 20, 100, 500),
    "engines.queue_depth": (1, 2, 4, 8),
    "events.count": (4, 6, 8, 12, 32),
    "events.bits": (1, 2, 4, 8),
    "events.max_waits": (1, 2, 3),
    "events.max_signals": (1, 2),
    "registers.scalar": (8, 16, 64),
    "registers.vector": (8, 8, 12, 32),
    "registers.accumulator": (1, 2, 16),
    "errata.dma_drops_last_beat": (0, 0, 128),
    "quantization.weights": ("per-channel", "per-channel", "per-tensor"),
    "quantization.activations": ("asymmetric", "asymmetric", "symmetric"),
}


@dataclass(frozen=True)
class Case:
    """`target` overrides edge32. `options` holds those that differ from their defaults."""

    model: onnx.ModelProto
    target: dict
    options: dict

    def __str__(self):
        graph = onnx.helper.printable_graph(self.model.graph)
        return f"{graph}\ntarget: {self.target}\noptions: {self.options}"


def random_case(seed):
    rng = np.random.default_rng(seed)

    def pick(options):
        return options[rng.integers(len(options))]

    precision = pick(["int8"] * 5 + ["fp16"] * 2 + ["mixed", None, None])  # None: pre-quantized
    share = pick([0, 0.2, 0.5, 1])
    target = {key: pick(values) for key, values in TARGET_FIELDS.items() if rng.random() < share}
    if not precision:  # the model brings a scheme of its own
        target = {key: value for key, value in target.items() if "quantization" not in key}
    model = random_model(rng, prequantized=not precision)
    if not any(node.op_type == "QuantizeLinear" for node in model.graph.node):
        precision = precision or "fp16"
    one_sample = all(x.type.tensor_type.shape.dim[0].dim_value == 1 for x in model.graph.input)
    plainness = pick([0, 0, 0, 0, 0.2, 0.5, 1])  # 1 is -O0
    options = {
        "precision": precision,
        "batch": one_sample and pick([None] * 6 + [2, 3]),
        "disabled": [name for name in OPTIMIZATIONS if rng.random() < plainness],
        "dataflow": pick([None] * 6 + list(("auto", *map(str, Dataflow)))),
        "variant": pick([0, 0, 0, 1, 2, 3, 4]),
        "jitter": pick([None, seed + 1]),
        "through_text": rng.random() < 0.1,
        "turn": pick([0, 0, 1, 2, 4]),  # the models are too small for the planner to keep loops
    }
    return Case(model, target, {key: value for key, value in options.items() if value})
