"""Operators that rearrange values, and those that compute shapes."""

from itertools import chain
from math import ceil, prod

import numpy as np

from ...errors import Error
from ..values import Value, check_size, constant, positions
from .numbers import activated
from .spelling import Refused, Spelling, builtin


@builtin("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
def reshaping(op: Spelling) -> Value:
    """As Reshape."""
    x = op.real(0)
    if op.code == "EXPAND_DIMS":
        return op.add("Unsqueeze", x, op.integers(1))
    if op.code == "SQUEEZE":
        axes = [range(x.rank)[axis] for axis in op.option("SqueezeDims", list[int]())]
        kept = (n for axis, n in enumerate(x.shape) if (axis not in axes if axes else n != 1))
        return op.reshape(x, list(kept))
    if op.has(1) and op.stored(1).rank == 1:
        return op.reshape(x, op.integers(1))
    shape = op.option("NewShape", list[int]())
    return op.reshape(x, [] if shape == [0] else shape)  # as old files spell a scalar


@builtin("TRANSPOSE")
def transposition(op: Spelling) -> Value:
    """As ONNX's operator of the same meaning."""
    x = op.real(0)
    return op.add("Transpose", x, perm=[range(x.rank)[axis] for axis in op.integers(1)])


@builtin("CONCATENATION", "PACK")
def join(op: Spelling) -> Value:
    """As Concat. Parts on other grids are rounded to the result's."""
    parts, axis = map(op.real, range(len(op.operator.inputs))), op.option("Axis")
    if op.code == "PACK":
        parts = (op.add("Unsqueeze", part, [axis]) for part in parts)
    return activated(op, op.add("Concat", *parts, axis=axis))


@builtin("SPLIT", "SPLIT_V", "UNPACK")
def split(op: Spelling) -> list[Value]:
    """As Split."""
    x, count = op.real(int(op.code == "SPLIT")), len(op.operator.outputs)
    axis = op.option("Axis") if op.code == "UNPACK" else op.integers(2 * (op.code != "SPLIT"))[0]
    sizes = op.integers(1) if op.code == "SPLIT_V" else [x.shape[axis] // count] * count
    sizes = [x.shape[axis] - sum(sizes) - 1 if size == -1 else size for size in sizes]
    parts = op.add_many(count, "Split", x, sizes, axis=axis)
    return [op.add("Squeeze", part, [axis]) for part in parts] if op.code == "UNPACK" else parts


def _taken(op: Spelling, x: Value, spans: list[range]) -> Value:
    """A span that steps back past the first value ends at -1, which ONNX takes for the last."""
    starts, steps = [s.start if s else 0 for s in spans], [s.step for s in spans]
    ends = [(s.stop if s.stop >= 0 else -(2**62)) if s else 0 for s in spans]
    return op.add("Slice", x, starts, ends, list(range(x.rank)), steps)


@builtin("SLICE", "REVERSE_V2")
def slicing(op: Spelling) -> Value:
    """As Slice."""
    x = op.real(0)
    if op.code == "REVERSE_V2":
        axes = [range(x.rank)[axis] for axis in op.integers(1)]
        return _taken(op, x, [range(n)[:: -1 if a in axes else 1] for a, n in enumerate(x.shape)])
    places = list(zip(x.shape, op.integers(1), op.integers(2), strict=True))
    if not all(0 <= at <= at + max(count, 0) <= n for n, at, count in places):
        raise Error(f"it reaches outside its input of shape {list(x.shape)}")
    return _taken(op, x, [range(at, n if count < 0 else at + count) for n, at, count in places])


@builtin("STRIDED_SLICE")
def strided_slice(op: Spelling) -> Value:
    """As Slice, with all five masks."""
    x = op.real(0)
    entries = list(zip(*map(op.integers, (1, 2, 3)), strict=True))
    spans: list[range] = []
    shape: list[int] = []

    def masked(name: str, position: int) -> bool:
        return bool(op.option(f"{name}Mask") >> position & 1)

    def keep_whole(count: int) -> None:
        shape.extend(sizes := x.shape[len(spans) : len(spans) + count])
        spans.extend(map(range, sizes))

    for k, (begin, end, step) in enumerate(entries):
        if masked("Ellipsis", k):
            later = sum(not masked("NewAxis", j) for j in range(k + 1, len(entries)))
            keep_whole(x.rank - len(spans) - later)
        elif masked("NewAxis", k):
            shape.append(1)
        else:
            whole, first = range(x.shape[len(spans)]), None if masked("Begin", k) else begin
            if masked("ShrinkAxis", k):
                spans.append(range(at := whole[first or 0], at + 1))
                continue
            end += whole[first::step].start * op.option("Offset")
            spans.append(whole[first : None if masked("End", k) else end : step])
            shape.append(len(spans[-1]))
    keep_whole(x.rank)
    return op.reshape(_taken(op, x, spans), shape)


def _padded(op: Spelling, x: Value, pads: list[int], fill: Value | None = None) -> Value:
    """`pads` are those before and after the first axis, and then those of the next."""
    return op.add("Pad", x, pads[::2] + pads[1::2], fill) if any(pads) else x


@builtin("PAD", "PADV2")
def padding(op: Spelling) -> Value:
    """As Pad."""
    fill = op.reshape(op.real(2), ()) if op.has(2) else None
    return _padded(op, op.real(0), op.integers(1), fill)


@builtin("MIRROR_PAD")
def mirrored_padding(op: Spelling) -> Value:
    """As Gather, for both REFLECT and SYMMETRIC."""
    x, is_reflection = op.real(0), op.choice("Mode", "MirrorPadMode") == "REFLECT"
    for axis, pads in enumerate(op.array(1).reshape(x.rank, 2).tolist()):
        if any(pads):
            positions(x.shape[axis] + sum(pads))
            taken = np.pad(
                np.arange(x.shape[axis]), pads, "reflect" if is_reflection else "symmetric"
            )
            x = op.add("Gather", x, taken, axis=axis)
    return x


@builtin("SPACE_TO_BATCH_ND")
def space_to_batch(op: Spelling) -> Value:
    """As Pad or Slice, with Transpose."""
    x, block = op.real(0), op.integers(1)
    count = len(block)
    x = _padded(op, x, [0, 0, *op.integers(2), *[0, 0] * (x.rank - 1 - count)])
    sizes, rest = [n // b for n, b in zip(x.shape[1:], block, strict=False)], x.shape[1 + count :]
    x = op.reshape(x, (x.shape[0], *chain(*zip(sizes, block, strict=True)), prod(rest)))
    axes = (*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2))
    return op.reshape(op.add("Transpose", x, perm=axes), (x.shape[0] * prod(block), *sizes, *rest))


@builtin("BATCH_TO_SPACE_ND")
def batch_to_space(op: Spelling) -> Value:
    """As Pad or Slice, with Transpose."""
    x, block = op.real(0), op.integers(1)
    count, samples = len(block), x.shape[0] // prod(block)
    sizes, rest = x.shape[1 : 1 + count], x.shape[1 + count :]
    x = op.reshape(x, (*block, samples, *sizes, prod(rest)))
    axes = (count, *chain(*((count + 1 + k, k) for k in range(count))), 2 * count + 1)
    whole = (samples, *(n * b for n, b in zip(sizes, block, strict=True)), *rest)
    x = op.reshape(op.add("Transpose", x, perm=axes), whole)
    crops = [[0, 0], *op.array(2).reshape(count, 2).tolist(), *[[0, 0]] * len(rest)]
    return _taken(op, x, [range(a, n - b) for n, (a, b) in zip(whole, crops, strict=True)])


@builtin("GATHER", "GATHER_ND", "EMBEDDING_LOOKUP")
def gather(op: Spelling) -> Value:
    """As Gather or GatherND. With `batch_dims`, the axis must follow them."""
    table = int(op.code == "EMBEDDING_LOOKUP")
    own, result = op.tensor(table), op.operator.outputs[0]
    grids = {(t.dtype, *t.scales, *t.zero_points) for t in (own, result)}
    keeps_codes = own.data is not None and len(grids) == len(own.scales) == 1  # in less space
    x, indices = op.stored(table) if keeps_codes else op.real(table), op.stored(1 - table)
    axis, leading = range(x.rank)[op.option("Axis")], op.option("BatchDims")
    if op.code != "GATHER_ND" and not leading:
        return op.add("Gather", x, indices, axis=axis)
    if leading:
        if range(indices.rank)[leading] != axis:
            raise Refused("its axis does not follow its batch_dims")
        indices = op.add("Unsqueeze", indices, [-1])
    return op.add("GatherND", x, op.cast(indices, np.int64), batch_dims=axis)


@builtin("TILE", "BROADCAST_TO", "FILL")
def repetition(op: Spelling) -> Value:
    """As Tile or Expand."""
    data = int(op.code == "FILL")
    check_size(sizes := op.integers(1 - data))
    return op.add("Tile" if op.code == "TILE" else "Expand", op.real(data), sizes)


@builtin("SHAPE", "RANK", "ZEROS_LIKE", "RANGE", "BROADCAST_ARGS")
def known_at_once(op: Spelling) -> Value:
    """Computed at compile time."""
    x = op.stored(0)
    match op.code:
        case "ZEROS_LIKE":
            return constant(np.zeros(x.shape, op.real(0).dtype))
        case "RANGE":
            start, stop, step = (op.array(k).item() for k in range(3))
            counted = positions(max(ceil((stop - start) / step), 0))
            return constant((start + counted * step).astype(x.dtype))
        case "BROADCAST_ARGS":
            shape = np.broadcast_shapes(*(tuple(op.integers(k)) for k in (0, 1)))
            return constant(np.array(shape, np.int64))
        case _:
            return constant(np.array(x.shape if op.code == "SHAPE" else x.rank, np.int64))
