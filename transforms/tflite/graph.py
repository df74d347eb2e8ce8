"""A TFLite graph as it grows, and the steps that several patterns take."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from xdsl.ir import SSAValue

from ...backend.tflite.flatbuffer import Operator, Tensor
from ...dialects import nn
from ...dialects.arithmetic import Array

Grid = nn.Quantization
Clamp = tuple[float, float]

FLOAT = "float32"
ORIGINAL = "export the float model that it was made from, with --calib"

# Each operator that is ever written: the table of its options, and its first version with INT8.
OPERATORS = {
    "ABS": ("AbsOptions", 2),
    "ADD": ("AddOptions", 2),
    "AVERAGE_POOL_2D": ("Pool2DOptions", 2),
    "BATCH_MATMUL": ("BatchMatMulOptions", 2),
    "CAST": ("", 1),
    "CONCATENATION": ("ConcatenationOptions", 2),
    "CONV_2D": ("Conv2DOptions", 3),
    "DEPTHWISE_CONV_2D": ("DepthwiseConv2DOptions", 3),
    "DEQUANTIZE": ("", 2),
    "ELU": ("", 1),
    "GATHER": ("GatherOptions", 2),
    "HARD_SWISH": ("", 1),
    "LEAKY_RELU": ("LeakyReluOptions", 2),
    "LOGISTIC": ("", 2),
    "MAXIMUM": ("", 2),
    "MAX_POOL_2D": ("Pool2DOptions", 2),
    "MEAN": ("ReducerOptions", 2),
    "MINIMUM": ("", 2),
    "MUL": ("MulOptions", 2),
    "PAD": ("", 2),
    "PADV2": ("", 2),
    "QUANTIZE": ("", 1),
    "REDUCE_MAX": ("ReducerOptions", 2),
    "REDUCE_MIN": ("ReducerOptions", 2),
    "RELU": ("", 2),
    "RELU6": ("", 2),
    "RESHAPE": ("ReshapeOptions", 1),
    "RESIZE_NEAREST_NEIGHBOR": ("ResizeNearestNeighborOptions", 3),
    "RSQRT": ("", 2),
    "SOFTMAX": ("SoftmaxOptions", 2),
    "STRIDED_SLICE": ("StridedSliceOptions", 2),
    "SUB": ("SubOptions", 2),
    "SUM": ("ReducerOptions", 2),
    "TANH": ("", 2),
    "TRANSPOSE": ("", 2),
}
FIXED = {"softmax": Grid(1 / 256, -128), "logistic": Grid(1 / 256, -128), "tanh": Grid(1 / 128)}
# What a fused activation limits its result to, in the order of the schema's numbers.
ACTIVATIONS = {
    "NONE": (-np.inf, np.inf),
    "RELU": (0, np.inf),
    "RELU_N1_TO_1": (-1, 1),
    "RELU6": (0, 6),
}


def grid_of(x: Tensor) -> Grid:
    return Grid(x.scales[0], x.zero_points[0])


def codes(shape: Sequence[int], grid: Grid, data: Array | None = None) -> Tensor:
    return Tensor("", tuple(shape), np.int8, [grid.scale], [grid.zero_point], data=data)


def shaped(x: Tensor, shape: Sequence[int]) -> Tensor:
    return replace(x, name="", shape=tuple(map(int, shape)), data=None)


def integers(values: ArrayLike) -> Tensor:
    data = np.asarray(values, np.int32)
    return Tensor("", data.shape, np.int32, data=data)


def limits(clamp: Clamp, grid: Grid) -> Clamp:
    """The codes of two real values."""
    low, high = (np.rint(np.array(clamp) / grid.scale) + grid.zero_point).clip(-128, 127).tolist()
    return low, high


class Graph:
    """`values` has the tensor of each `nn` value. New tensors are called after `stem`."""

    def __init__(self, reserved: Sequence[str]) -> None:
        self.values: dict[SSAValue, Tensor] = {}
        self.makers: dict[Tensor, Operator] = {}
        self.stem = ""
        self._names, self._repeats = set(reserved), Counter[str]()

    def add(self, code: str, inputs: Sequence[Tensor], result: Tensor, **options: Any) -> Tensor:
        table, version = OPERATORS[code]
        self.makers[result] = Operator(code, inputs, [result], table, options, version)
        for tensor in (result, *inputs):
            while not tensor.name:
                self._repeats[self.stem] += 1
                name = f"{self.stem}/{self._repeats[self.stem]}"
                tensor.name = "" if name in self._names else name
                self._names.add(name)
        return result

    def define(self, value: SSAValue, tensor: Tensor, name: str) -> None:
        """A layer's tensor takes the `name` that calibration tables know it by, if that is free."""
        self.values[value] = tensor
        if name and name not in self._names and tensor.name.startswith(f"{name}/"):
            self._names.add(name)
            tensor.name = name

    def operators(self, outputs: Sequence[Tensor]) -> list[Operator]:
        """Those that `outputs` need, in order."""
        needed = set[Tensor | None](outputs)
        for tensor, maker in reversed(self.makers.items()):
            needed.update(maker.inputs if tensor in needed else ())
        return [maker for tensor, maker in self.makers.items() if tensor in needed]

    def sources(self, x: Tensor, code: str) -> list[Tensor]:
        """What `x` is made of, if it is made by such an operator."""
        maker = self.makers.get(x)
        return list(filter(None, maker.inputs)) if maker and maker.code == code else []

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        if tuple(x.shape) != tuple(shape):
            x = (self.sources(x, "RESHAPE") or [x])[0]
        return x if tuple(x.shape) == tuple(shape) else self.copy(x, shape)

    def copy(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        result = shaped(x, shape)
        return self.add("RESHAPE", [x, integers(shape)], result, NewShape=result.shape)

    def requantize(self, x: Tensor, grid: Grid) -> Tensor:
        if grid_of(x) == grid:
            return x
        if x.data is not None:
            real = (x.data.astype(np.float64) - x.zero_points[0]) * x.scales[0]
            return codes(
                x.shape, grid, (np.rint(real / grid.scale) + grid.zero_point).clip(-128, 127)
            )
        return self.add("QUANTIZE", [x], codes(x.shape, grid))

    def clamped(
        self, code: str, inputs: Sequence[Tensor], result: Tensor, clamp: Clamp, **options: Any
    ) -> Tensor:
        """An operator whose result is limited to two codes, by its activation if one does that."""
        name = _activation(clamp, grid_of(result))
        number = list(ACTIVATIONS).index(name or "NONE")
        self.add(code, inputs, result, FusedActivationFunction=number, **options)
        return result if name else self.clamp(result, clamp)

    def clamp(self, x: Tensor, clamp: Clamp) -> Tensor:
        if (name := _activation(clamp, grid_of(x))) in ("RELU", "RELU6"):
            return self.add(name, [x], shaped(x, x.shape))
        for code, limit in (("MAXIMUM", max(clamp[0], -128)), ("MINIMUM", min(clamp[1], 127))):
            if limit != (-128 if code == "MAXIMUM" else 127):
                bound = codes((1,) * len(x.shape), grid_of(x), np.array(limit))
                x = self.add(code, [x, bound], shaped(x, x.shape))
        return x


def _activation(clamp: Clamp, grid: Grid) -> str | None:
    wanted = max(clamp[0], -128), min(clamp[1], 127)
    return next((name for name, real in ACTIVATIONS.items() if limits(real, grid) == wanted), None)
