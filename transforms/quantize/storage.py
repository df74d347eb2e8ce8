"""Chooses each tensor's element type, from the graph's structure alone.

INT8 goes where it saves time: into the array and the pools, and in large tensors. What is small,
feeds a reduction or only leads to an output stays in FP16, so a last layer is never rounded to
INT8 and a join of unlike ranges loses nothing. Nothing here depends on the target.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from enum import Flag, auto

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ...dialects import nn
from ...dialects.arithmetic import DType
from ...dialects.module import manifest_of
from ...dialects.windows import PoolKind
from ..nn.defer_softmax import weighs_by_exponentials
from .graph import (
    Copying,
    computing_readers,
    is_join,
    is_one_input_chain,
    keeps_values,
    kernel_of,
    kernel_ops,
    model_ports,
    tensors,
)
from .recurrence import is_only_moved, recurrent_values, states
from .width import LOUD, SMALL, exact_operands, feeds_reduction, float32_tensors, has_huge_constant

CHEAP_OUTPUT = 1 << 16  # values in a sample that may always leave as FP16
MACS_PER_OUTPUT = 256  # beyond that, an FP16 output must be paid for by this much work a value
UNLIKE_FACTORS = 64  # the ratio of two channels' factors, beyond which an output is not INT8


class Use(Flag):
    """What a tensor's readers ask of it, seen through any moves."""

    NONE = 0
    INTEGER = auto()  # an INT8 layer or a table reads it
    HALF = auto()  # it leads straight to an FP16 layer
    PRECISE = auto()  # a reduction, an FP16 join or the residual of an FP16 layer reads it
    INNER = auto()  # a matrix product depends on it
    WIDE = auto()  # it leads to a product in two rows, and no pool averages its rounding away


@dataclass(frozen=True)
class Storage:
    """`integer` are the matrix products that run in INT8; the `wide` among them read FP16."""

    dtypes: dict[SSAValue, DType]
    integer: frozenset[nn.KernelOp]
    wide: frozenset[nn.KernelOp] = frozenset()

    def int8_tensors(self) -> list[SSAValue]:
        return [value for value, dtype in self.dtypes.items() if dtype is DType.I8]


