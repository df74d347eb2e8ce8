"""Cancels the layout changes that import puts around each convolution and pool."""

from collections import deque
from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ...dialects import nn
from ...dialects.nn import Tensor
from ...dialects.nn.rewriting import (
    POINTWISE,
    REARRANGING,
    Builder,
    apply_rules,
    constant_of,
    producer,
    reshape_source,
    rule,
    shape_of,
    transposition_of,
    users,
)
from ...dialects.windows import Window
from . import bodies, parts, ports, strides
from .canonicalize import broadcast_last
from .merge_transpositions import merge_transpositions
from .parts import Axes, Part, inverse
from .reshaping import reshape_map, reshape_move

HORIZON = 16  # how many ops back to look for one whose layout is given


def _transpose_map(op: nn.KernelOp, axes: Axes, build: Builder) -> SSAValue:
    """A map or lookup that gives `op`'s result once it is transposed by `axes`."""
    kernel, back = op.kernel, inverse(axes)
    if isinstance(kernel, nn.Map) and kernel.axis is not None:
        kernel = replace(kernel, axis=axes[kernel.axis])
    operands = [build.transpose(value, back) for value in op.inputs]
    shape = tuple(op.tensor.shape[axis] for axis in back)
    return build.op(kernel, operands, op.tensor.with_shape(shape), op.origin)


def _transpose_move(op: nn.KernelOp, axes: Axes, build: Builder) -> SSAValue:
    """A move that permutes nothing, and gives `op`'s result once it is transposed by `axes`."""
    assert isinstance(op.kernel, nn.Move)
    back = inverse(axes)
    found = [
        Part(
            build.transpose(part.source, tuple(part.axes[axis] for axis in back)),
            tuple(range(len(axes))),
            tuple(part.takes[axis] for axis in back),
        )
        for part in parts.of(op)
    ]
    result = op.tensor.with_shape(tuple(op.tensor.shape[axis] for axis in back))
    return parts.assemble(build, found, result, op.kernel.fill, op.origin)


def _distance(value: SSAValue) -> int:
    """How many maps lie between `value` and an op whose layout is given, such as a convolution."""
    maps = 0
    for _ in range(HORIZON):
        op = producer(value, nn.Map, nn.Lookup, nn.Custom, *REARRANGING)
        if not op:
            return maps if producer(value, nn.Kernel) else HORIZON
        maps += not isinstance(op.kernel, REARRANGING)
        value = next((x for x in op.inputs if constant_of(x) is None), op.inputs[0])
    return HORIZON - 1


def leader(op: nn.KernelOp) -> int:
    """The operand whose arrangement `op` should adopt: a large one, best a convolution's."""
    ranks = [
        (constant_of(value) is None, Tensor.of(value).size, -_distance(value))
        for value in (op.inputs if len(op.inputs) > 1 else ())
    ]
    return ranks.index(max(ranks)) if ranks else 0


def below_reshape(op: nn.KernelOp, lead: SSAValue, build: Builder) -> SSAValue | None:
    """`op` under the shape that its operand `lead` had before it was reshaped."""
    old, new = shape_of(lead), shape_of(reshape_source(lead))
    if old == new:
        return None
    if isinstance(op.kernel, nn.Move):
        return reshape_move(op, old, new, build)
    if isinstance(op.kernel, nn.Pointwise) and old == bodies.domain(op):
        return reshape_map(op, new, build)
    return None


def _sink(op: nn.KernelOp, index: int, build: Builder) -> SSAValue | None:
    """`op` with the transpositions and reshapes of operand `index` applied to its result."""
    lead = op.inputs[index]
    axes = (transposition_of(lead) or (lead, tuple(range(len(shape_of(lead))))))[1]
    if isinstance(op.kernel, nn.Move):
        walked = next(piece.axes for piece in op.kernel.pieces if piece.operand == index)
        axes = tuple(axes[axis] for axis in walked)

    def further(value: SSAValue) -> SSAValue:
        inner = value.owner
        if inner in build.made and isinstance(inner, nn.KernelOp) and index < len(inner.inputs):
            return _sink(inner, index, build) or value
        return value

    if transposition_of(op.result):
        return None
    if axes != tuple(range(len(axes))):
        rearrange = _transpose_move if isinstance(op.kernel, nn.Move) else _transpose_map
        return build.transpose(further(rearrange(op, axes, build)), axes)
    if inner := below_reshape(op, lead, build):
        return _reshape_first(further(inner), op.tensor.shape, build)
    return None


