"""What each instruction computes, from the bytes that it reads to the values that it writes.

Operands come in the order of the instruction's `accesses`, each with a leading axis of passes.
Those in weight SRAM have one row. No result is a view of an operand.
"""

from collections.abc import Sequence
from math import prod

import numpy as np

from ...dialects import arithmetic, npu, windows
from ...dialects.arithmetic import Array, DType
from ...targets import Target
from .vector_engine import run_vector


def execute(instruction: npu.Instruction, reads: Sequence[Array], target: Target) -> list[Array]:
    match instruction:
        case npu.Mac():
            return [_multiply(instruction, *reads)]
        case npu.Drain():
            return [_drain(instruction, *reads)]
        case npu.LoadWeight() if instruction.compressed:
            return [_expand(reads[0][0], prod(instruction.shape))]
        case npu.LoadAct() | npu.LoadWeight() | npu.Store() | npu.Move():
            return [reads[0].copy()]
        case npu.Pool():
            return [_pool(instruction, reads[0])]
        case npu.Lrn():
            return [_normalize(instruction, reads[0])]
        case npu.Lookup():
            return [arithmetic.look_up(reads[1][0], reads[0])]
        case npu.Fill():
            value = arithmetic.convert(np.array([instruction.value]), instruction.dtype)
            return [np.tile(value, prod(instruction.shape) // value.itemsize)]
        case npu.Vector():
            return [data.copy() for data in run_vector(instruction, reads, target)]
        case _:
            return []


def overflowed(instruction: npu.Instruction, reads: Sequence[Array], result: Array) -> bool:
    """Whether finite operands gave an FP16 infinity among the bytes of `result`."""
    if not isinstance(instruction, npu.Drain | npu.Pool | npu.Lrn | npu.Vector):
        return False
    if instruction.dtype is not DType.F16 or not np.isinf(result.view(np.float16)).any():
        return False
    if isinstance(instruction, npu.Drain):
        operands = [(reads[0], instruction.sums_dtype)]
        operands += [(reads[2], instruction.residual_dtype)] if instruction.residual else []
    elif isinstance(instruction, npu.Vector):
        operands = zip(reads, instruction.input_dtypes, strict=True)
    else:
        operands = [(reads[0], instruction.input_dtype)]
    return all(np.isfinite(data.view(dtype.numpy)).all() for data, dtype in operands)


def _typed(data: Array, shape: tuple[int, ...], dtype: DType) -> Array:
    return data.view(dtype.numpy).reshape(len(data), *shape)


def _expand(packed: Array, size: int) -> Array:
    mask_bytes = -(-size // 8)
    present = np.unpackbits(packed[:mask_bytes], count=size, bitorder="little").view(np.bool_)
    (positions,) = present.nonzero()
    if mask_bytes + len(positions) > len(packed):
        raise ValueError("the mask of the compressed weights names more bytes than follow it")
    expanded = np.zeros(size, np.uint8)
    expanded[positions] = packed[mask_bytes : mask_bytes + len(positions)]
    return expanded


def _multiply(mac: npu.Mac, source: Array, weights: Array, earlier: Array | None = None) -> Array:
    convolve = windows.convolve if isinstance(mac, npu.Conv) else windows.convolve_depthwise
    x = _typed(source, mac.extent, mac.dtype)
    (kernel,) = _typed(weights, mac.weight_shape, mac.dtype)
    if mac.dtype.is_integer:
        sums = convolve(x, kernel, mac.window, mac.size, mac.pad_value)
    else:  # BLAS orders a sum by the shape of the product, and no pass may depend on the others
        kernel = kernel.astype(np.float32)
        sums = np.stack([convolve(one, kernel, mac.window, mac.size, mac.pad_value) for one in x])
    if earlier is not None:
        sums += earlier.view(sums.dtype).reshape(sums.shape)
    return sums


def _drain(drain: npu.Drain, source: Array, parameters: Array, *others: Array) -> Array:
    sums = _typed(source, drain.extent, drain.sums_dtype)
    words = parameters.view(np.int32).reshape(-1, 2)
    bias, multipliers = words[:, 0].view(sums.dtype), arithmetic.unpack_multipliers(words[:, 1])
    residual = _typed(others[0], drain.extent, drain.residual_dtype) if drain.residual else None
    table = others[-1][0].view(np.int8) if drain.table else None
    return arithmetic.write_back(
        sums, bias, multipliers.astype(np.float32), drain.write_back, drain.dtype, residual, table
    )


def _pool(pool: npu.Pool, source: Array) -> Array:
    x = _typed(source, pool.extent, pool.input_dtype)
    return windows.pool(
        x, pool.kind, pool.window, pool.size, pool.rescale, pool.dtype, pool.zero_point
    )


def _normalize(lrn: npu.Lrn, source: Array) -> Array:
    x = _typed(source, lrn.extent, lrn.input_dtype)
    return windows.normalize(x, lrn.rule, lrn.source, lrn.result, lrn.dtype)
