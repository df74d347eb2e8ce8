"""Simplifies `nn` graphs: dead and repeated ops, constants, copies, and moves of moves."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import RewritePattern
from xdsl.transforms.common_subexpression_elimination import CSEDriver

from ...dialects import nn
from ...dialects.expressions import Primitive
from ...dialects.nn.rewriting import (
    CANONICALIZATION,
    Builder,
    annotate,
    apply_rules,
    constant_of,
    nn_segments,
    ops_in,
    producer,
    rule,
    shape_of,
    transposition_of,
    users,
)
from ...dialects.nn.scans import erase_unread
from . import bodies, parts, strides
from .parts import Part

MAX_FAN = 24  # bounds the work of composing a move with many users or pieces


@rule(nn.Move)
def reshape_instead(op: nn.KernelOp, kernel: nn.Move, build: Builder) -> SSAValue | None:
    """A transposition that moves only axes of size 1 is a reshape."""
    found = transposition_of(op.result)
    if found and len(strides.transposed(shape_of(found[0]), found[1])) <= 1:
        return build.reshape(found[0], op.tensor.shape)
    return None


def _composed(outer: Operation, inner: nn.KernelOp) -> tuple[list[Part], float] | None:
    """The parts and fill of `outer` if it reads past `inner`. A move has only one fill."""
    assert isinstance(inner.kernel, nn.Move)
    if not (isinstance(outer, nn.KernelOp) and isinstance(outer.kernel, nn.Move)):
        return None
    own, earlier = parts.of(outer), parts.of(inner)
    fills = [
        kernel.fill
        for kernel, found in ((outer.kernel, own), (inner.kernel, earlier))
        if not parts.cover(found)
    ]
    if len(set(fills)) > 1:
        return None
    found: list[Part] = []
    for part in own:
        found += parts.compose(part, earlier) if part.source is inner.result else [part]
    return parts.merged(found), fills[0] if fills else 0.0


def _is_worth_composing(outer: nn.KernelOp, inner: nn.KernelOp) -> bool:
    """Whether `outer` loses nothing by reading past `inner`, or all users together do not."""
    if not (composed := _composed(outer, inner)):
        return False
    own = parts.of(outer)
    if all(measure(composed[0]) <= measure(own) for measure in (len, parts.accesses, parts.cost)):
        return True
    readers = users(inner.result)
    if max(len(readers), len(composed[0])) > MAX_FAN:
        return False
    after = [found[0] for user in readers if (found := _composed(user, inner))]
    if len(after) < len(readers):
        return False
    before = [parts.of(op) for op in (inner, *readers) if isinstance(op, nn.KernelOp)]
    # nn-order-channels makes moves along the channels cheap, but sees no further than one.
    if all(part.only_picks_channels for found in before for part in found):
        return True
    return sum(map(parts.cost, after)) <= sum(map(parts.cost, before))


@rule(nn.Move)
def compose_moves(op: nn.KernelOp, kernel: nn.Move, build: Builder) -> SSAValue | None:
    for value in op.inputs:
        if (first := transposition_of(value)) and (second := transposition_of(op.result)):
            return build.transpose(first[0], tuple(first[1][axis] for axis in second[1]))
        inner = producer(value, nn.Move)
        if inner and _is_worth_composing(op, inner) and (composed := _composed(op, inner)):
            return parts.assemble(build, composed[0], op.tensor, composed[1], op.origin)
    return None


def _unrepeated(value: SSAValue) -> SSAValue:
    """`value`, or what it is a broadcast of."""
    if (op := producer(value, nn.Move)) and len(op.inputs) == 1:
        source, shape = op.inputs[0], op.tensor.shape
        fits = all(size in (1, n) for size, n in zip(shape_of(source), shape, strict=True))
        if fits and op.kernel == nn.moves.broadcast(shape_of(source), shape):
            return source
    return value


@rule(nn.Map)
def broadcast_last(op: nn.KernelOp, kernel: nn.Map, build: Builder) -> SSAValue | None:
    """A map broadcasts its operands itself. What it still leaves small is repeated afterwards."""
    operands = [_unrepeated(value) for value in op.inputs]
    if kernel.axis is not None or operands == list(op.inputs):
        return None
    shape = tuple(map(min, map(max, zip(*map(shape_of, operands), strict=True)), op.tensor.shape))
    small = build.op(kernel, operands, replace(op.tensor, shape=shape), op.origin)
    if shape == op.tensor.shape:
        return small
    return build.op(nn.moves.broadcast(shape, op.tensor.shape), [small], op.tensor)


def _is_tidy(kernel: nn.Map, operands: Sequence[SSAValue]) -> bool:
    """Whether it computes, has no term twice, and reads each operand: none twice, and no scalar."""
    reads = sum(term.primitive is Primitive.INPUT for term in kernel.body)
    return len(operands) == len(set(operands)) == reads < len(kernel.body) == len(
        set(kernel.body)
    ) and not any(constant_of(x) is not None and nn.Tensor.of(x).size == 1 for x in operands)


@rule(nn.Map)
def tidy_map(op: nn.KernelOp, kernel: nn.Map, build: Builder) -> SSAValue | None:
    if kernel.axis is not None and bodies.domain(op)[kernel.axis] == 1:
        flat = replace(kernel, body=bodies.without_reductions(kernel.body), axis=None)
        return build.op(flat, op.inputs, op.tensor, op.origin)
    if _is_tidy(kernel, op.inputs) or not bodies.is_plain(op):
        return None
    tidy, operands = bodies.join([op])
    if not operands:
        return None
    is_copy = [term.primitive for term in tidy.body] == [Primitive.INPUT]
    if is_copy and op.tensor.quantization is None:
        return operands[0]
    if len(operands) == len(op.inputs) and len(tidy.body) == len(kernel.body):
        return None
    return build.op(tidy, operands, op.tensor, op.origin)


class _Cse(CSEDriver):
    """xDSL's, but the op that stays takes over the nodes of the one that goes.

    Equal constants that are data stay apart, so that calibration can give each its own range.
    """

    merged = False

    def _simplify_block(self, block: Block) -> None:
        # Most weights differ in their first bytes, which saves hashing the rest.
        ops = ops_in(block)
        heads = {op: op.value.data.data[:64] for op in ops if isinstance(op, nn.ConstantOp)}
        counts = Counter(heads.values())
        for op in ops:
            if not isinstance(op, nn.ConstantOp) or (counts[heads[op]] > 1 and op.is_parameter):
                self._simplify_operation(op)

    def _replace_and_delete(self, op: Operation, existing: Operation) -> None:
        if isinstance(op, nn.KernelOp) and isinstance(existing, nn.KernelOp) and op.inputs:
            # A node that a reader has stays with it alone: tables know tensors by these names.
            readers = (x for x in users(op.result) if isinstance(x, nn.KernelOp))
            claimed = {node for reader in readers for node in reader.origin.nodes}
            annotate(existing, [n for n in op.origin.nodes if n not in claimed], op.origin.tensor)
            self.merged = True
        super()._replace_and_delete(op, existing)


def simplify(module: ModuleOp, *more: RewritePattern) -> None:
    """The ops' own canonicalization patterns, ours and `more`, with xDSL's DCE and CSE."""
    has_changed = True
    while has_changed:
        apply_rules(module, CANONICALIZATION, compose_moves, tidy_map, *more, erase_dead=True)
        cse, has_changed = _Cse(), False
        for segment in nn_segments(module):
            has_changed |= erase_unread(segment.body.block)
            cse.simplify(segment.body)
        has_changed |= cse.merged


@dataclass(frozen=True)
class Canonicalize(ModulePass):
    """Simplifies a graph, float or quantized, without changing any value.

    It does what `canonicalize` and `cse` do: dead and repeated ops go, and so do copies; ops on
    constants become constants; a reshape of a reshape is one reshape. Besides, a map's scalar
    operands move into its body, and a move of a move is one move, unless that would copy more.
    What a scan computes only for its own next turn goes too.
    """

    name = "nn-canonicalize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        simplify(op)
