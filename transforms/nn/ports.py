"""Changes to a segment's arguments and results, which the host makes up for at their ports."""

from dataclasses import dataclass, replace

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.rewriter import InsertPoint

from ...dialects import nn
from ...dialects.manifest import NpuStep, Port
from ...dialects.module import manifest_of, set_manifest
from ...dialects.nn import Shape, Tensor
from . import strides
from .parts import Axes, inverse
from .rewriting import (
    PERMUTED_LAYOUTS,
    Builder,
    annotate,
    nn_segments,
)


def _permuted(port: Port, shape: Shape, axes: Axes) -> Port | None:
    """The port whose device tensor is that of `port`, seen as `shape` and transposed."""
    view = strides.transposed(port.split, port.axes) if port.axes else None
    view = strides.permute(view or strides.transposed(shape, tuple(range(len(shape)))), shape, axes)
    if view is None:
        return None
    split, order = strides.as_transposition(view) if len(view) > 1 else ((), ())
    return replace(port, split=split, axes=order)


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

    def _permute_port(self, side: str, index: int, shape: Shape, axes: Axes) -> bool:
        if not (manifest := manifest_of(self.module)):
            return False
        steps = list(manifest.steps)
        for position, step in enumerate(steps):
            if isinstance(step, NpuStep) and step.segment == self.segment.sym_name.data:
                ports: list[Port] = list(getattr(step, side))
                if port := _permuted(ports[index], shape, axes):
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

    def reshape_argument(self, index: int, shape: Shape, layout: nn.Layout | None = None) -> None:
        tensor = Tensor.of(self.arguments[index])
        self._retype_argument(index, replace(tensor, shape=shape, layout=layout))

    def transpose_argument(self, index: int, axes: Axes) -> bool:
        """Has the argument arrive transposed, if its port can do that."""
        old = Tensor.of(self.arguments[index])
        if not self._permute_port("inputs", index, old.shape, axes):
            return False
        shape = tuple(old.shape[axis] for axis in axes)
        layout = PERMUTED_LAYOUTS.get((old.layout, axes))
        self._retype_argument(index, replace(old, shape=shape, layout=layout), inverse(axes))
        return True

    def transpose_result(self, index: int, shape: Shape, axes: Axes) -> bool:
        """Has the port expect a result seen as `shape` and transposed, if it can do that."""
        return self._permute_port("outputs", index, shape, axes)

    def set_result(self, index: int, value: SSAValue) -> None:
        """Returns `value`, which holds the values of the old result in some order, instead."""
        old = self.exit.operands[index].owner
        self.exit.operands[index] = value
        self.segment.update_function_type()
        if isinstance(old, nn.KernelOp):
            nodes = Builder(PatternRewriter(self.exit)).erase_unused([old])
            if isinstance(value.owner, nn.KernelOp):
                annotate(value.owner, nodes, old.origin.tensor)


def boundaries(module: ModuleOp) -> list[Boundary]:
    return [Boundary(module, segment) for segment in nn_segments(module)]
