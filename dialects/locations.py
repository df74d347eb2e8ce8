"""Where an op came from, as its MLIR location, and how a message says so.

A name is an ONNX node, and a name around other locations is the ONNX tensor that they make:
`loc("y"(fused["conv", "relu"]))`. The parser adds the op's place in its file.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import cast

from xdsl.dialects.builtin import (
    ArrayAttr,
    FileLineColLoc,
    FusedLoc,
    LocationAttr,
    NameLoc,
    NoneAttr,
    StringAttr,
    UnknownLoc,
)
from xdsl.ir import Attribute, Operation
from xdsl.utils.exceptions import VerifyException

from ..errors import Error
from .records import quoted


@dataclass(frozen=True)
class Origin:
    """An op's place in the model, as a plain value.

    `nodes` are the nodes that it stands for, and `tensor` names the ONNX tensor whose values its
    result holds, perhaps in another order. `macs` are the nodes' nominal multiply-accumulates.
    """

    nodes: tuple[str, ...] = ()
    tensor: str = ""
    macs: int = 0
    position: FileLineColLoc | None = field(default=None, compare=False)

    @staticmethod
    def fused(origins: Iterable["Origin"]) -> "Origin":
        """The origin of one op that does the work of several, given first to last."""
        chain = list(origins)
        nodes = dict.fromkeys(node for origin in chain for node in origin.nodes)
        macs = sum(origin.macs for origin in chain)
        return Origin(tuple(nodes), chain[-1].tensor, macs, chain[0].position)

    @staticmethod
    def at(location: Attribute, macs: int = 0) -> "Origin":
        memo = vars(location)  # attributes are immutable, and slow to unpack
        found: Origin = memo.get("origin") or memo.setdefault("origin", _read(location))
        return Origin(found.nodes, found.tensor, macs, found.position) if macs else found

    @property
    def location(self) -> LocationAttr:
        made = _location(self.nodes, self.tensor, self.position)
        if "origin" not in vars(made):
            vars(made)["origin"] = Origin(self.nodes, self.tensor, 0, self.position)
        return made

    def spelling(self) -> str:
        """The names as a `loc(...)`, or nothing if there are none."""
        names = ", ".join(map(quoted, self.nodes))
        inner = f"fused[{names}]" if self.nodes[1:] else names
        whole = f"{quoted(self.tensor)}({inner or 'unknown'})" if self.tensor else inner
        return whole and f"loc({whole})"


@lru_cache(maxsize=4096)  # most rewrites pass an origin on as it is
def _location(nodes: tuple[str, ...], tensor: str, position: FileLineColLoc | None) -> LocationAttr:
    if tensor:
        return NameLoc(StringAttr(tensor), _location(nodes, "", position))
    if len(nodes) == 1 and not position:
        return NameLoc(StringAttr(nodes[0]), NoneAttr())
    parts = [_location((node,), "", None) for node in nodes] + ([position] if position else [])
    return FusedLoc(tuple(parts), NoneAttr()) if parts[1:] else position or UnknownLoc()


def _read(location: Attribute) -> Origin:
    parts = list(_parts(location))
    names = [part for part in parts if isinstance(part, NameLoc)]
    nodes = tuple(name.desc.data for name in names if isinstance(name.location, NoneAttr))
    tensors = (name.desc.data for name in names if not isinstance(name.location, NoneAttr))
    positions = (part for part in parts if isinstance(part, FileLineColLoc))
    return Origin(nodes, next(tensors, ""), 0, next(positions, None))


def _parts(location: Attribute) -> Iterator[Attribute]:
    yield location
    if isinstance(location, NameLoc):
        yield from _parts(location.location)
    elif isinstance(location, FusedLoc):
        for part in cast(ArrayAttr[Attribute], location.locations):
            yield from _parts(part)


def position_of(op: Operation) -> str:
    """As in `model.mlir:3:5: `, or nothing."""
    place = Origin.at(op.location).position
    return f"{place.filename.data}:{place.line.data}:{place.column.data}: " if place else ""


def describe(op: object) -> str:
    """As in `model.mlir:3:5: node 'stem'`. An op with no location goes by the one around it."""
    if not isinstance(op, Operation):
        return "an input"
    located = op
    while isinstance(located.location, UnknownLoc) and (parent := located.parent_op()):
        located = parent
    origin = Origin.at(located.location)
    return position_of(located) + (f"node {origin.nodes[0]!r}" if origin.nodes else op.name)


class Located(VerifyException):
    """A broken rule that is better shown at `op` than at the op being verified."""

    def __init__(self, op: Operation, rule: str) -> None:
        super().__init__(rule)
        self.op = op


def refusal(op: Operation, cause: object) -> Error:
    return Error(f"{describe(op)}: {cause}")
