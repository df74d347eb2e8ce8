"""Finds the embedding lookups, and says whether FP16 can hold their tables."""

from collections.abc import Sequence

import numpy as np
from xdsl.dialects.builtin import f16, f32
from xdsl.ir import Attribute

from ..dialects.arithmetic import FP16_HOLDS, Array
from ..dialects.calibration import FIRST_GRAPH
from .partition import Partition

LEAST_SPREAD = 2.0**-4  # of a table's rows, against their size; FP16 then keeps 7 bits of it
ROWS_COMPARED = 1024


def lookup_types(partitions: Sequence[Partition]) -> dict[str, Attribute]:
    """For each tensor of rows from a constant table: f16 if that holds them all, or else f32."""
    nodes = (work.node for part in partitions if not part.on_npu for work in part.work)
    gathers = [node for node in nodes if node.op_type == "Gather" and not FIRST_GRAPH.get()]
    return {
        node.proto.output[0]: f16 if _suits_fp16(table.array.reshape(table.shape[0], -1)) else f32
        for node in gathers
        if (table := node.inputs[0]).is_constant and table.is_float and table.size
        if node.axis(0) == 0
    }


@np.errstate(all="ignore")
def _suits_fp16(rows: Array) -> bool:
    """Each row must be in its range, and the rows must not differ only in their last bits."""
    peaks = np.maximum(rows.max(1), -rows.min(1))
    if not ((peaks == 0) | (peaks == peaks.clip(*FP16_HOLDS))).all():
        return False
    some = rows[:: -(-len(rows) // ROWS_COMPARED)].astype(np.float64)
    return len(some) == 1 or bool(some.var(0).mean() >= LEAST_SPREAD**2 * np.square(some).mean())
