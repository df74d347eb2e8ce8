"""The `star` dialect. An op's syntax, verifier and interpreter all come from its kernel class."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.ir import Dialect
from xdsl.utils.exceptions import VerifyException

from npuc.dialects import nn


@dataclass(frozen=True)
class StarRelu(nn.Kernel):
    """`scale * relu(x) ** 2 + bias`."""

    mnemonic = "relu"
    scale: float = 1.0
    bias: float = 0.0

    def check(self, operands: Sequence[nn.Tensor], result: nn.Tensor) -> None:
        if [x.shape for x in operands] != [result.shape]:
            raise VerifyException("expected one operand of the result's shape")

    def evaluate(self, operands: Sequence[np.ndarray], result: nn.Tensor) -> np.ndarray:
        return self.scale * np.maximum(operands[0], 0) ** 2 + self.bias


StarReluOp = nn.define_op(StarRelu, dialect="star")
STAR = Dialect("star", [StarReluOp], [StarReluOp.ATTRIBUTE])
