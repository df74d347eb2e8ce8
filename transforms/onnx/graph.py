"""An ONNX graph as it grows. Its operators work on real values, and codes lie between them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import inf, isclose
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from ...dialects import nn
from ...dialects.arithmetic import Array
from ...dialects.host import names_read

OPSET = 18  # what is written here means the same in every later one
FLOAT, HALF = np.dtype(np.float32), np.dtype(np.float16)

Grid = nn.Quantization
Clamp = tuple[float, float]


@dataclass(frozen=True)
class Tensor:
    """The zero point of a `grid` is that of INT8 codes, also where they are held as UINT8."""

    name: str
    shape: nn.Shape
    dtype: np.dtype[Any] = FLOAT
    grid: Grid | None = None


Operand = Tensor | list[int] | float | None


def as_codes(signed: ArrayLike, dtype: np.dtype[Any]) -> Array:
    return np.asarray(np.add(signed, 128 * (dtype == np.uint8), dtype=np.int16), dtype)


def span(grid: Grid) -> Clamp:
    return (-128 - grid.zero_point) * grid.scale, (127 - grid.zero_point) * grid.scale


class Graph:
    """`codes` is the type of its 8-bit activations. New nodes are called after `stem`."""

    def __init__(self, codes: np.dtype[Any], reserved: Iterable[str]) -> None:
        self.codes, self.stem = codes, ""
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, Array] = {}
        self._sources: dict[str, Tensor] = {}  # of the conversions that lose nothing
        self._made: dict[object, Tensor] = {}
        self._names, self._repeats = set(reserved), Counter[str]()

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._names:
            self._repeats[stem] += 1
            name = f"{stem}_{self._repeats[stem]}"
        self._names.add(name)
        return name

    def constant(self, data: Array, grid: Grid | None = None) -> Tensor:
        self.constants[name := self.fresh(f"{self.stem}/constant")] = data
        return Tensor(name, data.shape, data.dtype, grid)

    def _shared(self, data: Array) -> Tensor:
        key = data.dtype, data.shape, data.tobytes()
        return self._made.get(key) or self._made.setdefault(key, self.constant(data))

    def add(
        self,
        op_type: str,
        *operands: Operand,
        shape: Sequence[int] | None = None,
        dtype: np.dtype[Any] | None = None,
        grid: Grid | None = None,
        **attributes: Any,
    ) -> Tensor:
        """By default the result has the first operand's type, and the shape that all broadcast to.

        A list is a constant of INT64, and a number one of the first operand's type.
        """
        tensors = [x for x in operands if isinstance(x, Tensor)]
        names = [self._name_of(x, tensors[0].dtype) for x in operands]
        key = op_type, *names, repr(attributes)
        if key not in self._made:
            name = self.fresh(f"{self.stem}/{op_type}")
            self.nodes.append(helper.make_node(op_type, names, [name], name, **attributes))
            shape = np.broadcast_shapes(*(x.shape for x in tensors)) if shape is None else shape
            dtype = tensors[0].dtype if dtype is None else dtype
            self._made[key] = Tensor(name, tuple(map(int, shape)), dtype, grid)
        return self._made[key]

    def _name_of(self, x: Operand, dtype: np.dtype[Any]) -> str:
        if x is None or isinstance(x, Tensor):
            return x.name if x else ""
        return self._shared(np.array(x, np.int64 if isinstance(x, list) else dtype)).name

    def cast(self, x: Tensor, dtype: np.dtype[Any]) -> Tensor:
        for known in (x, self._sources.get(x.name)):
            if known and known.dtype == dtype and not known.grid:
                return known
        y = self.add("Cast", x, dtype=dtype, to=helper.np_dtype_to_tensor_dtype(dtype))
        if np.can_cast(x.dtype, dtype):
            self._sources[y.name] = x
        return y

    def _parameters(self, grid: Grid, dtype: np.dtype[Any]) -> list[Tensor]:
        values = np.array(grid.scale, FLOAT), as_codes(grid.zero_point, dtype)
        return list(map(self._shared, values))

    def real(self, x: Tensor) -> Tensor:
        if not x.grid:
            return x
        y = self.add("DequantizeLinear", x, *self._parameters(x.grid, x.dtype), dtype=FLOAT)
        self._sources[y.name] = x
        return y

    def rounded(self, x: Tensor, grid: Grid | None, dtype: np.dtype[Any] | None = None) -> Tensor:
        """Real values as codes, if there is a `grid`."""
        if not grid:
            return x
        dtype = self.codes if dtype is None else dtype
        if (source := self._sources.get(x.name)) and source.grid:
            if (source.grid, source.dtype) == (grid, dtype):
                return source
            # With nothing between them, onnxruntime merges two roundings into one of a new scale.
            x = self.add("Clip", x, *span(grid))
        return self.add("QuantizeLinear", x, *self._parameters(grid, dtype), dtype=dtype, grid=grid)

    def moved(
        self, op_type: str, *operands: Operand, shape: Sequence[int], **attributes: Any
    ) -> Tensor:
        """The result of an operator that keeps values, on the grid of its first operand."""
        reals = (self.real(x) if isinstance(x, Tensor) else x for x in operands)
        like = next(x for x in operands if isinstance(x, Tensor))
        y = self.add(op_type, *reals, shape=shape, **attributes)
        return self.rounded(y, like.grid, like.dtype)

    def scaled(self, x: Tensor, factor: float) -> Tensor:
        """A factor that is 1 but for the rounding of scales would only keep kernels from fusing."""
        return x if isclose(factor, 1, rel_tol=1e-5) else self.add("Mul", x, factor)

    def clamped(self, x: Tensor, clamp: Clamp, grid: Grid | None = None) -> Tensor:
        """Leaves out a limit that rounding to `grid` will set."""
        (low, high), (least, most) = clamp, span(grid) if grid else (-inf, inf)
        slack = grid.scale / 2 if grid else 0
        limits = [None if low <= least + slack else low, None if high >= most - slack else high]
        if limits == [None, None]:
            return x
        return self.add("Relu", x) if limits == [0, None] else self.add("Clip", x, *limits)

    def written_back(self, sums: Tensor, clamp: Clamp, grid: Grid | None) -> Tensor:
        """A product's result. Integer kernels fuse with no Relu or Clip that has an effect."""
        if grid:
            return self.rounded(
                self.clamped(self.real(self.rounded(sums, grid)), clamp, grid), grid
            )
        for op_type, limit in zip(("Max", "Min"), clamp, strict=True):
            sums = self.add(op_type, sums, limit) if abs(limit) < inf else sums
        return sums

    def needed(self, outputs: Iterable[str]) -> tuple[list[onnx.NodeProto], list[onnx.TensorProto]]:
        names, nodes = set(outputs), list[onnx.NodeProto]()
        for node in reversed(self.nodes):
            if names.intersection(node.output):
                names.update(names_read(node))
                nodes.append(node)
        stored = (numpy_helper.from_array(x, k) for k, x in self.constants.items() if k in names)
        return nodes[::-1], list(stored)
