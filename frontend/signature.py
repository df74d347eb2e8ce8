"""Settles the shapes and fixed values of a model's inputs, and how many samples one pass takes."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np
import onnx
from numpy.typing import ArrayLike

from ..dialects.arithmetic import Array
from ..dialects.manifest import Signature
from ..errors import Error
from ..limits import MAX_BATCH
from ..samples.arrays import convert_values
from .node import value_of
from .values import VARYING, Value, check_size, constant

Shapes = Mapping[str, Sequence[int]]


def settle_inputs(
    inputs: Sequence[onnx.ValueInfoProto], given: Shapes, fixed: Mapping[str, ArrayLike]
) -> dict[str, Value]:
    """A symbol has the size that `given` has for it in any input, or else 1 on the first axis.

    An empty input, such as the cache of a decoder's first step, is a constant, as are the `fixed`.
    """
    declared = {value.name: value.type for value in inputs}
    symbols: dict[str, int] = {}
    for name in (*given, *fixed):
        if name not in declared:
            raise Error(f"has no input {name!r}; its inputs are {', '.join(map(repr, declared))}")
    arrays = {name: _numbers(name, content) for name, content in fixed.items()}
    given = {k: x.shape for k, x in arrays.items() if _gives_shape(x, declared[k])} | dict(given)
    for name, shape in given.items():
        dims = declared[name].tensor_type.shape.dim
        symbols |= {d.dim_param: n for d, n in zip(dims, shape, strict=False) if _is_symbol(d)}
    values = {name: _input(name, declared[name], given.get(name), symbols) for name in declared}
    return values | {name: _fixed(name, values[name], x) for name, x in arrays.items()}


def _numbers(name: str, content: ArrayLike) -> Array:
    with suppress(ValueError):  # ragged rows
        if (array := np.asarray(content)).dtype.kind in "fiub" and array.size:
            return array
    raise Error(f"--input-value needs a number for {name!r}, or one for each of its values")


def _gives_shape(content: Array, declared: onnx.TypeProto) -> bool:
    """Whether `content` settles sizes that the input leaves open."""
    shape = value_of(declared).shape
    return not declared.tensor_type.HasField("shape") or (
        len(shape) == content.ndim
        and all(size in (n, VARYING) for size, n in zip(shape, content.shape, strict=True))
    )


def _fixed(name: str, value: Value, content: Array) -> Value:
    if content.size not in (1, value.size):
        raise Error(
            f"the input {name!r} has the shape {list(value.shape)}, so --input-value takes "
            f"one number or {value.size:,}, not {content.size:,}"
        )
    held = convert_values(content, Signature(name, value.shape, value.dtype.name), "--input-value")
    return constant(np.resize(held, value.shape))


def _is_symbol(dim: onnx.TensorShapeProto.Dimension) -> bool:
    return dim.dim_param not in ("", "?")


def _input(
    name: str, declared: onnx.TypeProto, given: Sequence[int] | None, symbols: Mapping[str, int]
) -> Value:
    value = value_of(declared)
    if value.dtype.kind not in "fiub":
        raise Error(f"the input {name!r} is not a tensor of numbers")
    ranked, dims = declared.tensor_type.HasField("shape"), declared.tensor_type.shape.dim
    spelled = f"[{', '.join(repr(d.dim_param or d.dim_value or '?') for d in dims)}]"
    fixed = [size or VARYING for size in value.shape]  # some exporters write 0 for "any"
    if given is None and value.shape[:1] == (0,):
        raise Error(f"the input {name!r} is empty; give it a shape with --input-shape")
    if given is None:
        shape = [
            symbols.get(dim.dim_param, VARYING if axis else 1) if size == VARYING else size
            for axis, (dim, size) in enumerate(zip(dims, value.shape, strict=False))
        ]
        if VARYING in shape or not ranked:
            example = ",".join("SIZE" if size == VARYING else str(size) for size in shape)
            raise Error(
                f"the input {name!r} has no fixed shape{f' but {spelled}' if ranked else ''}; "
                f"give one with --input-shape {repr(name)[1:-1]}={example or 'SIZES'}"
            )
    else:
        shape = list(map(int, given))
        agrees = all(size in (n, VARYING) for size, n in zip(fixed, shape, strict=False))
        possible = min(shape, default=0) >= 0 and shape[:1] != [0]
        if not possible or (ranked and not (agrees and len(shape) == len(fixed))):
            raise Error(
                f"the input {name!r} has the shape {spelled}, which --input-shape cannot make "
                f"{shape}; it sets symbolic sizes, and --batch the number of samples"
            )
    check_size(shape)
    return (
        constant(np.zeros(shape, value.dtype)) if 0 in shape else Value(tuple(shape), value.dtype)
    )


def copies_for(batch: int, inputs: Mapping[str, Value]) -> int:
    """How many times one pass must hold the model's own tensors, to take `batch` samples."""
    if batch < 1:
        raise Error(f"--batch must be at least 1, not {batch}")
    own = next((value.shape[0] for value in inputs.values() if value.shape), 1)
    if own != 1 and batch not in (1, own):
        raise Error(f"takes {own} samples at once, so --batch {batch} does not apply to it")
    if own == 1 and batch > MAX_BATCH:
        raise Error(
            f"--batch {batch} exceeds the limit of {MAX_BATCH:,}; "
            "use a smaller one, since a run takes any number of samples"
        )
    return batch if own == 1 else 1
