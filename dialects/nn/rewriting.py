"""What the `nn` patterns share: ways to look at values, and a builder that keeps origins right."""

import warnings
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain
from typing import Any, Generic, TypeVar, cast

import numpy as np
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, PatternRewriteWalker, RewritePattern
from xdsl.traits import HasCanonicalizationPatternsTrait
from xdsl.transforms.canonicalize import CanonicalizationRewritePattern
from xdsl.transforms.dead_code_elimination import is_trivially_dead

from ..arithmetic import Array
from ..locations import Origin, describe
from ..module import segments
from . import moves
from .base import ConstantOp, Custom, KernelOp, ops_for
from .constraints import constraints_of
from .elementwise import Lookup, Map
from .kernels import Constant, Kernel
from .movement import Move, Reshape, Stack
from .pooling import Lrn, Pool
from .products import Conv, Product
from .scans import ScanNextOp
from .tensors import Layout, Shape, Tensor

Axes = tuple[int, ...]
K = TypeVar("K", bound=Kernel)

PLANNED = "nn.planned"  # marks a segment whose ops must stay as they are
SCHEDULE = "schedule"  # a back end's choices for an op
REARRANGING = (Move, Reshape)
POINTWISE = (Map, Lookup, Custom)
COMPUTED = (*REARRANGING, *POINTWISE, Product, Pool, Lrn, Stack)  # all kernels but constants
CANONICALIZATION = CanonicalizationRewritePattern()  # each op's own patterns


def producer(value: SSAValue, *kinds: type[Kernel]) -> KernelOp | None:
    """The op that makes `value`, if its kernel is of one of `kinds`."""
    op = value.owner
    return op if isinstance(op, KernelOp) and issubclass(op.KERNEL, kinds) else None


def kernel_of(value: SSAValue, kind: type[K]) -> K | None:
    return cast(K, op.kernel) if (op := producer(value, kind)) else None


def constant_of(value: SSAValue) -> Array | None:
    kernel = kernel_of(value, Constant)
    return kernel.value if kernel else None


def shape_of(value: SSAValue) -> Shape:
    return Tensor.of(value).shape


def lanes_of(value: SSAValue) -> int:
    return constraints_of(value).lanes


def users(value: SSAValue) -> list[Operation]:
    """Each op that reads `value`, once; `func.return` counts."""
    return list(dict.fromkeys(use.operation for use in value.uses))


def is_private(value: SSAValue) -> bool:
    """Whether `value` may vanish into its user: it has only one, and is no rounding point."""
    first = value.first_use
    has_one_user = first is not None and all(use.operation is first.operation for use in value.uses)
    return has_one_user and Tensor.of(value).quantization is None


def transposition_of(value: SSAValue) -> tuple[SSAValue, Axes] | None:
    """The operand and axes of the move that makes `value`, if it only permutes axes."""
    if not (move := kernel_of(value, Move)) or len(move.pieces) != 1:
        return None
    (piece,), source = move.pieces, cast(Operation, value.owner).operands[0]
    stored = shape_of(source)
    shape = tuple(stored[axis] for axis in piece.axes)
    is_whole = shape == shape_of(value) and piece.runs == tuple(map(moves.whole, shape))
    return (source, piece.axes) if is_whole else None


def reshape_source(value: SSAValue) -> SSAValue:
    """`value`, or what it is a reshape of."""
    while op := producer(value, Reshape):
        value = op.inputs[0]
    return value


def annotate(op: KernelOp, nodes: Sequence[str], tensor: str = "") -> None:
    """Adds `nodes` to the origin of `op`, and names its tensor if it has no name."""
    old = Origin.at(op.location)
    joined, tensor = tuple(dict.fromkeys([*old.nodes, *nodes])), old.tensor or tensor
    if (joined, tensor) != (old.nodes, old.tensor):
        op.origin = replace(op.origin, nodes=joined, tensor=tensor)


