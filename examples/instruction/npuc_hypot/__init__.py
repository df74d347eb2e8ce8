"""Adds an instruction for `sqrt(a * a + b * b)` to the NPU, and the ONNX operator that uses it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import TensorType
from xdsl.ir import Dialect
from xdsl.irdl import irdl_op_definition, operand_def
from xdsl.universe import Universe

from npuc.dialects.arithmetic import Rescale
from npuc.dialects.nn import KernelOp
from npuc.dialects.npu import (
    Access,
    Engine,
    Instruction,
    Timing,
    attributes_of,
    define_instruction,
    feature_map,
    typed,
)
from npuc.dialects.npu.fields import Act, Size, ValueType
from npuc.frontend import Node, Value, apply, operator
from npuc.targets import Target
from npuc.transforms.tile import Tile, selects

LANES = 16  # results in a cycle


@irdl_op_definition
class MagnitudeOp(KernelOp):
    """What is computed, on whole tensors. Calibration and the interpreters call `compute`."""

    name = "hypot.magnitude"
    a = operand_def(TensorType)
    b = operand_def(TensorType)

    def compute(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.hypot(a, b)


@operator("Hypot", domain="com.example")
def import_hypot(node: Node) -> Value:
    return apply(MagnitudeOp, node.inputs, np.broadcast_shapes(*(x.shape for x in node.inputs)))


@dataclass(frozen=True)
class Hypot(Instruction):
    """The op, its syntax and its encoding derive from these fields. Triples are a, b and output."""

    mnemonic = "hypot"
    ENGINE = Engine.VECTOR
    OPCODE = 0x4859
    a: Act
    b: Act
    output: Act
    extent: tuple[Size, Size, Size]  # rows, columns, channels
    dtypes: tuple[ValueType, ValueType, ValueType]
    rescales: tuple[Rescale, Rescale, Rescale]

    def accesses(self, target: Target) -> tuple[Access, ...]:
        return (
            feature_map(target, self.a, self.extent, self.dtypes[0]),
            feature_map(target, self.b, self.extent, self.dtypes[1]),
            feature_map(target, self.output, self.extent, self.dtypes[2], writes=True),
        )

    def timing(self, target: Target) -> Timing:
        rows, columns, channels = self.extent
        return Timing(target.engines.startup_cycles + rows * columns * -(-channels // LANES))

    def values(self, reads: Sequence[np.ndarray], target: Target) -> Sequence[np.ndarray]:
        a, b = (
            self.rescales[k].to_real(typed(reads[k], self.extent, self.dtypes[k])) for k in (0, 1)
        )
        return [self.rescales[2].to_stored(np.hypot(a, b), self.dtypes[2])]


@selects(MagnitudeOp)
def select_hypot(tile: Tile) -> Iterator[Instruction]:
    """The planner has cut the tiles by the instruction's `timing`, and their buffers are placed."""
    yield Hypot(tile.input(0), tile.input(1), tile.output, tile.extent, tile.dtypes, tile.rescales)


HYPOT = Dialect("hypot", [MagnitudeOp, define_instruction(Hypot, "hypot")], attributes_of("hypot"))
UNIVERSE = Universe(all_dialects={HYPOT.name: lambda: HYPOT})
