"""Does the work that follows a network's last convolutions in the layout of those."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter

from ...dialects import nn
from ...dialects.arithmetic import Array, DType
from ...dialects.calibration import FIRST_GRAPH
from ...dialects.nn import Shape, Tensor, moves
from ...dialects.nn.rewriting import (
    REARRANGING,
    Builder,
    apply_rules,
    constant_of,
    lanes_of,
    shape_of,
    users,
)
from ...dialects.windows import Window
from . import bodies, parts
from .expectations import expectation_on_array
from .fold_moves import with_outputs
from .hoist_over_joins import MANY_ROWS
from .ports import Boundary, boundaries
from .sheets import Rows, Scattered, Sheets

MOST_VALUES = 1 << 24  # in a tensor that is followed
MOST_STRETCHES = 32


def _computed(op: nn.KernelOp) -> list[SSAValue]:
    return [value for value in op.inputs if constant_of(value) is None]


def _can_follow(op: nn.KernelOp) -> bool:
    size = sum(Tensor.of(value).size for value in op.inputs)
    if op.tensor.dtype is not DType.F32 or max(size, op.tensor.size) > MOST_VALUES:
        return False
    match op.kernel:
        case nn.Move():
            is_plain = op.kernel.covers(op.tensor) and len(_computed(op)) == len(op.inputs)
            return is_plain and op.tensor.size <= size
        case nn.Conv(groups=1):
            *pixels, depth = shape_of(op.inputs[0])
            is_pointwise = op.kernel.window == Window() and (*pixels,) == op.tensor.shape[:-1]
            lanes = lanes_of(op.result)  # one that fills the array is as fast in any layout
            is_thin = depth <= lanes and op.tensor.shape[-1] < lanes // 2
            return is_pointwise and len(op.inputs) == 1 and is_thin
        case _:
            return isinstance(op.kernel, nn.Reshape) or bodies.is_plain(op)


def _keeps_pixels(op: nn.KernelOp) -> bool:
    if isinstance(op.kernel, nn.Move):
        return all(part.only_picks_channels for part in parts.of(op))
    return not isinstance(op.kernel, nn.Reshape)


def _decoder(boundary: Boundary) -> list[nn.KernelOp]:
    """The ops from where pixels leave their places, if nothing but such ops leads to the host."""
    ops = [op for op in boundary.segment.body.ops if isinstance(op, nn.KernelOp) and op.inputs]
    last: set[Operation] = {boundary.exit}
    for op in reversed(ops):
        if last.issuperset(users(op.result)) and _can_follow(op):
            last.add(op)
    found: dict[object, nn.KernelOp] = {}
    for op in ops:
        if op in last and (any(x.owner in found for x in op.inputs) or not _keeps_pixels(op)):
            found[op] = op
    return list(found.values())


def _as_rows(values: Array, domain: Shape, axis: int | None) -> Array:
    """A matrix with a row for each position in `domain`, but for `axis`."""
    if axis is None:
        return np.broadcast_to(values, domain).reshape(-1, 1)
    shape = (*domain[:axis], values.shape[axis], *domain[axis + 1 :])
    return np.moveaxis(np.broadcast_to(values, shape), axis, -1).reshape(-1, shape[axis])


def _without_repeats(values: Array) -> Array:
    for axis in range(values.ndim):
        first = values.take([0], axis)
        values = first if (values == first).all() else values
    return values


class _Decoding:
    """Builds each op again for each level. `places` say where the values of the old ones lie."""

    def __init__(self, build: Builder, heads: list[SSAValue]) -> None:
        self.build = build
        self.sheets = Sheets(build, max(prod(shape_of(head)[:-1]) for head in heads))
        self.places = {head: self.sheets.add(head) for head in heads}

    def follow(self, op: nn.KernelOp) -> None:
        if isinstance(op.kernel, REARRANGING):
            operands = [self.places[value] for value in op.inputs]
            self.places[op.result] = op.kernel.evaluate(
                operands, Tensor(op.tensor.shape, DType.I32)
            )
            return
        domain, shape = bodies.domain(op), op.tensor.shape
        axis = op.kernel.axis if isinstance(op.kernel, nn.Map) else len(domain) - 1
        arrays = (self.places[x] if (c := constant_of(x)) is None else c for x in op.inputs)
        matrices = {x: _as_rows(a, domain, axis) for x, a in zip(op.inputs, arrays, strict=True)}
        lead = matrices[max(_computed(op), key=lambda value: Tensor.of(value).size)]
        places = np.empty((len(lead), op.tensor.size // len(lead)), np.int32)
        for rows in self.sheets.rows(lead[:, 0]):
            origin = replace(op.origin, tensor="")
            origin = replace(origin, macs=origin.macs * rows.numbers.size // len(lead))
            sheet = self._on_level(op, rows, matrices, places.shape[1], origin)
            places[rows.numbers] = self.sheets.add(sheet).reshape(*rows.numbers.shape, -1)
        if axis is not None:
            places = np.moveaxis(places.reshape(*shape[:axis], *shape[axis + 1 :], -1), -1, axis)
        self.places[op.result] = places.reshape(shape)

    def _on_level(
        self,
        op: nn.KernelOp,
        rows: Rows,
        matrices: dict[SSAValue, Array],
        width: int,
        origin: nn.Origin,
    ) -> SSAValue:
        """The sheet in which `op` leaves `width` values for each of these rows."""
        (level, numbers), kernel, build = rows, op.kernel, self.build
        count, reduces = numbers.shape[1], isinstance(kernel, nn.Map) and kernel.axis is not None
        outer = (*level[:-1], level[-1] * count) if reduces else level

        def operand(value: SSAValue) -> SSAValue:
            taken = matrices[value][numbers].reshape(len(numbers), -1)
            if value not in self.places:
                return build.constant(_without_repeats(taken.reshape(*outer, -1)), value)
            if isinstance(kernel, nn.Map) and not reduces and np.ptp(taken[0]) == 0:
                taken = taken[:, :1] if (taken == taken[:, :1]).all() else taken
            sheet = self.sheets.gather(level, taken)
            return build.reshape(sheet, (*outer, taken.size // prod(outer)))

        if isinstance(kernel, nn.Conv):
            filters = np.tile(np.arange(width), count)
            kernel = replace(with_outputs(kernel, filters), groups=count)
        elif isinstance(kernel, nn.Map) and reduces:
            kernel = replace(kernel, axis=len(outer))
        result = op.tensor.with_shape((*outer, width if reduces else count * width))
        value = build.op(kernel, [*map(operand, op.inputs)], result, origin)
        return build.reshape(value, (*level, count * width))

    def assembled(self, old: SSAValue) -> SSAValue:
        """`old` as a transposition of rows that are joined from sheets."""
        places, sheets = self.places[old], self.sheets
        positions = (sheets.pixels(places), sheets.level_numbers(places))
        along = [
            axis
            for axis, size in enumerate(places.shape)
            if size == 1 or any((each != each.take([0], axis)).any() for each in positions)
        ]
        order = (*along, *(axis for axis in range(places.ndim) if axis not in along))
        places, images = places.transpose(order), sheets.levels[0][0]
        if (count := prod(places.shape[: len(along)])) % images:
            raise Scattered
        stretches = list(self._stretches(places.reshape(images, count // images, -1)))
        joined, shapes = stretches[0], [shape_of(stretch) for stretch in stretches]
        if len(stretches) > 1:
            result = Tensor.of(old).with_shape((images, count // images, shapes[0][-1]))
            joined = self.build.op(moves.concatenate(shapes, 1), stretches, result)
        return self.build.transpose(self.build.reshape(joined, places.shape), parts.inverse(order))

    def _stretches(self, places: Array) -> Iterator[SSAValue]:
        """Cuts `[images, rows, columns]` where the pixels start again."""
        sheets = self.sheets
        for _ in range(MOST_STRETCHES):
            images, left, columns = places.shape
            firsts = places[0, :, 0]
            levels = sheets.level_numbers(firsts)
            level = sheets.levels[int(levels[0])]
            in_pixel = np.argmin([*((sheets.pixels(firsts) == 0) & (levels == levels[0])), False])
            count = int(in_pixel) * prod(level[1:])
            if level[0] != images or not 0 < count <= left:
                break
            sheet = sheets.gather(level, places[:, :count].reshape(prod(level), -1))
            yield self.build.reshape(sheet, (images, count, columns))
            if count == left:
                return
            places = places[:, count:]
        raise Scattered


def _decode_in_place(boundary: Boundary) -> None:
    ops = _decoder(boundary)
    made: set[SSAValue] = {op.result for op in ops}
    heads = list(dict.fromkeys(x for op in ops for x in _computed(op) if x not in made))
    shapes = [shape_of(head) for head in heads]
    if any(len(shape) != 4 for shape in shapes) or not any(
        min(shape[1:3]) > 1 and prod(shape[1:3]) >= MANY_ROWS for shape in shapes
    ):
        return
    if any(isinstance(head.owner, nn.ScanningOp) for head in heads):  # its rows are time steps
        return
    if all(isinstance(op.kernel, REARRANGING) and len(op.inputs) == 1 for op in ops):
        return
    build = Builder(PatternRewriter(boundary.exit))
    try:
        decoding = _Decoding(build, heads)
        for op in ops:
            decoding.follow(op)
        results = {x: decoding.assembled(x) for x in boundary.exit.operands if x in made}
    except Scattered:
        results = {}
    for index, old in enumerate(boundary.exit.operands):
        if old in results:
            boundary.set_result(index, results[old])
    build.erase_unused(build.made)


@dataclass(frozen=True)
class DecodeInPlace(ModulePass):
    """Does a detector's decoding on each head's own image, and joins the heads last.

    Exporters flatten, transpose, join and split the heads, and then work on rows of anchors. The
    pass follows every value from its pixel and channel to the results, so it needs to know no
    spelling. If each step works within a pixel, the steps become maps and convolutions on picked
    channels, and constants such as anchors take the image's shape. What remains is one join of
    rows, and a transposition that the host makes.

    A softmax over a few bins that is only weighed and summed, as for the sides of a box, then goes
    to the array: a pool finds the largest bin, the exponential follows a product, where it can be a
    table, and one more product gives both sums.
    """

    name = "nn-decode-in-place"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if FIRST_GRAPH.get():
            return
        for boundary in boundaries(op):
            _decode_in_place(boundary)
        if nn.constraints_of(op).table:
            apply_rules(op, expectation_on_array, once=True)
