"""Traces an output that is not finite to the layer where that began."""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ...dialects import nn
from ...dialects.arithmetic import Array
from ...simulator.interpreter import interpret
from ...transforms.quantize.graph import describe


def first_not_finite(module: ModuleOp, inputs: Mapping[str, Array]) -> nn.KernelOp | None:
    """The first op to make infinity of finite values, or NaN of any. Passing a mask on is fine."""
    found: list[nn.KernelOp] = []

    def see(op: nn.KernelOp, operands: Sequence[Array], result: Array) -> None:
        terms = op.kernel.body if isinstance(op.kernel, nn.Map) else ()
        given = [*operands, np.array([term.value for term in terms])]
        has_mask = isinstance(op.kernel, nn.Constant | nn.Move)
        has_mask = has_mask or any(np.isinf(x).any() for x in given)
        if np.isnan(result).any() or (np.isinf(result).any() and not has_mask):
            found.append(op)

    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        interpret(module, inputs, see)
    return next(iter(found), None)


def warn_of_culprit(module: ModuleOp, inputs: Mapping[str, Array]) -> None:
    """For a calibration sample that the float `module` takes to an output that is not finite."""
    if op := first_not_finite(module, inputs):
        warnings.warn(
            f"{describe(op)} gives NaN or infinity on the calibration data, and an output is "
            "not finite; check the data and their preprocessing",
            stacklevel=1,
        )
