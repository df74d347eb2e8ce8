"""Builds the `func.func` of one NPU segment from its values."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from xdsl.dialects import func
from xdsl.ir import Block, Region, SSAValue

from ..dialects import nn
from .values import Value, upstream


def _tensor(value: Value) -> nn.Tensor:
    return nn.Tensor(value.shape or (1,), quantization=value.grid)


def emit_segment(name: str, arguments: Sequence[Value], results: Sequence[Value]) -> func.FuncOp:
    block = Block(arg_types=[_tensor(value).type for value in arguments])
    built: dict[Value, SSAValue] = dict(zip(arguments, block.args, strict=True))
    for value in upstream(results, lambda value: value not in built and not value.is_constant):
        assert value.kernel and value.origin
        if isinstance(value.kernel, nn.Reshape) and _tensor(value) == _tensor(value.operands[0]):
            built[value] = _credited(built[value.operands[0]], value.origin)
            continue
        for operand in value.operands:
            if operand not in built:
                with np.errstate(over="ignore"):
                    kernel = nn.Constant(np.ascontiguousarray(operand.array, np.float32))
                block.add_op(op := nn.build(kernel, [], _tensor(operand)))
                built[operand] = op.result
        operands = [built[operand] for operand in value.operands]
        constants, op = nn.ops_for(value.kernel, operands, _tensor(value), value.origin)
        block.add_ops([*constants, op])
        built[value] = op.result
    returned = [built[value] for value in results]
    block.add_op(func.ReturnOp(*returned))
    return func.FuncOp(name, (block.arg_types, [value.type for value in returned]), Region(block))


def _credited(result: SSAValue, origin: nn.Origin) -> SSAValue:
    """Adds a node that changes nothing, such as DequantizeLinear, to the op before it."""
    if isinstance(op := result.owner, nn.KernelOp):
        fused = nn.Origin.fused([op.origin, origin])
        op.origin = replace(fused, tensor=op.origin.tensor or origin.tensor)
    return result
