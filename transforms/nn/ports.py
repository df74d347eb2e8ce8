"""Changes to a segment's arguments and results, which the host makes up for at their ports."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod

import numpy as np
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.rewriter import InsertPoint

from ...dialects import nn
from ...dialects.arithmetic import Array
from ...dialects.manifest import NpuStep, Port
from ...dialects.module import lookups_of, manifest_of, set_manifest
from ...dialects.nn import Shape, Tensor
from ...dialects.nn.rewriting import (
    Builder,
    annotate,
    nn_segments,
)
from . import strides
from .parts import Axes, inverse


def _view(port: Port) -> strides.View:
    """The device's tensor, as a view of the host's."""
    if port.axes:
        return strides.transposed(port.split, port.axes)
    return strides.transposed((prod(port.tensor.shape),), (0,))


def _permuted(port: Port, shape: Shape, axes: Axes) -> Port | None:
    """The port whose device tensor is that of `port`, seen as `shape` and transposed."""
    if (view := strides.permute(_view(port), shape, axes)) is None:
        return None
    split, order = strides.as_transposition(view) if len(view) > 1 else ((), ())
    return replace(port, split=split, axes=order)


@np.errstate(all="ignore")
def _normalized(port: Port, scale: Array, shift: Array, inner: int) -> Port | None:
    """The port that gives `scale * x + shift`, along the axis with `inner` values in each step."""
    shape, axis = port.tensor.shape, port.axis
    if np.ptp(scale) == np.ptp(shift) == 0:
        scale, shift = scale[:1], shift[:1]
    else:
        outer = prod(shape) // len(scale) // inner
        groups = strides.by_axis(_view(port), (outer, len(scale), inner))
        own = [[strides.Factor(size, prod(shape[a + 1 :]))] for a, size in enumerate(shape)]
        if not groups or groups[1] not in own:
            return None
        axis = own.index(groups[1])
        if axis != port.axis and len(port.scale + port.offset) > 2:
            return None
    numbers = np.broadcast_arrays(np.array(port.scale) / scale, port.offset * scale + shift)
    if not np.isfinite(np.array(numbers, np.float32)).all():
        return None
    divisors, offsets = (tuple(values.tolist()) for values in numbers)
    return replace(port, scale=divisors, offset=offsets, axis=axis)


@dataclass(frozen=True)
class Boundary:
    """A segment, seen from outside. Reshapes are free there; transpositions need a manifest."""

    module: ModuleOp
    segment: func.FuncOp

    @property
    def arguments(self) -> tuple[SSAValue, ...]:
        return self.segment.body.block.args

    @property
    def exit(self) -> func.ReturnOp:
        op = self.segment.get_return_op()
        assert op
        return op

    def _change_port(self, side: str, index: int, change: Callable[[Port], Port | None]) -> bool:
        """False if there is no port, or `change` declines. `side` is `inputs` or `outputs`."""
        if not (manifest := manifest_of(self.module)):
            return False
        steps = list(manifest.steps)
        for position, step in enumerate(steps):
            if isinstance(step, NpuStep) and step.segment == self.segment.sym_name.data:
                ports: list[Port] = list(getattr(step, side))
                if port := change(ports[index]):
                    ports[index] = port
                    steps[position] = replace(step, **{side: tuple(ports)})
                    set_manifest(self.module, replace(manifest, steps=tuple(steps)))
                    return True
        return False

    def _retype_argument(self, index: int, tensor: Tensor, axes: Axes | None = None) -> None:
        """Gives an argument a new type, and its users a transposition or reshape to the old."""
        block, old = self.segment.body.block, Tensor.of(self.arguments[index])
        rewriter = PatternRewriter(InsertPoint.at_start(block))
        argument = rewriter.replace_value_with_new_type(block.args[index], tensor.type)
        kernel = nn.moves.transpose(tensor.shape, axes) if axes else nn.Reshape()
        restored = Builder(rewriter).op(kernel, [argument], old)
        argument.replace_uses_with_if(restored, lambda use: use.operation is not restored.owner)
        self.segment.update_function_type()

    def reshape_argument(self, index: int, shape: Shape) -> None:
        self._retype_argument(index, Tensor.of(self.arguments[index]).with_shape(shape))

    def transpose_argument(self, index: int, axes: Axes) -> bool:
        """Has the argument arrive transposed, if its port can do that."""
        old = Tensor.of(self.arguments[index])

        def change(port: Port) -> Port | None:
            is_lookup = port.tensor.name in lookups_of(self.module)  # its rows arrive as stored
            return None if is_lookup else _permuted(port, old.shape, axes)

        if not self._change_port("inputs", index, change):
            return False
        shape = tuple(old.shape[axis] for axis in axes)
        self._retype_argument(index, old.with_shape(shape), inverse(axes))
        return True

    def normalize_argument(self, index: int, scale: Array, shift: Array, inner: int) -> bool:
        """Has a model's input arrive scaled and shifted for each channel, if its port can."""
        manifest = manifest_of(self.module)
        inputs = [signature.name for signature in manifest.inputs] if manifest else []

        def change(port: Port) -> Port | None:
            return _normalized(port, scale, shift, inner) if port.tensor.name in inputs else None

        return self._change_port("inputs", index, change)

    def transpose_result(self, index: int, shape: Shape, axes: Axes) -> bool:
        """Has the port expect a result seen as `shape` and transposed, if it can do that."""
        return self._change_port("outputs", index, lambda port: _permuted(port, shape, axes))

    def set_result(self, index: int, value: SSAValue) -> None:
        """Returns `value`, which holds the values of the old result in some order, instead."""
        old = self.exit.operands[index].owner
        self.exit.operands[index] = value
        self.segment.update_function_type()
        if isinstance(old, nn.KernelOp):
            Builder(PatternRewriter(self.exit)).erase_unused([old], [value.owner])
            if isinstance(value.owner, nn.KernelOp):
                annotate(value.owner, (), old.origin.tensor)


def boundaries(module: ModuleOp) -> list[Boundary]:
    return [Boundary(module, segment) for segment in nn_segments(module)]
