"""A TFLite file as an ONNX model, with QuantizeLinear and DequantizeLinear at each 8-bit tensor."""

import re
from collections.abc import Generator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from ...backend.tflite.flatbuffer import Operator, Tensor
from ...errors import Error
from ..host_models import IR_VERSION
from ..node import type_of
from ..signature import Shapes, settle_inputs
from ..values import VARYING, Value, check_size, constant
from .reader import Declared, Subgraph, read_subgraph
from .spelling import BUILTINS, OPSETS, Network, Refused, Spelling


def as_onnx(
    data: bytes, shapes: Shapes, fixed: Mapping[str, ArrayLike], cut: Sequence[str] | None
) -> onnx.ModelProto:
    """The part of the file that computes its outputs, or else the tensors that `cut` names."""
    graph = read_subgraph(data)
    outputs = [_named(graph, name) for name in cut] if cut else graph.outputs
    operators = _needed(graph, outputs)
    network = Network({tensor.name for tensor in graph.tensors})
    read = {*outputs, *(x for operator in operators.values() for x in operator.inputs)}
    sources = [tensor for tensor in graph.inputs if tensor in read or not cut]
    inputs = settle_inputs(list(map(_declaration, sources)), shapes, fixed)
    for tensor in sources:
        with _spelling(network, f"the input {tensor.name!r}", "input", None) as op:
            _check(tensor)
            (given := inputs[tensor.name]).name = tensor.name
            if given.is_constant:  # known here, and still an input for the importer to fix
                network.stored[tensor] = given
            else:
                op.define(tensor, given)
    for position, operator in operators.items():
        try:
            with _spelling(network, "", f"{operator.code}_{position}", operator) as op:
                _spell(op)
        except Error as error:
            way_out = _way_out(graph, operator) if isinstance(error, Refused) else ""
            raise Error(f"operator {position} ({operator.code}): {error}{way_out}") from None
    for tensor in outputs:
        if tensor not in network.stored:
            with _spelling(network, f"the output {tensor.name!r}", "output", None) as op:
                _require_known(network, tensor)
                op.define(tensor, constant(np.asarray(tensor.data)))
    body = helper.make_graph(
        network.nodes,
        graph.name,
        [
            helper.make_value_info(name, type_of(Value(x.shape, x.dtype)))
            for name, x in inputs.items()
        ],
        [helper.make_value_info(t.name, type_of(network.stored[t])) for t in outputs],
        [numpy_helper.from_array(x.array, x.name) for x in network.constants],
    )
    opsets = [helper.make_opsetid(*entry) for entry in OPSETS.items()]
    return helper.make_model(
        body, opset_imports=opsets, ir_version=IR_VERSION, producer_name=graph.producer
    )


def _named(graph: Subgraph, name: str) -> Declared:
    tensors = {tensor.name: tensor for tensor in graph.tensors}
    if name not in tensors:
        close = get_close_matches(name, tensors, 1)
        raise Error(f"has no tensor {name!r}" + (f"; did you mean {close[0]!r}?" if close else ""))
    return tensors[name]


def _needed(graph: Subgraph, outputs: Sequence[Tensor]) -> dict[int, Operator]:
    """By position. A file lists its operators in the order that they run in."""
    wanted: set[Tensor | None] = set(outputs)
    found: dict[int, Operator] = {}
    for position, operator in reversed(list(enumerate(graph.operators))):
        if wanted.intersection(operator.outputs):
            found[position] = operator
            wanted.update(operator.inputs)
    return dict(reversed(found.items()))


def _declaration(tensor: Tensor) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype))
    sizes = [None if size == VARYING else size for size in tensor.shape]
    return helper.make_tensor_value_info(tensor.name, kind, sizes)


@contextmanager
def _spelling(
    network: Network, subject: str, name: str, operator: Operator | None
) -> Generator[Spelling]:
    prefix = f"{subject}: " if subject else ""
    try:
        yield (op := Spelling(network, network.fresh(name), operator or Operator(name, [], [])))
        op.finish()
    except Error as error:
        cause = re.sub(r"^is not valid ONNX: (\[\w+\] )?", "is damaged: ", str(error))
        raise type(error)(prefix + cause) from None
    except (ValueError, IndexError, KeyError, TypeError, ArithmeticError) as error:
        cause = f"{type(error).__name__}: {str(error)[:200]}"
        raise Error(f"{prefix}its tensors and options do not fit each other ({cause})") from None


def _check(tensor: Tensor) -> None:
    assert isinstance(tensor, Declared)
    if tensor.fault:
        raise Refused(f"the tensor {tensor.name!r} {tensor.fault}, which is not supported")
    if tensor.scales and np.dtype(tensor.dtype) == np.int16 and not tensor.is_state:
        raise Refused(
            f"the tensor {tensor.name!r} is quantized to INT16, which the NPU does not have; "
            "compile the float model with --precision mixed"
        )


def _require_known(network: Network, tensor: Tensor) -> None:
    _check(tensor)
    if isinstance(tensor, Declared) and tensor.is_state:
        check_size(shape := [abs(size) for size in tensor.shape])
        tensor.data = np.full(shape, (*tensor.zero_points, 0)[0], tensor.dtype)
    if tensor.data is None and tensor not in network.stored:
        raise Error(f"the tensor {tensor.name!r} has no data, and nothing computes it before")


def _spell(op: Spelling) -> None:
    if op.code not in BUILTINS:
        raise Refused("it runs neither on the NPU nor on the host")
    for tensor in filter(None, op.operator.inputs):
        _require_known(op.network, tensor)
    for tensor in op.operator.outputs:
        _check(tensor)
        if tensor in op.network.stored or tensor.data is not None:
            raise Error(f"its result {tensor.name!r} has a value already")
    results = BUILTINS[op.code](op)
    results = [results] if isinstance(results, Value) else results
    for tensor, result in zip(op.operator.outputs, results, strict=True):
        op.define(tensor, result)


def _way_out(graph: Subgraph, operator: Operator) -> str:
    made = (t for t in operator.inputs if t and t.data is None and t not in graph.inputs)
    names = ",".join(tensor.name for tensor in dict.fromkeys(made))
    example = f" {names!r}" if 0 < len(names) < 500 else ""
    return f"\nCut the model before it with --outputs{example}."