class Builder:
    """Adds ops at a rewriter's insertion point, folding rearrangements as it goes."""

    def __init__(self, rewriter: PatternRewriter) -> None:
        self.rewriter = rewriter
        self.made: list[KernelOp] = []

    def op(
        self,
        kernel: Kernel,
        inputs: Sequence[SSAValue],
        result: Tensor,
        origin: Origin = Origin(),
    ) -> SSAValue:
        constants, op = ops_for(kernel, inputs, result, origin)
        self.rewriter.insert([*constants, op])
        self.made.append(op)
        return op.result

    def assign(self, op: KernelOp, kernel: Kernel, inputs: Sequence[SSAValue]) -> None:
        """Changes `op` in place, so that its result stays the same value."""
        constants, new = ops_for(kernel, inputs, op.tensor, op.origin)
        self.rewriter.insert(constants)
        old, op.operands, op.properties = op.operands[:], new.operands[:], new.properties
        for own, region in zip(op.regions, new.regions, strict=True):
            own.erase_block(own.block)
            region.move_blocks(own)
        new.drop_all_references()
        self.erase_unused([value.owner for value in old if isinstance(value.owner, ConstantOp)])

    def constant(self, value: Array, like: SSAValue) -> SSAValue:
        result = Tensor.of(like).with_shape(value.shape)
        return self.op(Constant(np.array(value, order="C")), [], result)

    def reshape(self, value: SSAValue, shape: Shape) -> SSAValue:
        tensor, source = Tensor.of(value), reshape_source(value)
        if shape_of(source) == shape:
            return source
        if tensor.shape == shape:
            return value
        if (known := constant_of(source)) is not None:
            return self.constant(known.reshape(shape), value)
        return self.op(Reshape(), [source], tensor.with_shape(shape))

    def transpose(self, value: SSAValue, axes: Axes) -> SSAValue:
        if earlier := transposition_of(value):
            value, axes = earlier[0], tuple(earlier[1][axis] for axis in axes)
        if axes == tuple(range(len(axes))):
            return value
        if (known := constant_of(value)) is not None:
            return self.constant(known.transpose(axes), value)
        tensor = Tensor.of(value)
        shape = tuple(tensor.shape[axis] for axis in axes)
        result = tensor.with_shape(shape)
        return self.op(moves.transpose(tensor.shape, axes), [value], result)

    def commit(self, op: KernelOp, value: SSAValue) -> None:
        """Replaces `op` by `value`. The nodes of the ops that vanish go to a neighbour."""
        readers = users(op.result)
        owner, name = value.owner, op.origin.tensor
        self.rewriter.replace_all_uses_with(op.result, value)
        for near in (*self.made, *readers):
            if isinstance(near, KernelOp) and near.KERNEL in (Conv, Pool):
                image = Tensor.of(near.inputs[0])
                if image.layout is Layout.NCHW:  # what its axes meant to its former users
                    unlabelled = replace(image, layout=None).type
                    self.rewriter.replace_value_with_new_type(near.inputs[0], unlabelled)
        for heir in [made for made in self.made if made.name == op.name][-1:]:
            heir.attributes = op.attributes | heir.attributes
        named = [made for made in reversed(self.made) if _nodes(made)]
        for gone in self.erase_unused([*self.made, op], [*named, owner, *readers]):
            for heir in reversed(self.made if gone.attributes else ()):
                if heir.parent and heir.name == gone.name and _share_a_node(heir, gone):
                    heir.attributes = gone.attributes | heir.attributes
                    break
        if isinstance(owner, KernelOp):
            annotate(owner, (), name)

    def erase_unused(
        self, ops: Sequence[Operation], heirs: Sequence[object] = ()
    ) -> list[KernelOp]:
        """Erases those of `ops` that nothing reads, and what only they read, and gives them.

        The first of `heirs` that computes gets their nodes, but for those that an op nearby still
        stands for, as a convolution does for the transpositions around it.
        """
        erased: list[KernelOp] = []
        pending: list[object] = list(ops)
        nearby = list(heirs)
        while pending:
            op = pending.pop()
            if isinstance(op, KernelOp) and op.parent and _is_dead(op):
                erased.append(op)
                pending += [value.owner for value in op.operands]
                self.rewriter.erase(op)
            else:
                nearby.append(op)
        alive = [op for op in nearby if isinstance(op, KernelOp) and op.parent and op.operands]
        if alive and alive[0] in heirs:
            claimed = {node for op in alive for node in _nodes(op)}
            nodes = (node for op in reversed(erased) for node in _nodes(op))
            annotate(alive[0], [node for node in nodes if node not in claimed])
        return erased


def _nodes(op: Operation) -> tuple[str, ...]:
    return Origin.at(op.location).nodes


def _is_dead(op: KernelOp) -> bool:
    return op.result.first_use is None and not isinstance(op, ScanNextOp)


def _share_a_node(new: KernelOp, old: KernelOp) -> bool:
    return not old.origin.nodes or not set(old.origin.nodes).isdisjoint(new.origin.nodes)


Rewrite = Callable[[KernelOp, K, Builder], SSAValue | None]


