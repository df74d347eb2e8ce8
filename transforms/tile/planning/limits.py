"""Refuses a segment that is too large, before any time goes into tiling it."""

from ....dialects.tile.layers import ProductLayer
from ....errors import Error
from ....limits import MAX_DRAM_BYTES, MAX_EXECUTED_INSTRUCTIONS
from .model import Model


def _fewest_instructions(model: Model, index: int) -> float:
    layer, sram = model.graph.layers[index], model.target.sram
    if isinstance(layer, ProductLayer):
        tiles = layer.result.size / model.mapper.sums
        return max(2 * tiles, layer.extent[0] / (layer.seam or layer.extent[0]))
    return 3 * layer.result.size * layer.result.dtype.bytes / sram.activation_bytes


def check_limits(model: Model) -> None:
    graph, target = model.graph, model.target
    way_out = "use a smaller input or batch, or cut the model with --outputs"
    instructions = 0.0
    for index, inputs in enumerate(graph.inputs):
        if sum(model.dram[t].size(target) for t in {index, *inputs}) > MAX_DRAM_BYTES:
            limit = f"{MAX_DRAM_BYTES >> 20} MiB of DRAM"
            raise Error(f"node {graph.names[index]!r} needs more than {limit}; {way_out}")
        instructions += _fewest_instructions(model, index)
        if instructions > MAX_EXECUTED_INSTRUCTIONS * target.cores:
            limit = f"{MAX_EXECUTED_INSTRUCTIONS:,} instructions on {target.name}"
            raise Error(f"by node {graph.names[index]!r} the model needs over {limit}; {way_out}")
