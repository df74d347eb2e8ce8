"""Notices a result that is too large for FP16."""

from collections.abc import Sequence

import numpy as np

from ...dialects import npu
from ...dialects.arithmetic import Array, DType
from ...dialects.npu.vector_steps import Opcode

_CONSTANTS = (Opcode.SPLAT, Opcode.SET)


def overflowed(instruction: npu.Instruction, reads: Sequence[Array], result: Array) -> bool:
    """Whether finite operands and constants gave an FP16 infinity among the bytes of `result`."""
    if not isinstance(instruction, npu.Drain | npu.Pool | npu.Lrn | npu.Vector):
        return False
    if instruction.dtype is not DType.F16 or not np.isinf(result.view(np.float16)).any():
        return False
    if isinstance(instruction, npu.Drain):
        operands = [(reads[0], instruction.sums_dtype)]
        operands += [(reads[2], instruction.residual_dtype)] if instruction.residual else []
    elif isinstance(instruction, npu.Vector):
        constants = (step.value for step in instruction.steps if step.opcode in _CONSTANTS)
        if any(np.isinf(value or 0) for value in constants):
            return False
        operands = zip(reads, instruction.input_dtypes, strict=False)
    else:
        operands = [(reads[0], instruction.input_dtype)]
    return all(np.isfinite(data.view(dtype.numpy)).all() for data, dtype in operands)
