"""Chooses between FP16 and float32 for the tensors that are not INT8.

Only maps, moves and pools take float32, and it costs twice the traffic. So it goes to what is
small, and to what FP16 would spoil. A map shows which it does by its results on a few probes.
"""

from collections.abc import Collection, Sequence, Set
from functools import lru_cache

import numpy as np
from xdsl.dialects.builtin import ArrayAttr, ModuleOp, StringAttr, f16, f32
from xdsl.ir import SSAValue
from xdsl.utils.hints import isa

from ...dialects import expressions, nn
from ...dialects.arithmetic import FP16_HOLDS, Array, DType
from ...dialects.expressions import Primitive, Term
from ...dialects.module import EXACT, lookups_of, segments
from ...dialects.windows import PoolKind
from ..nn.fragile import is_softmax, output_masks
from .graph import Copying, input_ports, kernel_of, kernel_ops, npu_steps, results_of, tensors
from .recurrence import declared_states

FP16_LEAST, FP16_MAX = FP16_HOLDS
SMALL = 1024  # values in a sample; a wider type costs such a tensor next to nothing
MOST_PROBED = 5  # operands whose probes vary independently
LOUD = 1000.0  # what an FP16 tensor may well hold, when no samples say otherwise
FLUSHED = 1e-8  # becomes zero in FP16
MAGNIFIED = 1000  # the gain on it, from which its loss shows
EXTREMES = (1e-12, -1e12)  # stand for a tensor that FP16 cannot hold
EXACT_READERS = (Primitive.SIN, Primitive.COS, Primitive.LESS, Primitive.EQUAL)


def overflows_fp16(values: Array) -> bool:
    return bool(((np.abs(values) > FP16_MAX) & np.isfinite(values)).any())


def has_huge_constant(op: nn.KernelOp) -> bool:
    """As in an attention mask."""
    kernel = op.kernel
    scalars = [term.value for term in kernel.body] if isinstance(kernel, nn.Map) else []
    arrays = [k.value for k in map(kernel_of, op.inputs) if isinstance(k, nn.Constant)]
    return any(map(overflows_fp16, [np.array(scalars), *arrays]))


def feeds_reduction(value: SSAValue) -> bool:
    readers = (kernel_of(use.operation) for use in value.uses)
    return any(isinstance(kernel, nn.Map) and kernel.axis is not None for kernel in readers)


def exact_values(module: ModuleOp) -> set[SSAValue]:
    """What ends as an index, an angle or in a comparison, back to the last products' results."""
    listed, steps = module.attributes.get(EXACT), npu_steps(module)
    names = [name.data for name in listed] if isa(listed, ArrayAttr[StringAttr]) else []
    found = {
        value
        for segment in segments(module)
        if (step := steps.get(segment.sym_name.data))
        for value, port in zip(results_of(segment), step.outputs, strict=True)
        if port.tensor.name in names
    }
    found |= exact_operands(ops := kernel_ops(module))
    for op in reversed(ops):
        if op.result in found and (_takes_float32(op) or _is_pool(op)):
            found.update(_sources(op)[-1] if isinstance(op.kernel, nn.Map) else op.inputs)
        found.update(_weighed_inputs(op))
    return found


def exact_operands(ops: Sequence[nn.KernelOp]) -> set[SSAValue]:
    """What maps take as an angle or test for equality; or for order, if no product rounded it."""
    found, rounded = set[SSAValue](), set[SSAValue]()
    for op in ops:
        if isinstance(op.kernel, nn.Product) or not rounded.isdisjoint(op.inputs):
            rounded.add(op.result)
        body = op.kernel.body if isinstance(op.kernel, nn.Map) else ()
        for term in (term for term in body if term.primitive in EXACT_READERS):
            sources = _sources(op)
            read = set[SSAValue]().union(*(sources[k] for k in term.operands))
            if term.primitive is Primitive.LESS:
                found |= read - rounded
            elif len(set(term.operands)) == len(term.operands):  # or else it only looks for NaN
                found |= read
    return found


def _sources(op: nn.KernelOp) -> list[set[SSAValue]]:
    """For each term of a map, the operands whose last bits reach it. A truth has no last bits."""
    assert isinstance(op.kernel, nn.Map)
    found: list[set[SSAValue]] = []
    for term in op.kernel.body:
        skipped = {Primitive.SELECT: 1, Primitive.LESS: 2, Primitive.EQUAL: 2}.get(term.primitive)
        own = {op.inputs[int(term.value)]} if term.primitive is Primitive.INPUT else set[SSAValue]()
        found.append(own.union(*(found[k] for k in term.operands[skipped:])))
    return found


