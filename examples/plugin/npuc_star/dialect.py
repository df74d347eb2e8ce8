"""The `star` dialect. An op's syntax follows from its definition."""

import numpy as np
from xdsl.ir import Dialect
from xdsl.irdl import irdl_op_definition, prop_def

from npuc.dialects.nn import FunctionOp
from npuc.dialects.syntax import NUMBER, number


@irdl_op_definition
class StarReluOp(FunctionOp):
    """`scale * relu(x) ** 2 + bias`."""

    name = "star.relu"
    scale = prop_def(NUMBER, default_value=number(1))
    bias = prop_def(NUMBER, default_value=number(0))

    def compute(self, x: np.ndarray) -> np.ndarray:
        return self.scale.value.data * np.maximum(x, 0) ** 2 + self.bias.value.data


STAR = Dialect("star", [StarReluOp])
