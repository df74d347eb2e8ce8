"""What an operator's function works with: its operands and options, and a way to add ONNX nodes."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import onnx
from onnx import helper

from ...backend.tflite.flatbuffer import Operator, Tensor
from ...dialects.arithmetic import Array
from ...errors import Error
from ..folding import can_fold, fold
from ..node import Node
from ..values import CODES, Value, check_size, constant
from .reader import names_in

OPSETS = {"": 21}

T = TypeVar("T")
Operand = Value | Array | list[int] | float | None
Speller = Callable[["Spelling"], Value | Sequence[Value]]

BUILTINS: dict[str, Speller] = {}
# Nodes that only serve another, which then gets the operator's own name.
_ASIDE = ("QuantizeLinear", "DequantizeLinear", "Transpose", "Reshape", "Cast")


class Refused(Error):
    """The operator is sound, but has no spelling."""


def builtin(*codes: str) -> Callable[[Speller], Speller]:
    """Registers the function that spells these operators. Its docstring is the manual's entry."""

    def register(speller: Speller) -> Speller:
        BUILTINS.update(dict.fromkeys(codes, speller))
        return speller

    return register


class Network:
    """The nodes so far. `stored` has each tensor's value, and `real` what its codes stand for."""

    def __init__(self, taken: set[str]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[Value] = []
        self.stored: dict[Tensor, Value] = {}
        self.real: dict[Tensor, Value] = {}
        self._taken, self._counts = taken, dict[str, int]()

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._counts[stem] = self._counts.get(stem, 0) + 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name


def is_quantized(tensor: Tensor) -> bool:
    return bool(tensor.scales) and np.dtype(tensor.dtype) in CODES


class Spelling:
    """One operator on its way. Shapes are known, since arithmetic on them is done at once."""

    def __init__(self, network: Network, name: str, operator: Operator) -> None:
        self.network, self.name, self.operator = network, name, operator
        self.code = operator.code
        self._nodes: list[onnx.NodeProto] = []
        self._made: set[Value] = set()

    def option(self, name: str, default: T = 0) -> T:
        found: Any = self.operator.options.get(name, default)
        return found

    def choice(self, name: str, enum: str) -> str:
        return names_in(enum)[self.option(name)]

    def tensor(self, position: int) -> Tensor:
        if not self.has(position):
            raise Error(f"its input {position} is missing")
        return self.operator.inputs[position]  # pyright: ignore[reportReturnType]

    def has(self, position: int) -> bool:
        return any(self.operator.inputs[position : position + 1])

    def stored(self, position: int) -> Value:
        """An input as the file holds it, in codes if it is quantized."""
        tensor = self.tensor(position)
        return self.network.stored[tensor] if tensor.data is None else constant(tensor.data)

    def real(self, position: int, axes: Sequence[int] = ()) -> Value:
        """An input's real values, transposed by any `axes`."""
        tensor, x = self.tensor(position), self.stored(position)
        if x.is_constant:
            axis = list(axes).index(tensor.axis) if axes and tensor.scales[1:] else tensor.axis
            x = constant(x.array.transpose(axes)) if axes else x
            return self._convert("DequantizeLinear", x, tensor, axis) if is_quantized(tensor) else x
        x = self.network.real.get(tensor, x)
        return self.add("Transpose", x, perm=axes) if axes else x

    def array(self, position: int) -> Array:
        if not (x := self.stored(position)).is_constant:
            raise Refused(f"its input {self.tensor(position).name!r} must be constant")
        return x.array

    def integers(self, position: int) -> list[int]:
        return self.array(position).astype(np.int64).reshape(-1).tolist()

    def add(self, op_type: str, *operands: Operand, **attributes: Any) -> Value:
        return self.add_many(1, op_type, *operands, **attributes)[0]

    def add_many(
        self, count: int, op_type: str, *operands: Operand, **attributes: Any
    ) -> list[Value]:
        """A node's `count` results. A list is INT64, and a number takes its neighbour's type."""
        dtype = [x.dtype for x in operands if isinstance(x, Value)][-1]
        values = [x if x is None else self._operand(x, dtype) for x in operands]
        names = [self.network.fresh(f"{self.name}/{op_type}") for _ in range(count)]
        reads = [x.name if x else "" for x in values]
        proto = helper.make_node(op_type, reads, names, names[0], **attributes)
        node = Node(proto, OPSETS, {x.name: x for x in values if x})
        results = [node.inferred[name] for name in names]
        for result in results:
            check_size(result.shape)
            if min(result.shape, default=0) < 0:
                raise Error(f"its result has no shape, from {[list(x.shape) for x in node.inputs]}")
        if all(x.dtype.kind in "ib" and x.size <= 64 for x in results) and can_fold(node):
            return fold(node)
        for name, result in zip(names, results, strict=True):
            result.name = name
        self._nodes.append(proto)
        self._made.update(results)
        return results

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        if tuple(shape) == x.shape:
            return x
        if (
            result := self.add("Reshape", x, list(shape), allowzero=int(0 in shape))
        ).size != x.size:
            raise Error(f"a tensor of shape {list(x.shape)} cannot take the shape {list(shape)}")
        return result

    def cast(self, x: Value, dtype: Any) -> Value:
        wanted = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return x if x.dtype == dtype else self.add("Cast", x, to=wanted)

    def _operand(self, x: Value | Array | list[int] | float, dtype: np.dtype[Any]) -> Value:
        if not isinstance(x, Value):
            kind = np.int64 if isinstance(x, list) else getattr(x, "dtype", dtype)
            x = constant(np.asarray(x, kind))
        if not x.name:
            x.name = self.network.fresh(f"{self.name}/constant")
            self.network.constants.append(x)
        return x

    def _convert(self, op_type: str, x: Value, tensor: Tensor, axis: int) -> Value:
        scales = np.array(tensor.scales, np.float32)
        zeros = np.broadcast_to(np.array(tensor.zero_points, tensor.dtype), scales.shape)
        if len(scales) == 1:
            return self.add(op_type, x, scales.reshape(()), zeros.reshape(()))
        if x.shape[axis] != len(scales):
            raise Error(f"{tensor.name!r} has {len(scales)} scales for {x.shape[axis]} channels")
        return self.add(op_type, x, scales, zeros, axis=axis)

    def define(self, tensor: Tensor, x: Value) -> None:
        """Makes `x`, real values or codes, the value of `tensor`, under its name."""
        dtype = np.dtype(tensor.dtype)
        if is_quantized(tensor) and x.is_float:
            x = self._convert("QuantizeLinear", x, tensor, tensor.axis)
        elif x.dtype == np.int64 and dtype.kind == "i":  # ONNX has no other type for an index
            x = self.cast(x, dtype)
        if x.dtype != dtype:
            raise Error(f"it gives {x.dtype}, but its result {tensor.name!r} is {dtype}")
        if x.is_constant:
            x = constant(x.array)
            self.network.constants.append(x)
        elif x not in self._made and x.name != tensor.name:
            x = self.add("Identity", x)
        for names in (names for node in self._nodes for names in (node.input, node.output)):
            names[:] = [tensor.name if name and name == x.name else name for name in names]
        self._made.discard(x)
        x.name, self.network.stored[tensor] = tensor.name, x
        if is_quantized(tensor) and not x.is_constant:
            self.network.real[tensor] = self._convert("DequantizeLinear", x, tensor, tensor.axis)

    def finish(self) -> None:
        if self._nodes:
            min(self._nodes, key=lambda node: node.op_type in _ASIDE).name = self.name
        self.network.nodes += self._nodes
