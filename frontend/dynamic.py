"""Rewrites a dynamically quantized model as the float model that has its weights.

Such a model finds each activation's scale as it runs, which the NPU cannot; calibration finds it
instead. The patterns are those that onnxruntime's `quantize_dynamic` writes.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations
from operator import is_

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ..dialects.calibration import FIRST_GRAPH
from .graph import Graph, pruned
from .operators.quantized import MICROSOFT

_PRODUCTS = {"MatMulInteger": "MatMul", "ConvInteger": "Conv"}


class _Rewriter:
    def __init__(self, graph: Graph) -> None:
        self.stored = dict(graph.stored)
        self._makers = {name: proto for proto in graph.nodes for name in proto.output}

    def _maker(self, name: str, *op_types: str) -> onnx.NodeProto | None:
        proto = self._makers.get(name)
        return proto if proto and proto.op_type in op_types and not proto.domain else None

    def _real(self, codes: str, scale: str, zero: str, op_type: str) -> str | None:
        """The name of the float tensor that `codes` stand for."""
        if source := self._maker(codes, "DynamicQuantizeLinear"):
            return source.input[0] if list(source.output) == [codes, scale, zero] else None
        if not {codes, scale, zero or codes} <= self.stored.keys():
            return None
        weights, steps = (numpy_helper.to_array(self.stored[name]) for name in (codes, scale))
        zeros = numpy_helper.to_array(self.stored[zero]) if zero else np.zeros(1)
        shape = {
            "Conv": (-1, *[1] * (weights.ndim - 1)),
            "LSTM": (*weights.shape[:1], 1, -1),
        }.get(op_type, (-1,))
        if op_type != "LSTM" and (op_type == "Conv" or steps.ndim > 1) and steps.size > 1:
            return None  # the product's result is multiplied by them, along whichever axis
        try:
            real = (weights.astype(np.float32) - zeros.reshape(shape)) * steps.reshape(shape)
            real = real.reshape(weights.shape).swapaxes(1, 2) if op_type == "LSTM" else real
        except ValueError:  # onnxruntime will say what does not fit
            return None
        name = f"{codes} times {scale}"
        self.stored[name] = numpy_helper.from_array(real.astype(np.float32), name)
        return name

    def product(self, proto: onnx.NodeProto) -> onnx.NodeProto | None:
        """Mul(Cast(product of codes), Mul(both scales)) is the product of their real values."""
        for sums, unit in permutations(proto.input, 2) if proto.op_type == "Mul" else ():
            cast, scales = self._maker(sums, "Cast"), self._maker(unit, "Mul")
            integer = self._maker(cast.input[0], *_PRODUCTS) if cast and cast.input else None
            if not (cast and integer and scales) or _target(cast) != onnx.TensorProto.FLOAT:
                continue
            op_type, (a, b, *zeros) = _PRODUCTS[integer.op_type], [*integer.input, "", "", "", ""]
            for own, other in permutations(scales.input, 2):
                x = a not in self.stored and self._real(a, own, zeros[0], op_type)
                if x and (weights := self._real(b, other, zeros[1], op_type)):
                    return _like(integer, op_type, [x, weights], proto.output)
        return None

    def lstm(self, proto: onnx.NodeProto) -> onnx.NodeProto | None:
        if (proto.domain, proto.op_type, len(proto.input)) != (
            MICROSOFT,
            "DynamicQuantizeLSTM",
            12,
        ):
            return None
        names = list(proto.input)
        weights = self._real(names[1], names[8], names[9], "LSTM")
        recurrence = self._real(names[2], names[10], names[11], "LSTM")
        if not (weights and recurrence):
            return None
        return _like(proto, "LSTM", [names[0], weights, recurrence, *names[3:8]], proto.output)


def _target(cast: onnx.NodeProto) -> int | None:
    return next((entry.i for entry in cast.attribute if entry.name == "to"), None)


def _like(
    old: onnx.NodeProto, op_type: str, inputs: Sequence[str], outputs: Sequence[str]
) -> onnx.NodeProto:
    new = helper.make_node(op_type, inputs, outputs, old.name)
    new.attribute.extend(old.attribute)
    return new


def with_float_products(graph: Graph) -> Graph | None:
    """None if the graph has no dynamically quantized product."""
    if FIRST_GRAPH.get():
        return None
    rewriter = _Rewriter(graph)
    nodes = [rewriter.product(proto) or rewriter.lstm(proto) or proto for proto in graph.nodes]
    if all(map(is_, nodes, graph.nodes)):
        return None
    return pruned(replace(graph, nodes=nodes, stored=rewriter.stored))
