"""Runs a segment in the `nn` dialect."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, product
from math import prod
from typing import cast

import numpy as np
from xdsl.dialects import func
from xdsl.ir import Operation, SSAValue

from ..dialects import nn
from ..dialects.arithmetic import Array, DType
from ..dialects.locations import refusal
from ..dialects.nn.scans import EXITS, ScanIn, ScanNext, ScanOut, phases
from ..dialects.windows import Window
from ..progress import track

Observer = Callable[[nn.KernelOp, Sequence[Array], Array], Array | None]
Watcher = Callable[[SSAValue, Array], None]

BAND_VALUES = 1 << 21  # a larger feature map is computed in bands of rows, to bound the memory
MAP_VALUES = 1 << 17  # that a map takes at a time, so that its terms stay in the cache
LONG_RUN_VALUES = 1 << 26  # a run that computes more shows its progress


def evaluate(op: nn.KernelOp, operands: Sequence[Array]) -> Array:
    return evaluate_kernel(op.kernel, operands, op.tensor)


def evaluate_kernel(kernel: nn.Kernel, operands: Sequence[Array], tensor: nn.Tensor) -> Array:
    largest = max([tensor.size, *(x.size for x in operands)])
    if largest > MAP_VALUES and isinstance(kernel, nn.Map):
        return _in_blocks(kernel, operands, tensor)
    if largest <= BAND_VALUES or not isinstance(kernel, nn.Conv | nn.Pool):
        return on_grid(kernel.evaluate(operands, tensor), tensor)
    result, height = np.empty(tensor.shape, tensor.dtype.numpy), tensor.shape[1]
    step = max(height * BAND_VALUES // largest, 1)
    for first in range(0, height, step):
        band = result[:, first : first + step]
        window, taken = window_for_rows(kernel.window, range(first, first + band.shape[1]))
        inputs = [operands[0][:, taken], *(x[:, first : first + step] for x in operands[1:])]
        part = replace(kernel, window=window)
        band[...] = on_grid(part.evaluate(inputs, replace(tensor, shape=band.shape)), tensor)
    return result


def _in_blocks(kernel: nn.Map, operands: Sequence[Array], tensor: nn.Tensor) -> Array:
    """Cuts the outer axes of a map, but not the one that it reduces."""
    shape = np.broadcast_shapes(*(x.shape for x in operands))
    cuts, size = [[slice(None)]] * len(shape), prod(shape)
    for axis, length in enumerate(shape[:-1]):
        if axis != kernel.axis and size > MAP_VALUES:
            step = max(length * MAP_VALUES // size, 1)
            cuts[axis] = [slice(first, first + step) for first in range(0, length, step)]
            size = size // length * step
    result = np.empty(tensor.shape, tensor.dtype.numpy)
    for box in product(*cuts):
        inputs = [_within(x, box) for x in operands]
        result[box] = on_grid(kernel.evaluate(inputs, tensor.with_shape(result[box].shape)), tensor)
    return result


def _within(x: Array, box: Sequence[slice]) -> Array:
    """An axis of size 1 broadcasts."""
    return x[
        tuple(cut if size > 1 else slice(None) for cut, size in zip(box, x.shape, strict=True))
    ]


def window_for_rows(window: Window, rows: range) -> tuple[Window, slice]:
    """The window that gives only these rows of the result, and the rows that it reads."""
    top = rows.start * window.stride[0] - window.pad[0]
    taken = slice(max(top, 0), max(top + window.extent(0, len(rows)), 0))
    return replace(window, pad=(max(-top, 0), window.pad[1])), taken


def on_grid(values: Array, tensor: nn.Tensor) -> Array:
    """A float32 tensor whose type has a quantization is rounded to that grid."""
    if tensor.dtype is not DType.F32 or (grid := tensor.quantization) is None:
        return values
    scale, zero = np.float32(grid.scale), grid.zero_point
    return np.rint(values / scale).clip(-128 - zero, 127 - zero) * scale


def run_nn(
    segment: func.FuncOp, inputs: Sequence[Array], observe: Observer | None = None
) -> list[Array]:
    """The segment's results. `observe` sees each op's operands and result, and may replace it."""
    block = segment.body.block
    values: dict[SSAValue, Array] = {
        argument: on_grid(x, nn.Tensor.of(argument))
        for argument, x in zip(block.args, inputs, strict=True)
    }
    work = [
        (part, times)
        for ops, times in phases(block)
        for part in ([ops] if times else ([op] for op in ops if not _is_parameter(op)))
    ]
    reads = [[x for op in ops for x in _reads(op)] for ops, _ in work]
    uses_left = Counter(chain(*reads))
    sizes = (
        op.tensor.size * max(n, 1) for ops, n in work for op in ops if isinstance(op, nn.KernelOp)
    )
    in_order = list(zip(work, reads, strict=True))
    for (ops, times), read in (
        track(in_order, "Running layers") if sum(sizes) > LONG_RUN_VALUES else in_order
    ):
        if isinstance(op := ops[0], func.ReturnOp):
            return [values[x] for x in read]
        if not isinstance(op, nn.KernelOp):
            raise refusal(op, f"{op.name} has no interpreter; lower it to nn ops first")
        if times:
            _run_scan(cast(list[nn.KernelOp], ops), times, values, observe)
        else:
            operands = [values[x] for x in read]
            values[op.result] = _seen(op, operands, evaluate(op, operands), observe)
        for operand in read:
            uses_left[operand] -= 1
            if not uses_left[operand]:
                del values[operand]
    return []


def _is_parameter(op: Operation) -> bool:
    return isinstance(op, nn.ConstantOp) and op.is_parameter


def _reads(op: Operation) -> Sequence[SSAValue]:
    return op.inputs if isinstance(op, nn.KernelOp) else op.operands


def _seen(op: nn.KernelOp, operands: list[Array], result: Array, observe: Observer | None) -> Array:
    replaced = observe(op, operands, result) if observe else None
    return result if replaced is None else replaced


def _run_scan(
    ops: list[nn.KernelOp], times: int, values: dict[SSAValue, Array], observe: Observer | None
) -> None:
    """`observe` sees its exits once, and its other ops in each turn."""
    exits = {op: list[Array]() for op in ops if isinstance(op, EXITS)}
    body = [(op, op.kernel, op.inputs, op.tensor, op.result) for op in ops if op not in exits]
    setters = [op.inputs for op in exits if isinstance(op.kernel, ScanNext)]
    outs = [(op.inputs, exits[op]) for op in exits if isinstance(op.kernel, ScanOut)]
    states: dict[SSAValue, Array] = {}
    for turn in range(times):
        for op, kernel, inputs, tensor, result in body:
            operands = [states[result]] if result in states else [values[x] for x in inputs]
            now = kernel.after(turn) if isinstance(kernel, ScanIn) else kernel
            values[result] = _seen(op, operands, evaluate_kernel(now, operands, tensor), observe)
        states = {state: values[value] for state, value in setters}
        for inputs, steps in outs:
            steps += (values[x] for x in inputs)
    for op, steps in exits.items():
        operands = [values[x] for x in op.inputs]
        values[op.result] = _seen(op, operands, evaluate(op, steps or operands), observe)


def joining_steps(see: Watcher, times: Mapping[Operation, int]) -> Watcher:
    """Shows `see` a tensor that a scan makes so many `times` once, joined on the first axis."""
    steps = defaultdict[SSAValue, list[Array]](list)

    def see_step(value: SSAValue, values: Array) -> None:
        if value.owner not in times:
            return see(value, values)
        steps[value].append(values)
        if len(steps[value]) == times[cast(Operation, value.owner)]:
            see(value, np.concatenate(steps.pop(value)))

    return see_step