def _weighed_inputs(op: nn.KernelOp) -> list[SSAValue]:
    """An input and its weights in a sum of products that is a map, so as to round neither."""
    body = op.kernel.body if isinstance(op.kernel, nn.Map) else ()
    for product in (body[t.operands[0]] for t in body if t.primitive is Primitive.REDUCE_SUM):
        factors = [body[k] for k in product.operands if product.primitive is Primitive.MUL]
        read = [op.inputs[int(t.value)] for t in factors if t.primitive is Primitive.INPUT]
        if len(read) == 2 and _is_input(read[0]) and isinstance(kernel_of(read[1]), nn.Constant):
            return read
    return []


def float32_tensors(
    module: ModuleOp,
    narrow: Set[SSAValue],
    requantized: Set[SSAValue],
    pinned: Collection[nn.KernelOp],
    small: int,
    loud: float,
) -> set[SSAValue]:
    """`narrow` are INT8, and `requantized` become so for some reader. `loud` bounds FP16 values."""
    ops, exact = kernel_ops(module), exact_values(module)
    lookups = {x: lookups_of(module).get(p.tensor.name) for x, p in input_ports(module).items()}
    wide = _unbounded(ops, narrow, loud, {x for x, kind in lookups.items() if kind == f32})
    results = {value for segment in segments(module) for value in results_of(segment)}
    barred, pooled = results - wide - exact, set[SSAValue]()
    for op in reversed(ops):
        if _is_move(op):
            for asked in (barred, pooled):
                asked.update(op.inputs if op.result in asked else ())
        elif not isinstance(op.kernel, nn.Map):
            (pooled if _is_sum(op) else barred).update(op.inputs)
    barred = narrow | (barred - set(filter(_can_be_converted, exact)))
    barred |= {x for x, kind in lookups.items() if kind == f16} - exact
    wide |= exact | _sensitive(ops, barred, pinned, loud)
    # In one type, a state can stay on the device.
    barred |= {x for x, result in declared_states(module) if result in barred} - exact
    found = set[SSAValue]()
    host_types = {x: np.dtype(port.tensor.dtype) for x, port in input_ports(module).items()}

    def is_wide(value: SSAValue) -> bool:
        op, is_small = value.owner, nn.Tensor.of(value).size <= small
        if value in pooled and value not in wide:
            return False
        if not isinstance(op, nn.KernelOp):
            host = host_types.get(value, DType.F32.numpy)
            is_long_integer = host.kind in "iu" and host.itemsize > 1
            return value in wide or is_small or value in requantized or is_long_integer
        match op.kernel:
            case nn.Constant():
                return value in wide or op.tensor.size <= SMALL
            case nn.Map():
                return value in wide or is_small or feeds_reduction(value)
            case nn.Move() | nn.Reshape() | nn.Scanning():
                computed = [x for x in op.inputs if not isinstance(kernel_of(x), nn.Constant)]
                merged = any if value in wide else all
                return has_huge_constant(op) or merged(x in found for x in computed)
            case _:
                return value in wide and (_is_sum(op) or (value in exact and _is_pool(op)))

    for value in tensors(module):
        if value not in barred and is_wide(value):
            found.add(value)
    return found


def _can_be_converted(value: SSAValue) -> bool:
    """Whether each reader takes float32, or can be given a rounded copy."""
    return all(
        _takes_float32(op) or isinstance(op.kernel, nn.Product | nn.Pool)
        for use in value.uses
        if isinstance(op := use.operation, nn.KernelOp)
    )


def _takes_float32(op: nn.KernelOp) -> bool:
    return isinstance(op.kernel, nn.Map) or _is_move(op) or _is_sum(op)


def _is_move(op: nn.KernelOp) -> bool:
    return isinstance(op.kernel, Copying)


def _is_pool(op: nn.KernelOp) -> bool:
    return isinstance(op.kernel, nn.Pool)


def _is_sum(op: nn.KernelOp) -> bool:
    return isinstance(op.kernel, nn.Pool) and op.kernel.kind is not PoolKind.MAX


