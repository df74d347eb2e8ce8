"""How the backend refuses, and how its refusals name an instruction."""

from collections.abc import Sequence

from ..dialects.npu import Instruction, LayerDescriptor, Scalar
from ..errors import Error


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Error(otherwise)


def describe(part: Instruction | Scalar, layers: Sequence[LayerDescriptor]) -> str:
    """As in `conv of layer 'stem'`. Quoting keeps a model's control characters off the terminal."""
    if isinstance(part, Scalar):
        return part.mnemonic
    nodes = layers[part.layer].nodes if part.layer < len(layers) else ()
    return f"{part.mnemonic} of layer {nodes[0] if nodes else part.layer!r}"
