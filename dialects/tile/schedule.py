"""The plan for an `nn` op, which the planner writes on it and a user may write or edit."""

from dataclasses import dataclass
from enum import StrEnum

from xdsl.ir import Operation
from xdsl.irdl import irdl_attr_definition

from ..locations import refusal
from ..nn.rewriting import SCHEDULE as SCHEDULE
from ..records import RecordAttr
from .boxes import Extent
from .buffers import Buffer


class Dataflow(StrEnum):
    """What stays in place while the rest streams past."""

    WEIGHT = "weight"
    INPUT = "input"
    OUTPUT = "output"


@dataclass(frozen=True)
class Loop:
    """How a group is cut into slabs and turns: see `tile.loop` and `tile.for`.

    `turn` and `lead` count rows, and `slab_turn` slabs.

    Weights stay in SRAM for as long as they fit, so a `dataflow` of `weight` or `input` only
    records what follows from that. With `output`, the one layer finishes each slab in parts, and
    loads its operands anew for each. `estimate` is the cost model's, in cycles.
    """

    splits: Extent = (1, 1, 1)
    cores: int = 1
    dataflow: Dataflow = Dataflow.WEIGHT
    whole_blocks: bool = True
    first_core: int = 0
    turn: int = 0
    lead: int = 0
    estimate: int = 0
    slab_turn: int = 0


@dataclass(frozen=True)
class Load:
    """Copies an input from DRAM to a line buffer, `band` rows at once."""

    input: int
    band: int
    buffer: Buffer | None = None  # none, if a join holds it


@dataclass(frozen=True)
class Schedule:
    """How one layer runs. The planner chooses what is left out, and keeps the rest.

    The layer computes at most `band` rows at once. A product cuts a band into `piece`s that fit the
    accumulators, and each sum into parts of `depth`; it computes `fold` neighbouring pixels as one,
    to fill the lanes. A move or reshape may take its source by `depth`.

    Neighbours with one `group` run in one loop, and the first has the `loop`. The result goes to
    `buffer`, which is a line buffer or, if `resident`, holds it whole for later groups. From there
    a copy of `store` rows takes it to DRAM. A product with no buffer writes to DRAM itself. The
    planner enlarges a buffer that is too small for the bands.

    A join `holds` some of its inputs in its own buffer, and a slice lies `within` an input's.
    `scratch` is the bytes for spilled registers, and `notes` are for `npuc profile`.
    """

    group: int | None = None
    band: int | None = None
    piece: Extent | None = None
    depth: Extent | None = None
    fold: int | None = None
    loop: Loop | None = None
    loads: tuple[Load, ...] = ()
    buffer: Buffer | None = None
    resident: bool = False
    store: int | None = None
    holds: tuple[int, ...] = ()
    within: int | None = None
    scratch: int = 0
    notes: tuple[str, ...] = ()


@irdl_attr_definition
class ScheduleAttr(RecordAttr[Schedule]):
    name = "tile.schedule"
    record_type = Schedule


def schedule_of(op: Operation) -> Schedule:
    """An empty one, if the op has none."""
    attribute = op.attributes.get(SCHEDULE, ScheduleAttr(Schedule()))
    if not isinstance(attribute, ScheduleAttr):
        raise refusal(op, f"its {SCHEDULE} must be a #tile.schedule")
    found, loop = attribute.data, attribute.data.loop or Loop()
    sizes = [found.band, found.fold, found.store, *(found.piece or ()), *(found.depth or ())]
    sizes += [*loop.splits, loop.cores, *(load.band for load in found.loads)]
    sizes += [loop.turn + 1, loop.lead + 1, loop.slab_turn + 1]
    if any(size is not None and not 0 < size < 1 << 32 for size in sizes):
        raise refusal(op, "the sizes and counts in its schedule must be positive")
    return found
