"""Takes a graph node by node: folds it, imports it for the NPU, or leaves it to the host."""

import warnings
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Mapping, Set
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ..dialects import nn
from ..dialects.host import names_read
from ..errors import Error
from ..limits import MAX_FOLDED_BYTES
from .dynamic import with_float_products
from .exactness import exact_names, without_rounding
from .folding import can_fold, fold, fold_by_plug_in, folded_outputs
from .graph import Graph, inline_branch
from .host_models import host_kernel, host_outputs
from .indices import computes_with, indices_among
from .integers import size_of
from .node import Node
from .operators.quantized import QUANTIZED, expected_grid
from .registry import Unsupported, convert, has_plug_in
from .values import Value, check_size, constant, copy, upstream

SourcePrecision = Literal["float32", "float16", "quantized"]

# What NumPy and ONNX raise for tensors and attributes that contradict each other.
_MALFORMED = (ValueError, IndexError, KeyError, TypeError, ArithmeticError)


@dataclass(frozen=True, eq=False)
class Work:
    """A node that runs. Even partitions run on the host, and odd ones on the NPU."""

    node: Node
    partition: int
    reason: str = ""  # why it is on the host, unless it only renames a tensor there


@contextmanager
def _blaming(subject: str, given: str = "") -> Generator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except Error as error:
        raise Error(f"{subject}: {error}") from error.__cause__
    except _MALFORMED as error:
        cause = f"{type(error).__name__}: {error}"
        raise Error(f"{subject}: cannot be imported{given}: {cause}") from error


def describe(proto: onnx.NodeProto) -> str:
    return f"node {proto.name!r} ({repr(proto.op_type)[1:-1]})"


