"""Puts off reshapes and transpositions until an operator needs them, so that most cancel.

`nn` has channels last, and ONNX's windows have them first. Each layer leaves its result as ONNX
made it, and element-wise work follows in that order.
"""

from dataclasses import dataclass, replace

from ...dialects import nn
from ..nn import strides
from ..nn.parts import Axes, inverse
from .graph import Graph, Tensor

CHANNELS_FIRST = (0, 3, 1, 2)


@dataclass(frozen=True)
class View:
    """A tensor of `shape`, whose values lie in `source` as the `factors` say."""

    source: Tensor
    factors: strides.View
    shape: nn.Shape

    @staticmethod
    def of(source: Tensor, order: Axes | None = None) -> "View":
        """The tensor that `source` is, with its axes in this `order`."""
        axes = inverse(order or range(len(source.shape)))
        shape = tuple(source.shape[axis] for axis in axes)
        return View(source, strides.transposed(source.shape, axes), shape)

    @property
    def order(self) -> Axes:
        """That in which its axes are stored, or else the nearest."""
        if len(self.source.shape) == 4 and self == View.of(self.source, CHANNELS_FIRST):
            return CHANNELS_FIRST
        if (groups := strides.by_axis(self.factors, self.shape)) is None:
            return tuple(range(len(self.shape)))
        innermost = [group[-1] if group else strides.Factor(1, 0) for group in groups]
        return inverse(strides.as_transposition(innermost)[1])

    def reshaped(self, shape: nn.Shape) -> "View":
        return replace(self, shape=shape)

    def transposed(self, graph: Graph, axes: Axes) -> "View":
        if (factors := strides.permute(self.factors, self.shape, axes)) is None:
            return View.of(self.stored(graph)).transposed(graph, axes)
        return View(self.source, factors, tuple(self.shape[axis] for axis in axes))

    def stored(self, graph: Graph, order: Axes | None = None) -> Tensor:
        """As a tensor of its own, with its axes in any `order`."""
        if order:
            return self.transposed(graph, order).stored(graph)
        x = self.source
        if len(self.factors) > 1:
            sizes, axes = self._as_transposition()
            x = _reshape(graph, x, sizes)
            if x.name in graph.constants:
                x = graph.constant(graph.constants[x.name].transpose(axes), x.grid)
            else:
                x = graph.moved("Transpose", x, shape=[sizes[axis] for axis in axes], perm=axes)
        return _reshape(graph, x, self.shape)

    def _as_transposition(self) -> tuple[nn.Shape, Axes]:
        """Of the source's own axes where that will do, which a runtime can cancel with its own."""
        shape = self.source.shape
        steps = {a: strides.transposed(shape, (a,))[0].stride for a, n in enumerate(shape) if n > 1}
        walked = iter([a for n, step in self.factors for a in steps if step <= steps[a] < n * step])
        axes = tuple(next(walked) if axis in steps else axis for axis in range(len(shape)))
        is_enough = strides.transposed(shape, axes) == self.factors
        return (shape, axes) if is_enough else strides.as_transposition(self.factors)


def _reshape(graph: Graph, x: Tensor, shape: nn.Shape) -> Tensor:
    if x.shape == shape:
        return x
    if x.name in graph.constants:
        return graph.constant(graph.constants[x.name].reshape(shape), x.grid)
    return graph.moved("Reshape", x, list(shape), shape=shape)
