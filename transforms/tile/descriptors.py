"""Describes a segment's layers for the loadable, where reports and faults find them."""

from collections import Counter
from math import prod

from xdsl.ir import Block, SSAValue

from ...dialects import npu
from ...dialects.tile import ops
from ...dialects.tile.buffers import BufferType, buffer_of
from ...dialects.tile.layers import ConvLayer, Layer, ProductLayer


def _kind(op: ops.LayerOp, layer: Layer) -> str:
    if isinstance(layer, ConvLayer) and layer.is_channelwise:
        return "depthwise"
    return op.kernel.name.partition(".")[2]


def _ports_and_constants(block: Block) -> set[SSAValue]:
    """The buffers that must cross the bus once."""
    kinds = ops.Input | ops.Constant | ops.Output
    edges = (op for op in block.ops if isinstance(ops.fields_of(op), kinds))
    return {
        v for op in edges for v in (*op.operands, *op.results) if isinstance(v.type, BufferType)
    }


def _groups_and_edge_bytes(block: Block) -> tuple[dict[int, int], Counter[int]]:
    """By layer: its group, and the bytes of the ports and constants that it is first to use."""
    edges, edge_bytes = _ports_and_constants(block), Counter[int]()
    groups: dict[int, int] = {}
    for number, group in enumerate(op for op in block.ops if op.regions):
        for op in (op for region in group.regions for op in region.ops):
            if isinstance(fields := ops.fields_of(op), ops.WriteBack):
                fields = ops.fields_of(op.operands[1].owner)  # its parameters name the layer
            if isinstance(fields, ops.Copy | ops.Compute | ops.Weights | ops.Parameters):
                groups[fields.layer] = number
                for value in edges.intersection(op.operands):
                    edges.remove(value)
                    buffer = buffer_of(value)
                    edge_bytes[fields.layer] += prod(buffer.extent) * buffer.dtype.bytes
    return groups, edge_bytes


def describe_layers(block: Block) -> tuple[npu.LayerDescriptor, ...]:
    """One descriptor for each `tile.layer`, from an unrolled segment."""
    groups, edge_bytes = _groups_and_edge_bytes(block)
    found: dict[int, npu.LayerDescriptor] = {}
    for op in block.ops:
        if isinstance(op, ops.LayerOp):
            layer, about = op.layer(), op.about
            dtype = layer.operands[0].dtype
            weights = layer.kernel.weights.size * dtype.bytes if isinstance(layer, ConvLayer) else 0
            found[about.index] = npu.LayerDescriptor(
                nodes=about.origin.nodes,
                kind=_kind(op, layer),
                macs=about.origin.macs if isinstance(layer, ProductLayer) else 0,
                dtype=dtype,
                least_bytes=weights + edge_bytes[about.index],
                group=groups.get(about.index, 0),
                notes=about.notes,
            )
    return tuple(
        found.get(index, npu.LayerDescriptor()) for index in range(max(found, default=0) + 1)
    )