@dataclass(frozen=True)
class Rule(RewritePattern, Generic[K]):
    """A pattern on some `kind` of kernel. `rewrite` builds the op's replacement, or declines."""

    kind: type[K] | tuple[type[K], ...]
    rewrite: Rewrite[K]

    def suits(self, op: type[Operation]) -> bool:
        return issubclass(op, KernelOp) and issubclass(op.KERNEL, self.kind)

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if self.suits(type(op)) and isinstance(op.parent_op(), func.FuncOp):
            self.apply(op, rewriter)

    def apply(self, op: Any, rewriter: PatternRewriter) -> None:
        builder = Builder(rewriter)
        if (value := self.rewrite(op, op.kernel, builder)) is not None:
            builder.commit(op, value)


def rule(*kinds: type[K]) -> Callable[[Rewrite[K]], Rule[K]]:
    return lambda rewrite: Rule(kinds, rewrite)


class _Walker(PatternRewriteWalker, RewritePattern):
    """Tries on each op of a segment just the patterns for its type, and enters no region."""

    def __init__(
        self, patterns: Sequence[RewritePattern], once: bool, backwards: bool, erase_dead: bool
    ) -> None:
        super().__init__(self, apply_recursively=not once, walk_reverse=backwards)
        self.patterns, self.erase_dead = patterns, erase_dead
        self.rewrites_for = cache(self._rewrites_for)

    def _rewrites_for(self, kind: type[Operation]) -> list[Callable[[Any, PatternRewriter], None]]:
        traits = kind.get_traits_of_type(HasCanonicalizationPatternsTrait)
        own = [pattern for trait in traits for pattern in trait.get_patterns(kind)]
        groups = (own if x is CANONICALIZATION else [x] for x in self.patterns)
        return [
            pattern.apply if isinstance(pattern, Rule) else pattern.match_and_rewrite
            for pattern in chain(*groups)
            if not isinstance(pattern, Rule) or pattern.suits(kind)
        ]

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if self.erase_dead and is_trivially_dead(op):
            rewriter.erase(op)
        for rewrite in self.rewrites_for(type(op)):
            if not rewriter.has_done_action:
                rewrite(op, rewriter)

    def _populate_worklist(self, op: Operation | Region | Block) -> None:
        ops = ops_in(cast(Region, op).block)
        for child in ops if self.walk_reverse else reversed(ops):
            if self.rewrites_for(type(child)) or (self.erase_dead and _may_die(child)):
                self._worklist.push(child)

    def _handle_operation_removal(self, op: Operation) -> None:
        if self.apply_recursively:
            self._add_operands_to_worklist(op.operands)
        self._worklist.remove(op)


def _may_die(op: Operation) -> bool:
    """Most ops are weights in use, which come up again when they lose their reader."""
    return not isinstance(op, ConstantOp) or op.result.first_use is None


def apply_rules(
    module: ModuleOp,
    *rules: RewritePattern,
    once: bool = False,
    backwards: bool = False,
    erase_dead: bool = False,
) -> None:
    """Applies the first rule that matches to each op, until none does or, with `once`, once."""
    walker = _Walker(rules, once, backwards, erase_dead)
    for segment in nn_segments(module):
        if walker.rewrite_region(segment.body):
            segment.update_function_type()


def ops_in(block: Any) -> list[Operation]:
    """As `list(block.ops)`, but several times faster."""
    found, op = list[Operation](), block._first_op
    while op is not None:
        found.append(op)
        op = op._next_op
    return found


def nn_segments(module: ModuleOp) -> list[func.FuncOp]:
    """The segments that a back end has neither planned nor lowered."""
    return [
        segment
        for segment in segments(module)
        if PLANNED not in segment.attributes
        and all(
            issubclass(x, (KernelOp, func.ReturnOp))
            for x in {*map(type, ops_in(segment.body.block))}
        )
    ]


@contextmanager
def watching_pins(module: ModuleOp) -> Generator[None]:
    """Warns of each schedule that a pass drops before the planner has seen it."""

    def pinned() -> list[KernelOp]:
        ops = chain(*(ops_in(segment.body.block) for segment in nn_segments(module)))
        return [op for op in ops if SCHEDULE in op.attributes and isinstance(op, KernelOp)]

    before = [(op, op.attributes[SCHEDULE], describe(op)) for op in pinned()]
    yield
    after = pinned() if before else []
    for old, pin, name in before if before and nn_segments(module) else ():
        heirs = (op for op in after if op.attributes[SCHEDULE] == pin and _share_a_node(op, old))
        if old not in after and not any(heirs):
            warnings.warn(
                f"{name}: its schedule is dropped, since a pass has fused or replaced the op; "
                "pins belong in quantized or planned IR, and planned IR keeps them all",
                stacklevel=1,
            )
