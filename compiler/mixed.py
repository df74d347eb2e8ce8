"""Mixed precision: moves to FP16 the layers that buy the most accuracy for their cycles."""

import logging
from bisect import bisect_left
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache
from math import prod

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ..dialects import nn
from ..dialects.arithmetic import Array, DType
from ..dialects.calibration import Calibration, set_calibration
from ..dialects.module import segments, target_of
from ..progress import track
from ..simulator.interpreter import interpret
from ..targets import Target, cost
from ..transforms.quantize import Quantize
from ..transforms.quantize.graph import kernel_ops, results_of
from ..transforms.quantize.quantize import Lowering, Recipe
from .calibration import Passes, spread
from .compare import Distance

DEFAULT_GAIN_DB = 12
TRIAL_VALUES = 5e8  # that the trials of single layers compute, all together
TRIAL_PASSES = (4, 128)

log = logging.getLogger("npuc")


def choose_fp16_layers(
    module: ModuleOp,
    calibration: Calibration,
    passes: Passes,
    goal_db: float | None,
    keep_int8: Collection[str],
) -> Calibration:
    """Ranks the layers by noise over cycles, and moves the fewest of them that reach the goal."""
    lowering, target = Lowering(module, Recipe(calibration=calibration)), target_of(module)
    ops = kernel_ops(module)
    products = [op for op in ops if isinstance(op.kernel, nn.Product)]
    layers = [
        op
        for op in products
        if op in lowering.storage.integer and set(op.origin.nodes).isdisjoint(keep_int8)
    ]
    affordable = TRIAL_VALUES / max(len(layers) * sum(op.tensor.size for op in ops), 1)
    count = int(np.clip(affordable, *TRIAL_PASSES))
    noise = _noise_of_each(
        module, lowering, layers, [passes[k] for k in spread(len(passes), count)]
    )
    extra = {op: _cycles(target, op, 2) - _cycles(target, op, 1) for op in layers}
    layers.sort(key=lambda op: -noise[op] / max(extra[op], 1))
    trial_passes = [passes[k] for k in spread(len(passes), 4 * count)]

    def with_first(count: int) -> Calibration:
        nodes = (node for op in layers[:count] for node in _own_node(op, ops))
        return replace(calibration, fp16=(*calibration.fp16, *nodes))

    @cache
    def accuracy(count: int) -> float:
        return _sqnr_db(module, with_first(count), trial_passes)

    goal = accuracy(0) + DEFAULT_GAIN_DB if goal_db is None else goal_db
    moved = bisect_left(range(len(layers)), True, key=lambda count: accuracy(count) >= goal)
    before = sum(_cycles(target, op, 1 if op in lowering.storage.integer else 2) for op in products)
    lines = [
        f"mixed precision moves {moved} of {len(products)} layers to FP16",
        *(f"  {op.origin.nodes[:1]!r:.80}: +{extra[op]:,} cycles" for op in layers[:moved]),
        f"SQNR on calibration samples: {accuracy(0):.1f} dB to {accuracy(moved):.1f} dB; "
        f"the goal of {goal:.1f} dB is {'met' if accuracy(moved) >= goal else 'NOT met'}",
        f"estimated cycles of matrix products: {before:,} to "
        f"{before + sum(extra[op] for op in layers[:moved]):,}; "
        f"{sum(_cycles(target, op, 2) for op in products):,} in FP16",
    ]
    log.info("\n".join(lines))
    return with_first(moved)


def _own_node(layer: nn.KernelOp, ops: Sequence[nn.KernelOp]) -> list[str]:
    """A node that names the layer, and as few other ops as possible."""
    ranked = sorted(layer.origin.nodes, key=lambda node: sum(node in op.origin.nodes for op in ops))
    return ranked[:1]


def _cycles(target: Target, op: nn.KernelOp, width: int) -> int:
    """A layer's time on the array or for its weights, with values of `width` bytes."""
    kernel, (*pixels, channels) = op.kernel, op.tensor.shape
    if not isinstance(kernel, nn.Conv):
        depth = nn.Tensor.of(op.inputs[0]).shape[-1] * width
        passes = cost.conv_passes(target, (1, 1), depth, channels, spans=True)
        return prod(pixels[:2]) * cost.conv_cycles(target, passes, pixels[2])
    window, depth = kernel.window, kernel.weights.shape[3] * width
    if kernel.is_depthwise:
        pitch = target.array.depth
        each = cost.depthwise_pixel_cycles(target, window.kernel, channels * width, pitch, 1)
        array = prod(pixels) * each
    else:
        spans = kernel.groups == window.dilation[1] == 1
        passes = cost.conv_passes(target, window.kernel, depth, channels // kernel.groups, spans)
        array = cost.conv_cycles(target, kernel.groups * passes, prod(pixels))
    return max(array, cost.bus_cycles(target, kernel.weights.size * width))


def _results(module: ModuleOp) -> list[SSAValue]:
    results = (value for segment in segments(module) for value in results_of(segment))
    return [value for value in results if isinstance(value.owner, nn.KernelOp)]


def _run(
    module: ModuleOp,
    inputs: Mapping[str, Array],
    lowering: Lowering | None = None,
    layer: nn.KernelOp | None = None,
) -> list[Array]:
    """The segments' results. `layer` alone reads INT8 operands and weights, as `lowering` says."""
    results = _results(module)
    found: dict[SSAValue, Array] = {}

    def see(op: nn.KernelOp, operands: Sequence[Array], result: Array) -> Array:
        if lowering and op is layer:
            forms = lowering.operand_encodings(op)
            unrounded = replace(lowering.encodings[op.result], dtype=DType.F32)
            codes = [form.encode(x) for form, x in zip(forms, operands, strict=True)]
            kernel = lowering.kernel(op, forms, unrounded)
            result = unrounded.decode(kernel.evaluate(codes, nn.Tensor(op.tensor.shape)))
        if op.result in results:
            found[op.result] = result
        return result

    interpret(module, inputs, see)
    return [found[value] for value in results]


def _noise_of_each(
    module: ModuleOp, lowering: Lowering, layers: list[nn.KernelOp], passes: Passes
) -> dict[nn.KernelOp, float]:
    """The noise that each layer alone brings to the results, relative to their signal."""
    distances = {op: [Distance() for _ in _results(module)] for op in layers}
    for inputs in track(passes, "Trying each layer in INT8", len(passes)):
        expected = _run(module, inputs)
        for op in layers:
            noisy = _run(module, inputs, lowering, op)
            for distance, *pair in zip(distances[op], expected, noisy, strict=True):
                distance.add(*pair)
    return {op: sum(d.relative_noise for d in distances[op]) for op in layers}


def _sqnr_db(module: ModuleOp, calibration: Calibration, passes: Passes) -> float:
    """Of the worst result."""
    quantized = module.clone()
    set_calibration(quantized, calibration)
    Quantize().apply(Context(), quantized)
    encodings = Lowering(module, Recipe(calibration=calibration)).encodings
    distances = [(Distance(), encodings[value]) for value in _results(module)]
    for inputs in track(passes, "Measuring a mix", len(passes)):
        runs = zip(_run(module, inputs), _run(quantized, inputs), strict=True)
        for (distance, encoding), (expected, stored) in zip(distances, runs, strict=True):
            distance.add(expected, encoding.decode(stored))
    return min((distance.sqnr_db for distance, _ in distances), default=np.inf)