def _reshape_first(value: SSAValue, shape: nn.Shape, build: Builder) -> SSAValue:
    """A reshape of `value`, put before the transposition that makes `value` if it can be."""
    found = transposition_of(reshape_source(value))
    if found and (swapped := strides.reshape_first(shape_of(found[0]), found[1], shape)):
        return build.transpose(build.reshape(found[0], swapped[0]), swapped[1])
    return build.reshape(value, shape)


def _sink_pointwise(op: nn.KernelOp, kernel: nn.Conv, build: Builder) -> SSAValue | None:
    """A convolution that shrinks each pixel on its own goes before a transposition of pixels."""
    found, (*pixels, depth) = transposition_of(op.inputs[0]), shape_of(op.inputs[0])
    *places, filters = op.tensor.shape
    if not found or found[1][-1] != len(pixels) or len(op.inputs) > 1:
        return None
    if kernel.window != Window() or places != pixels or filters >= depth:
        return None
    result = op.tensor.with_shape((*shape_of(found[0])[:-1], filters))
    return build.transpose(build.op(kernel, [found[0]], result, op.origin), found[1])


@rule(*REARRANGING, *POINTWISE, nn.Conv)
def sink(op: nn.KernelOp, kernel: nn.Kernel, build: Builder) -> SSAValue | None:
    if isinstance(kernel, nn.Reshape):
        if not transposition_of(reshape_source(op.result)):
            return None
        return _reshape_first(op.inputs[0], op.tensor.shape, build)
    if found := transposition_of(op.result):
        if transposition_of(found[0]):
            return build.transpose(*found)
        return merge_transpositions(op, build)
    if isinstance(kernel, nn.Conv):
        return _sink_pointwise(op, kernel, build)
    return _sink(op, leader(op), build)


def _wanted_axes(argument: SSAValue) -> Axes | None:
    """The first permutation that `argument` meets, behind maps and moves that have none."""
    pending, seen = deque([argument]), {argument}
    while pending:
        value = pending.popleft()
        for op in users(value):
            if not isinstance(op, nn.KernelOp) or op.result in seen:
                continue
            if isinstance(op.kernel, nn.Move):
                for part in parts.of(op):
                    if part.source is value and part.permutes:
                        return part.axes
            if isinstance(op.kernel, nn.Pointwise | nn.Move):
                pending.append(op.result)
                seen.add(op.result)
    return None


@dataclass(frozen=True)
class CancelLayouts(ModulePass):
    """Pushes transpositions and reshapes towards the results, so that they meet and cancel.

    Maps and moves work in any layout, so each takes that of its leading operand, together with its
    constants and its reduction's axis. A transposition passes a reshape that only splits axes or
    merges neighbours. Several that together leave the channels last, as when an image is cut into
    patches, become one. An argument that is transposed further on arrives that way, by its port.
    A repeated operand, as from Expand, is left to the map's own broadcasting.

    What remains stands just before an op that needs it, or a result: see `nn-fold-moves` and
    `nn-fold-ports`. A sum may come to be made in another order, so this precedes quantization.
    """

    name = "nn-cancel-layouts"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_rules(op, broadcast_last)
        apply_rules(op, sink, once=True)
        for boundary in ports.boundaries(op):
            for index, argument in enumerate(boundary.arguments):
                if axes := _wanted_axes(argument):
                    boundary.transpose_argument(index, axes)
        apply_rules(op, sink, once=True)
