"""Makes a segment take several samples at once, concatenated along axis 0 of every tensor.

The model is imported for one sample, and each kernel is then widened so that it treats the samples
apart. So they cannot mix, whatever the model does with its first axis.
"""

from collections.abc import Sequence
from dataclasses import replace

from ..dialects import nn
from ..dialects.nn import Shape, moves
from .values import Value, apply, broadcast, concatenate, reshape, take, upstream


def stacked(shape: Shape, copies: int) -> Shape:
    if copies == 1:
        return shape
    return (copies * shape[0], *shape[1:]) if shape else (copies,)


def widen_segment(
    arguments: Sequence[Value], results: Sequence[Value], copies: int
) -> tuple[list[Value], list[Value]]:
    """The arguments and results of the same segment for `copies` samples."""
    wide = {x: Value(stacked(x.shape, copies), grid=x.grid) for x in arguments}
    for value in upstream(results, lambda x: x not in wide and not x.is_constant):
        operands = [wide.get(x, x) for x in value.operands]
        wide[value] = result = _widen(value, operands, copies)
        origin = value.origin or nn.Origin()
        for made in upstream([result], lambda x: bool(x.kernel) and not x.origin):
            made.origin = nn.Origin(origin.nodes)
        result.origin = replace(origin, macs=origin.macs * copies)
    return [wide[x] for x in arguments], [wide[x] for x in results]


def _widen(value: Value, operands: list[Value], copies: int) -> Value:
    kernel, shape = value.kernel, stacked(value.shape, copies)
    assert kernel
    if not isinstance(kernel, nn.Map):  # which broadcasts its constants
        operands = [_repeated(x, copies) if x.is_constant else x for x in operands]
    one_row = all(x.shape[:1] in ((), (1,)) for x in (value, *value.operands))
    match kernel:
        case nn.Reshape() | nn.Product() | nn.Pool() | nn.Lrn() | nn.Custom() | nn.Scanning():
            return apply(kernel, operands, shape, grid=value.grid)
        case nn.Map() if one_row and kernel.axis != 0:
            return apply(kernel, operands, shape, grid=value.grid)
        case nn.Move() if one_row and all(piece.axes[0] == 0 for piece in kernel.pieces):
            pieces = (replace(p, runs=(moves.whole(copies), *p.runs[1:])) for p in kernel.pieces)
            return apply(replace(kernel, pieces=tuple(pieces)), operands, shape, grid=value.grid)
        case nn.Map() | nn.Move():
            lifted = [
                reshape(x, (-1, *one.shape))
                for x, one in zip(operands, value.operands, strict=True)
            ]
            kernel = _with_sample_axis(kernel, copies)
            return reshape(apply(kernel, lifted, (copies, *value.shape), grid=value.grid), shape)
        case _:  # a plug-in's kernel, of which nothing is known
            samples = ([_sample(x, k, copies) for x in operands] for k in range(copies))
            return concatenate([apply(kernel, xs, stacked(value.shape, 1)) for xs in samples], 0)


def _repeated(x: Value, copies: int) -> Value:
    return reshape(broadcast(x, (copies, *x.shape)), stacked(x.shape, copies))


def _sample(x: Value, index: int, copies: int) -> Value:
    rows = x.shape[0] // copies
    return take(x, {0: range(index * rows, (index + 1) * rows)})


def _with_sample_axis(kernel: nn.Map | nn.Move, copies: int) -> nn.Kernel:
    if isinstance(kernel, nn.Map):
        return replace(kernel, axis=None if kernel.axis is None else kernel.axis + 1)
    pieces = (
        nn.Piece(p.operand, (0, *(axis + 1 for axis in p.axes)), (moves.whole(copies), *p.runs))
        for p in kernel.pieces
    )
    return replace(kernel, pieces=tuple(pieces))
