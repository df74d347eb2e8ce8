"""The canonicalization patterns of `nn` ops, which xDSL's `canonicalize` applies."""

from dataclasses import dataclass, replace

import numpy as np
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import RewritePattern
from xdsl.traits import HasCanonicalizationPatternsTrait

from ..windows import Window
from .base import KernelOp
from .kernels import Constant, Kernel
from .movement import Move, Reshape
from .pooling import Pool
from .rewriting import (
    COMPUTED,
    Builder,
    constant_of,
    reshape_source,
    rule,
    shape_of,
    transposition_of,
)
from .tensors import Tensor


@rule(*COMPUTED)
def fold_constants(op: KernelOp, kernel: Kernel, build: Builder) -> SSAValue | None:
    known = [array for value in op.inputs if (array := constant_of(value)) is not None]
    if not known or len(known) < len(op.inputs):
        return None
    return build.op(Constant(np.array(kernel.evaluate(known, op.tensor))), [], op.tensor)


@rule(Reshape)
def fold_reshapes(op: KernelOp, kernel: Reshape, build: Builder) -> SSAValue | None:
    source = reshape_source(op.result)
    if source is op.inputs[0] and shape_of(source) != op.tensor.shape:
        return None
    return build.reshape(op.inputs[0], op.tensor.shape)


@rule(Move)
def drop_copy(op: KernelOp, kernel: Move, build: Builder) -> SSAValue | None:
    source, axes = transposition_of(op.result) or (None, ())
    return source if axes == tuple(range(len(axes))) else None


@rule(Pool)
def drop_unit_pool(op: KernelOp, kernel: Pool, build: Builder) -> SSAValue | None:
    keeps_type = replace(Tensor.of(op.inputs[0]), layout=op.tensor.layout) == op.tensor
    return op.inputs[0] if keeps_type and kernel == Pool(kernel.kind, Window()) else None


@dataclass(frozen=True)
class Folds(HasCanonicalizationPatternsTrait):
    """Each pattern knows which ops it is for."""

    @classmethod
    def get_canonicalization_patterns(cls) -> tuple[RewritePattern, ...]:
        return fold_constants, fold_reshapes, drop_copy, drop_unit_pool
