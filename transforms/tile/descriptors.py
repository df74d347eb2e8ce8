"""Describes a segment's layers for the loadable, where reports and faults find them."""

from collections import Counter
from collections.abc import Mapping
from math import prod
from typing import cast

from xdsl.ir import Block, Operation, SSAValue

from ...dialects import npu
from ...dialects.expressions import Primitive
from ...dialects.tile import ops
from ...dialects.tile.buffers import buffer_of
from ...dialects.tile.layers import ConvLayer, Layer, MapLayer, ProductLayer


def _layer_named(op: Operation) -> SSAValue | None:
    named = cast(Operation, op.parameters.owner) if isinstance(op, ops.WriteBackOp) else op
    return next((x for x in named.operands if type(x.type) is ops.LayerType), None)


def _groups_and_edge_bytes(block: Block) -> tuple[dict[SSAValue, int], Counter[SSAValue]]:
    """By layer: its group, and the bytes of the ports and constants that it is first to use."""
    edges = {op.results[0] for op in block.ops if isinstance(op, ops.InputOp | ops.ConstantOp)}
    edges = {*edges, *(x for op in block.ops if isinstance(op, ops.OutputOp) for x in op.operands)}
    groups, edge_bytes = dict[SSAValue, int](), Counter[SSAValue]()
    edge_users = {use.operation for value in edges for use in value.uses}
    for number, group in enumerate(ops.groups_of(block)):
        for op in ops.tiles_in(*group.regions):
            # A product's load names its layer before these do.
            if (
                isinstance(op, (ops.MultiplyOp, ops.WriteBackOp, ops.ViewOp))
                and op not in edge_users
            ):
                continue
            if layer := _layer_named(op):
                groups[layer] = number
                for value in edges.intersection(op.operands) if op in edge_users else ():
                    edges.remove(value)
                    buffer = buffer_of(value)
                    edge_bytes[layer] += prod(buffer.extent) * buffer.dtype.bytes
    return groups, edge_bytes


def _kind(layer: Layer) -> str | None:
    """Where its op's name says too little."""
    if isinstance(layer, ConvLayer) and layer.is_channelwise:
        return "depthwise"
    if not isinstance(layer, MapLayer) or layer.kernel.axis is None:
        return None
    used = {term.primitive for term in layer.kernel.body}
    if Primitive.REDUCE_MAX in used and used & {Primitive.EXP, Primitive.LOOKUP}:
        return "softmax"
    return "normalization" if Primitive.SQRT in used else "reduction"


def describe_layers(
    block: Block, layers: Mapping[SSAValue, Layer]
) -> tuple[npu.LayerDescriptor, ...]:
    """One descriptor for each `tile.layer`, from an unrolled segment."""
    groups, edge_bytes = _groups_and_edge_bytes(block)
    found: list[npu.LayerDescriptor] = []
    for value, layer in layers.items():
        declared, dtype = ops.layer_op(value), layer.operands[0].dtype
        origin = declared.op.origin
        weights = layer.kernel.weights.size * dtype.bytes if isinstance(layer, ConvLayer) else 0
        descriptor = npu.LayerDescriptor(
            nodes=origin.nodes,
            kind=_kind(layer) or declared.op.name.partition(".")[2],
            macs=origin.macs if isinstance(layer, ProductLayer) else 0,
            dtype=dtype,
            least_bytes=weights + edge_bytes[value],
            group=groups.get(value, 0),
            notes=declared.notes.data,
        )
        found.append(descriptor)
    return tuple(found) or (npu.LayerDescriptor(),)