def _unbounded(
    ops: Sequence[nn.KernelOp], narrow: Set[SSAValue], loud: float, known: Set[SSAValue]
) -> set[SSAValue]:
    """What may lie outside FP16's range: squares, epsilons, masks, and what is made of those."""
    found = set(known - narrow)
    for op in ops:
        inherits = not found.isdisjoint(op.inputs)
        match kernel := op.kernel:
            case nn.Constant():
                peak = np.abs(kernel.value[np.isfinite(kernel.value)]).max(initial=0)
                leaves = _is_outside(np.array([peak]))
            case nn.Map():
                found.update(x for x in output_masks(op) if x not in narrow)
                probes = [(0, 1, loud, -loud, *(EXTREMES * (x in found))) for x in op.inputs]
                leaves = has_huge_constant(op) or _is_outside(_probe(op, probes))
            case nn.Pool(kind=PoolKind.SUM):
                leaves = inherits or loud * np.prod(kernel.window.kernel) > FP16_MAX
            case _:
                leaves = inherits and (_is_move(op) or _is_sum(op))
        if leaves and op.result not in narrow:
            found.add(op.result)
    return found


def _sensitive(
    ops: Sequence[nn.KernelOp],
    barred: Set[SSAValue],
    pinned: Collection[nn.KernelOp],
    loud: float,
) -> set[SSAValue]:
    """What a later map would magnify the rounding of, back to the last product."""
    found, scores = set[SSAValue](), set[SSAValue]()
    for op in reversed(ops):
        if not _takes_float32(op):
            continue
        computed = [x for x in op.inputs if not isinstance(kernel_of(x), nn.Constant)]
        if is_softmax(op.kernel) or op.result in scores:
            scores.update(computed)
            if len(computed) > 1 and isinstance(op.kernel, nn.Map):  # one may be a mask
                found.update((*computed, op.result))
        if op.result in found and op.result not in barred and not is_softmax(op.kernel):
            found.update(op.inputs)
        elif isinstance(op.kernel, nn.Map):
            found.update(x for x in computed if op in pinned or _magnifies(op, x, loud))
    return found


def _magnifies(op: nn.KernelOp, operand: SSAValue, loud: float) -> bool:
    """Whether the map tells apart values that FP16 does not, as a logarithm or a quotient does.

    An input also counts if the map shifts it, or scales it so far that FP16 may not hold it.
    """

    def at(*probes: float) -> Array:
        return _probe(op, [probes if x is operand else (0, 1) for x in op.inputs])

    with np.errstate(all="ignore"):
        is_steep = (np.abs(at(FLUSHED) - at(0)) > MAGNIFIED * FLUSHED).any()
    if is_steep or not _is_input(operand):
        return bool(is_steep)
    return _is_outside(at(1, loud)) or _shifts(op, operand)


def _shifts(op: nn.KernelOp, operand: SSAValue) -> bool:
    """Whether the map starts by adding constants to `operand`, which may cancel its top bits."""
    assert isinstance(op.kernel, nn.Map)
    body = op.kernel.body
    leaves = ((k, t) for k, t in enumerate(body) if t.primitive is Primitive.INPUT)
    read = {k: op.inputs[int(term.value)] for k, term in leaves}
    sums = (t.operands for t in body if t.primitive in (Primitive.ADD, Primitive.SUB))
    return any(
        read.get(a) is operand and b in read and isinstance(kernel_of(read[b]), nn.Constant)
        for a, b in sums
    )


def _is_input(value: SSAValue) -> bool:
    """Or a rearrangement of inputs."""
    op = value.owner
    return not isinstance(op, nn.KernelOp) or (_is_move(op) and all(map(_is_input, op.inputs)))


def _probe(op: nn.KernelOp, probes: Sequence[Sequence[float]]) -> Array:
    """The map's results on all combinations of its operands' probes, or a constant's extremes."""
    assert isinstance(op.kernel, nn.Map)
    axes: list[tuple[float, ...]] = []
    for value, values in zip(op.inputs[:MOST_PROBED], probes, strict=False):
        known = kernel_of(value)
        ends = (known.value.min(), known.value.max()) if isinstance(known, nn.Constant) else values
        axes.append(tuple(map(float, ends)))
    return _on_grid(op.kernel.body, tuple(axes), len(op.inputs))


@lru_cache(maxsize=256)  # the maps of repeated blocks and of time steps are alike
def _on_grid(body: tuple[Term, ...], axes: tuple[tuple[float, ...], ...], count: int) -> Array:
    grids = [grid.reshape(-1, 1).astype(np.float32) for grid in np.meshgrid(*axes)]
    return expressions.evaluate(body, grids + grids[-1:] * (count - len(grids)), 1)


def _is_outside(values: Array) -> bool:
    """What overflows float32 itself says only that a probe was no likely operand."""
    sizes = np.abs(values[np.isfinite(values)])
    return bool(((sizes > FP16_MAX) | ((sizes > 0) & (sizes < FP16_LEAST))).any())