def calibrated_storage(
    module: ModuleOp,
    fp16: Collection[str] | None = None,
    wide: Collection[nn.KernelOp] = (),
    carried: Collection[SSAValue] = (),
) -> Storage:
    """INT8, but for the layers of the nodes `fp16`, what `wide` products read, and the `carried`.

    Those only ever turn INT8 tensors to FP16.
    """
    ops = kernel_ops(module)
    allowed = nn.constraints_of(module)
    if not allowed.fp16:
        return Storage(
            dict.fromkeys(tensors(module), DType.I8), frozenset(filter(_is_product, ops))
        )
    pinned = _pinned(ops, fp16 or ())
    integer = frozenset(op for op in ops if isinstance(op.kernel, nn.Product)) - pinned
    batch = _batch(module)
    cheap = max(CHEAP_OUTPUT * batch, sum(op.origin.macs for op in ops) // MACS_PER_OUTPUT)
    uses, unlike = defaultdict[SSAValue, Use](lambda: Use.NONE), _with_unlike_parts(ops)
    for value in _beside_reductions(ops):
        uses[value] |= Use.PRECISE
    # Calibration asks without `fp16`, so these have a range for any reader that takes INT8.
    for value in () if fp16 is None else exact_operands(ops).union(carried):
        uses[value] |= Use.HALF
    narrow = model_ports(module) if allowed.native_io else set[SSAValue]()
    for value in reversed(list(tensors(module))):
        op = value.owner if isinstance(value.owner, nn.KernelOp) else None
        if op in pinned and not isinstance(kernel_of(value), nn.Product):
            uses[value] |= Use.HALF
        is_table = isinstance(op, nn.FunctionOp) and op not in pinned  # its only form
        if is_table or _wants_int8(value, uses[value], value in unlike, SMALL * batch, cheap):
            narrow.add(value)
        if op:
            _pass_on(op, uses, op in integer, value in narrow)
        if op and op in wide:
            uses[op.inputs[0]] |= Use.WIDE
    for op in ops:
        if isinstance(op, nn.ScanOutOp):  # its steps are converted beside other work
            continue
        if keeps_values(op.kernel) and len(op.inputs) == 1 and op.inputs[0] in narrow:
            narrow.add(op.result)
    # Gains keep an FP16 tensor's largest values within its range.
    dtypes = _element_types(module, narrow, uses, pinned, loud=1)
    return Storage(dtypes, integer, integer.intersection(wide))


def carried_values(module: ModuleOp, storage: Storage) -> set[SSAValue]:
    """What INT8 would round again in each time step. A cache that is INT8 throughout is not."""
    if not nn.constraints_of(module).fp16:
        return set()
    pairs, narrow = states(module), set(storage.int8_tensors())
    rounded = (pair for pair in pairs if not (narrow.issuperset(pair) and is_only_moved(*pair)))
    return recurrent_values(kernel_ops(module)).union(*rounded)


def given_storage(module: ModuleOp, keep_grids: bool) -> Storage:
    """INT8 where a pre-quantized model has it, and FP16 elsewhere."""
    narrow = {value for value in tensors(module) if keep_grids and nn.Tensor.of(value).quantization}
    ops = kernel_ops(module)
    integer = frozenset(op for op in ops if keep_grids and _has_integer_factors(op))
    uses = defaultdict[SSAValue, Use](lambda: Use.NONE)
    for op in reversed(ops):
        _pass_on(op, uses, op in integer, op.result in narrow)
    return Storage(_element_types(module, narrow, uses, (), LOUD), integer)


def _pinned(ops: list[nn.KernelOp], nodes: Collection[str]) -> set[nn.KernelOp]:
    """The layers of `nodes`, and the products that would round the result of any but a product."""
    pinned = {op for op in ops if any(node in nodes for node in op.origin.nodes)}
    others = set(nodes).difference(*(op.origin.nodes for op in ops if _is_product(op)))
    sources = [op.result for op in pinned if not others.isdisjoint(op.origin.nodes)]
    return pinned.union(*(filter(_is_product, computing_readers(value)) for value in sources))


def _is_product(op: nn.KernelOp) -> bool:
    return isinstance(op.kernel, nn.Product)


def _element_types(
    module: ModuleOp,
    narrow: set[SSAValue],
    uses: dict[SSAValue, Use],
    pinned: Collection[nn.KernelOp],
    loud: float,
) -> dict[SSAValue, DType]:
    requantized = {value for value, use in uses.items() if Use.INTEGER in use}
    wide = float32_tensors(module, narrow, requantized, pinned, SMALL * _batch(module), loud)
    floats = {value: DType.F32 if value in wide else DType.F16 for value in tensors(module)}
    dtypes = floats | dict.fromkeys(narrow, DType.I8)
    setters = (op for op in kernel_ops(module) if isinstance(op, nn.ScanNextOp))
    return dtypes | {op.result: dtypes[op.inputs[0]] for op in setters}


def _batch(module: ModuleOp) -> int:
    manifest = manifest_of(module)
    return manifest.batch if manifest else 1


def _with_unlike_parts(ops: list[nn.KernelOp]) -> set[SSAValue]:
    """The tensors that may hold parts of unlike ranges, which no matrix product has mixed."""
    found: set[SSAValue] = set()
    for op in ops:
        inherits = not isinstance(op.kernel, nn.Product) and not found.isdisjoint(op.inputs)
        if inherits or is_join(op) or _has_unlike_factors(op.kernel):
            found.add(op.result)
    return found


def _has_unlike_factors(kernel: nn.Kernel) -> bool:
    """As in a head that scales its boxes to pixels, and leaves its scores as they are."""
    match kernel:
        case nn.Conv():
            scales = kernel.parameters(len(kernel.weights), DType.F32)[1]
            sizes = np.abs(kernel.weights).max((1, 2, 3)) * np.abs(scales)
        case nn.Constant():
            sizes = np.abs(kernel.value)
        case _:
            return False
    return bool(((sizes > 0) & (sizes < sizes.max(initial=0) / UNLIKE_FACTORS)).any())


def _beside_reductions(ops: list[nn.KernelOp]) -> set[SSAValue]:
    """Rearrangements of what a reduction reads. Rounding one of them would round its source."""
    found: set[SSAValue] = set()
    for op in ops:
        is_move = isinstance(op.kernel, Copying)
        if is_move and any(x in found or feeds_reduction(x) for x in op.inputs):
            found.add(op.result)
    return found


def _wants_int8(value: SSAValue, use: Use, unlike: bool, small: int, cheap: int) -> bool:
    size, op = nn.Tensor.of(value).size, value.owner
    if use & (Use.HALF | Use.WIDE | Use.INTEGER):
        return not use & (Use.HALF | Use.WIDE)
    if Use.PRECISE in use or size <= small or isinstance(kernel_of(value), nn.Constant):
        return False
    if isinstance(op, nn.KernelOp) and (has_huge_constant(op) or weighs_by_exponentials(value)):
        return False
    is_table = isinstance(op, nn.KernelOp) and is_one_input_chain(op)
    return Use.INNER in use or (not unlike and (is_table or size > cheap))


def _pass_on(op: nn.KernelOp, uses: dict[SSAValue, Use], integer: bool, narrow: bool) -> None:
    """Tells the operands of `op` what it asks of them. `narrow` says that its result is INT8."""
    kernel, use = op.kernel, uses[op.result]
    asked = use & (Use.HALF | Use.WIDE | Use.INNER)
    match kernel:
        case nn.Product():
            asked = Use.INNER | (Use.NONE if integer else Use.PRECISE)
            for factor in op.inputs[: kernel.factors]:
                uses[factor] |= Use.INTEGER if integer else Use.HALF
        case nn.Pool():
            asked |= Use.INTEGER  # integer sums do not depend on the tiling
            if kernel.kind is not PoolKind.MAX:
                asked &= ~Use.WIDE
        case nn.Move() | nn.Reshape() | nn.Scanning():
            asked = use | (Use.INTEGER if narrow else Use.PRECISE)
        case nn.Map() if kernel.axis is not None:
            asked |= Use.PRECISE
        case nn.Map():
            asked |= Use.INTEGER if narrow and is_one_input_chain(op) else use & Use.PRECISE
        case nn.Custom(op=nn.FunctionOp()) if narrow:
            asked = Use.INTEGER | (use & Use.INNER)
        case _:
            pass
    for operand in op.inputs:
        uses[operand] |= asked


def _has_integer_factors(op: nn.KernelOp) -> bool:
    kernel = op.kernel
    if not isinstance(kernel, nn.Product):
        return False
    grids = [nn.Tensor.of(factor).quantization for factor in op.inputs[: kernel.factors]]
    if not isinstance(kernel, nn.Conv):
        return all(grid and grid.zero_point == 0 for grid in grids)
    weights = kernel.weights
    is_small = all(grids) and weights.min() >= -255 and weights.max() <= 255
    return is_small and np.array_equal(weights, np.rint(weights))
