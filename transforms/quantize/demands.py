"""What a back end's constraints leave calibration no choice in."""

from collections.abc import Mapping

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ...dialects import nn
from ...dialects.arithmetic import Array
from ...dialects.nn.rewriting import users
from ..nn.defer_softmax import is_exponentials
from ..nn.forms import form_of_op
from .graph import is_join, keeps_values, kernel_ops, model_ports, tensors

Grids = Mapping[SSAValue, nn.Quantization]

POWERS = nn.Quantization(1 / 254, -127)  # one pass cancels this zero point, and -128 takes two


def without_gains(module: ModuleOp, classes: Mapping[SSAValue, Array]) -> list[SSAValue]:
    """The tensors whose gain must be 1, since nothing could undo another."""
    allowed = nn.constraints_of(module)
    if not allowed.scaling:
        return [value for value, labels in classes.items() if (labels == labels[0]).all()]
    return [*(model_ports(module) if allowed.native_io else ()), *filter(is_exponentials, classes)]


def fixed_grids(module: ModuleOp) -> Grids:
    """Those of the functions that have one, and of the moves of such values alone."""
    by_function = {entry.function: entry.grid for entry in nn.constraints_of(module).fixed}
    grids = dict.fromkeys(filter(is_exponentials, tensors(module)), POWERS)
    for op in kernel_ops(module) if by_function else ():
        grid = (form := form_of_op(op)) and by_function.get(form.name)
        if keeps_values(op.kernel) and len(found := set(map(grids.get, op.inputs))) == 1:
            grid = found.pop()
        if grid:
            grids[op.result] = grid
    # A fill may lie beyond the grid.
    for op in kernel_ops(module) if grids else ():
        if isinstance(op.kernel, nn.Move) and op.kernel.fill:
            _forget(op.result, grids)
    return grids


def _forget(value: SSAValue, grids: dict[SSAValue, nn.Quantization]) -> None:
    if grids.pop(value, None) and isinstance(op := value.owner, nn.KernelOp):
        for operand in op.inputs if keeps_values(op.kernel) else ():
            _forget(operand, grids)


def joined_apart(grids: Grids) -> list[SSAValue]:
    """The tensors of a fixed grid that a join puts beside other values."""
    return [
        value
        for value in grids
        if any(is_join(op) and op.results[0] not in grids for op in users(value))
    ]


def span(grid: nn.Quantization, symmetric: bool) -> tuple[float, float]:
    """The range that gives `grid`."""
    return (-128 + symmetric - grid.zero_point) * grid.scale, (127 - grid.zero_point) * grid.scale