class Translation:
    """The `values` of a graph's tensors, and the `makers` of those that are computed when it runs.

    Each node takes the earliest partition that its inputs allow, for the fewest NPU segments.
    """

    def __init__(self, graph: Graph, inputs: Mapping[str, Value], for_host: Set[str]) -> None:
        as_floats = with_float_products(graph)
        self.graph = graph = as_floats or graph
        self._for_host = for_host
        self.values: dict[str, Value] = {}
        self.makers: dict[str, Work] = {}
        self.exact = exact_names(graph)
        self.quantizes_weights = self._was_dynamic = as_floats is not None
        self._folded_bytes = 0
        self._indices: set[str] = set()
        self._passed_over: set[tuple[str, str]] = set()
        self._readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for name, tensor in graph.stored.items():
            with _blaming(f"constant {name!r}"):
                check_size(tensor.dims)
                self.values[name] = constant(numpy_helper.to_array(tensor))
        self._pending: deque[onnx.NodeProto] = deque()
        self._push(graph.nodes)
        self._define_on_host(inputs)
        while self._pending:
            proto = self._pending.popleft()
            count = len(proto.input)  # which, if the operator is a plug-in's, nothing has checked
            given = f" with {count} input{'s' * (count != 1)}" if proto.domain else ""
            with _blaming(describe(proto), given):
                reads = {name: self.values[name] for name in names_read(proto)}
                self._translate(Node(proto, graph.opsets, reads))

    @property
    def precision(self) -> SourcePrecision:
        on_npu = [(self.values[k], w.node) for k, w in self.makers.items() if w.partition % 2]
        has_grids = any(value.grid and node.op_type.startswith(QUANTIZED) for value, node in on_npu)
        if has_grids and not self._was_dynamic:  # whose only grids are those of embedding tables
            return "quantized"
        return "float16" if any(value.dtype == np.float16 for value, _ in on_npu) else "float32"

    def wanted_by_host(self) -> set[str]:
        """The NPU's integers and booleans that lead to the host, or that a port may round."""
        made = {
            k: w for k, w in self.makers.items() if w.partition % 2 and _is_whole(self.values[k])
        }
        works = self.makers.values()
        leaving = {k for w in works for k in w.node.reads if made.get(k, w).partition < w.partition}
        outputs = {k: self.values[k] for k in (*self.graph.outputs, *leaving) if k in made}
        found = {k for k, x in outputs.items() if x.dtype.kind != "b" and size_of(x).largest > 1}
        for work in reversed(self.makers.values()):
            if work.partition % 2 == 0 or found.intersection(work.node.proto.output):
                found.update(name for name in work.node.reads if name in made)
        return found

    def _push(self, nodes: list[onnx.NodeProto]) -> None:
        self._pending.extendleft(reversed(nodes))
        for proto in nodes:
            for name in names_read(proto):
                self._readers[name].append(proto)

    def _translate(self, node: Node) -> None:
        for value in node.inferred.values():
            check_size(value.shape)
        if not has_plug_in(node):
            self._translate_built_in(node)
            return
        try:
            self._fold(node, fold_by_plug_in) if can_fold(node) else self._place_on_npu(node)
        except Unsupported as reason:
            self._translate_built_in(node)
            if (
                not host_kernel(node)
                and (case := (node.op_type, str(reason))) not in self._passed_over
            ):
                self._passed_over.add(case)
                warnings.warn(
                    f"{describe(node.proto)} and any like it keep the built-in meaning, "
                    f"since the plug-in's operator does not apply. {reason}",
                    stacklevel=1,
                )

    def _translate_built_in(self, node: Node) -> None:
        if node.op_type == "If" and node.inputs[0].is_constant:
            self._push(inline_branch(node.proto, bool(node.inputs[0].array)))
        elif node.op_type == "CastLike" and node.inferred:
            self._push([_as_cast(node)])
        elif can_fold(node):
            self._fold(node, fold)
        elif node.op_type == "Identity" and self._stays_on_host(node.inputs[0]):
            self._leave_to_host(node, "")
        else:
            try:
                self._place_on_npu(node)
            except Unsupported as reason:
                self._leave_to_host(node, str(reason))

    def _stays_on_host(self, value: Value) -> bool:
        return not value.kernel and (value.name in self.makers or not value.is_float)

    def _fold(self, node: Node, evaluate: Callable[[Node], list[Value]]) -> None:
        made = sum(max(v.size, 0) * v.dtype.itemsize for v in folded_outputs(node).values())
        self._folded_bytes += max(0, made - sum(v.size * v.dtype.itemsize for v in node.inputs))
        if self._folded_bytes > MAX_FOLDED_BYTES:
            raise Error(f"computed constants exceed the limit of {MAX_FOLDED_BYTES:,} bytes")
        self.values |= zip(filter(None, node.proto.output), evaluate(node), strict=True)
        self.quantizes_weights |= node.op_type == "QuantizeLinear"

    def _earliest(self, node: Node) -> int:
        return max((self.makers[k].partition for k in node.reads if k in self.makers), default=0)

    def _place_on_npu(self, node: Node) -> None:
        if computes_with(self._indices, node):
            raise Unsupported("It computes with indices, which the NPU would round.")
        results = convert(node)
        if not self._for_host.isdisjoint(node.proto.output):
            raise Unsupported("The host needs its integers or booleans.")
        if not self._indices.isdisjoint(node.reads) and any(map(_is_whole, node.inferred.values())):
            raise Unsupported("It computes with indices, which the NPU would round.")
        for name in node.proto.output[len(results) :]:
            if name in self._readers or name in self.graph.outputs:
                raise Unsupported(f"The NPU does not compute its output {name!r}.")
        work = Work(node, self._earliest(node) | 1)
        for name, value in zip(node.proto.output, results, strict=False):
            value = without_rounding(value) if name in self.exact else value
            if value.is_constant:
                self.values[name] = value
            elif name:
                self.values[name] = _claim(value if not value.name else copy(value), name, node)
                self.makers[name] = work

    def _leave_to_host(self, node: Node, reason: str) -> None:
        try:
            outputs = host_outputs(node)
        except Error as error:
            raise Error(
                f"runs neither on the NPU nor on the host.\nNPU: {reason}\nHost: {error}\n"
                "Cut the model before it with --outputs, or add the operator by a plug-in."
            ) from None
        partition = self._earliest(node)
        self._define_on_host(outputs)
        self._indices |= indices_among(outputs, node, self._indices)
        self.makers |= dict.fromkeys(outputs, Work(node, partition + partition % 2, reason))

    def _define_on_host(self, values: Mapping[str, Value]) -> None:
        for name, value in values.items():
            grid = expected_grid(name, value, self._readers, self.values)
            self.values[name] = replace(value, name=name, grid=grid)


def translate(graph: Graph, inputs: Mapping[str, Value]) -> Translation:
    """Whether integers make only a mask shows after the nodes that read them, so it may retry."""
    for_host: set[str] = set()
    translation = Translation(graph, inputs, for_host)
    while more := translation.wanted_by_host() - for_host:
        for_host |= more
        with warnings.catch_warnings(action="ignore"):  # they were given the first time
            translation = Translation(graph, inputs, for_host)
    return translation


def _is_whole(value: Value) -> bool:
    return value.dtype.kind in "biu" and not value.is_8_bit


def _as_cast(node: Node) -> onnx.NodeProto:
    """A CastLike needs only the type of its second input, and may be constant without it."""
    proto, target = node.proto, helper.np_dtype_to_tensor_dtype(node.inputs[1].dtype)
    attributes: dict[str, Any] = node.attributes | {"to": target}
    return helper.make_node("Cast", proto.input[:1], proto.output, proto.name, **attributes)


def _claim(value: Value, name: str, node: Node) -> Value:
    """Makes `value` the node's output `name`, and the values behind it the node's work."""
    for made in upstream([value], lambda v: bool(v.kernel) and not v.origin):
        made.origin = nn.Origin((node.proto.name,), macs=made.macs)
    value.name = name
    if name in node.inferred:
        value.dtype = node.inferred[name].dtype
    elif value.is_float and node.inputs[0].is_float:
        value.dtype = node.inputs[0].dtype
    if value.is_float:
        value.origin = nn.Origin((node.proto.name,), name, value.macs)
    return value
