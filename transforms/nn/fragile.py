"""Recognizes the linear maps whose values would not survive on the array or its write-back path."""

import numpy as np
from xdsl.ir import SSAValue

from ...dialects import nn
from ...dialects.arithmetic import FP16_HOLDS
from ...dialects.calibration import FIRST_GRAPH
from ...dialects.expressions import Primitive
from ...dialects.nn.rewriting import is_private, kernel_of, reshape_source, users
from .linear import Linear, as_linear

UNLIKE_SCALES = 2  # the ratio of two features' factors, from which they lose a bit to one range
FAR_SHIFT = 4  # standard deviations, which likewise cost a bit


def _readers(value: SSAValue) -> list[nn.KernelOp]:
    return [user for user in users(value) if isinstance(user, nn.KernelOp)]


def _downstream(value: SSAValue) -> set[nn.KernelOp]:
    """The ops that depend on `value`, up to the first product on each way."""
    found: set[nn.KernelOp] = set()
    pending = _readers(value)
    while pending:
        if (op := pending.pop()) not in found:
            found.add(op)
            pending += [] if isinstance(op.kernel, nn.Product) else _readers(op.result)
    return found


def needs_float32(op: nn.KernelOp, form: Linear) -> bool:
    """Whether the map `op` applies an epsilon, a floor or a mask, which FP16 might not hold."""
    adds = len(form.scales) > 1 or bool(form.shift.any())
    to_scores = any(kernel_of(value, nn.MatMul) for value in op.inputs)
    is_mask = adds and to_scores and any(_reduces(x.kernel) for x in _readers(op.result))
    if is_mask or FIRST_GRAPH.get():
        return is_mask
    low, high = FP16_HOLDS
    sizes = np.abs([*form.clamp, np.abs(form.shift).max()])
    if ((sizes > 0) & (sizes < low)).any() or sizes[-1] > high or output_masks(op):
        return True
    takes_input = any(not isinstance(value.owner, nn.KernelOp) for value in form.scales)
    if not adds or not (to_scores or takes_input):
        return False
    return any(is_softmax(reader.kernel) for reader in _downstream(op.result))


def output_masks(op: nn.KernelOp) -> list[SSAValue]:
    """The inputs whose only use is that `op` adds them to a product for the host, as to logits."""
    given = [x for x in op.inputs if not isinstance(x.owner, nn.KernelOp) and is_private(x)]
    if not given or _readers(op.result) or not (form := as_linear(op)):
        return []
    return given if any(kernel_of(reshape_source(x), nn.Product) for x in form.scales) else []


def _reduces(kernel: nn.Kernel) -> bool:
    return isinstance(kernel, nn.Map) and kernel.axis is not None


def is_softmax(kernel: nn.Kernel) -> bool:
    body = kernel.body if isinstance(kernel, nn.Map) else ()
    return {Primitive.REDUCE_MAX, Primitive.EXP} <= {term.primitive for term in body}


def standardizes(value: SSAValue) -> bool:
    """Whether linear maps bring the unlike features of `value` to one range, for a product."""
    scale, shift = np.ones(()), np.zeros(())
    while is_private(value) and (readers := _readers(value)):
        form = as_linear(readers[0])
        if not form or list(form.scales) != [value]:
            break
        scale, shift = scale * form.scales[value], shift * form.scales[value] + form.shift
        value = readers[0].result
    sizes = np.abs(scale)
    far_apart = shift.size > 1 and np.abs(shift).max() > FAR_SHIFT
    unlike = far_apart or sizes.max() > UNLIKE_SCALES * sizes.min() > 0
    return unlike and any(isinstance(op.kernel, nn.Product) for op in _downstream(value))
