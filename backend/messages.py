"""How refusals name an instruction and a place."""

from collections.abc import Sequence

from ..dialects.npu import Instruction, Layer


def describe(instruction: Instruction, layers: Sequence[Layer]) -> str:
    """As in `conv of layer 'stem'`. Quoting keeps a model's control characters off the terminal."""
    nodes = layers[instruction.layer].nodes if instruction.layer < len(layers) else ()
    return f"{instruction.mnemonic} of layer {nodes[0] if nodes else instruction.layer!r}"
