"""What stops the machine, and the state in which it stops."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from ..dialects.arithmetic import Array
from ..dialects.npu import Engine, Header, Memory
from ..errors import Error
from .timeline import Operation


class FaultKind(StrEnum):
    MALFORMED = "malformed instruction"
    MISALIGNED = "misaligned transfer"
    OUT_OF_RANGE = "access out of range"
    PORT_CONFLICT = "port conflict"
    EVENT_OVERFLOW = "event overflow"
    DEADLOCK = "deadlock"


class Violation(Exception):
    """Why an instruction cannot run. Whoever knows where it stands turns this into a `Fault`."""

    def __init__(self, kind: FaultKind, detail: str, address: str = "") -> None:
        super().__init__(detail)
        self.kind, self.address = kind, address


@dataclass(frozen=True)
class CoreState:
    """`program_counter` is the next bundle to issue. A queue lists bundles, a running one first."""

    program_counter: int
    events: tuple[int, ...]
    queues: Mapping[Engine, tuple[int, ...]]
    srams: Mapping[Memory, Array]


class Fault(Error):
    """The machine stopped at `cycle`. `state` has an entry for each core, once values have run."""

    def __init__(
        self, violation: Violation, header: Header, operation: Operation, cycle: int
    ) -> None:
        self.kind, self.address, self.cycle = violation.kind, violation.address, cycle
        self.core, self.bundle, self.detail = operation.core, operation.bundle, str(violation)
        self.layer = layer_name(header, operation.layer)
        self.state: tuple[CoreState, ...] = ()
        address = f", at {self.address}" if self.address else ""
        super().__init__(
            f"{self.kind} in bundle {self.bundle} of core {self.core}, "
            f"layer {self.layer!r}{address}: {violation}"
        )


def layer_name(header: Header, index: int) -> str:
    """The layer's first ONNX node, or else its kind and number."""
    if not 0 <= index < len(header.layers):
        return f"layer {index}"
    layer = header.layers[index]
    return next(filter(None, layer.nodes), f"{layer.kind or 'layer'} {index}")
