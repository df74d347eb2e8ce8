"""Range equalization: a gain for each channel, so that all fill their tensor's range."""

from collections.abc import Mapping

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ...dialects import nn
from ...dialects.arithmetic import Array, DType
from ...dialects.calibration import Gains
from ...transforms.quantize.demands import without_gains
from ...transforms.quantize.graph import is_join, keeps_values, tensor_names
from ...transforms.quantize.recurrence import states
from ...transforms.quantize.sharing import channel_classes, range_groups
from ...transforms.quantize.storage import Storage
from ...transforms.quantize.weights import LARGEST_CODE, filters_of
from ...transforms.quantize.widen_outputs import RUINOUS, may_be_widened

COMFORTABLE = (2.0**-6, 2.0**13)  # gains bring a tensor's largest value here, for FP16's sake
LIVE = 0.1  # of its tensor's largest value, that a channel reaches to have a say in the weights
OUTGROWN = 0.1  # the share of live filters whose gain a per-tensor weight scale holds back
UNLIKE = 4  # the ratio of two ranges beyond which sharing one costs more than a table


def choose_gains(
    module: ModuleOp,
    storage: Storage,
    magnitudes: Mapping[SSAValue, Array],
    headrooms: Mapping[SSAValue, Array],
    per_tensor: bool,
    equalized: Mapping[SSAValue, Array],
) -> tuple[Gains, ...]:
    """The largest gains under which no channel outgrows the widest of those that share its range.

    `magnitudes` has each channel of the tensors that are computed rather than moved, in their
    order. `headrooms` weigh the tensor's largest magnitude against the channel's own. The
    `equalized` tensors come with their gains, up to a common factor.
    """
    classes, names = channel_classes(module, equalized), tensor_names(module)
    widest: dict[SSAValue, float] = {}
    for group in range_groups(storage):
        tops = {v: magnitudes[v].max() for v in group if v in magnitudes and magnitudes[v].any()}
        top = float(np.clip(max(tops.values(), default=1), *COMFORTABLE))
        widest |= dict.fromkeys(tops, top)
    needs = np.zeros(sum(map(len, classes.values())))  # each class's share of its range
    for value in filter(widest.__contains__, magnitudes):
        size, room, op = magnitudes[value], headrooms[value], value.owner
        claimed = (size + room * size.max()) / (1 + room)
        if value in equalized:
            claimed = (size * equalized[value]).max() / equalized[value]
        elif per_tensor and isinstance(op, nn.KernelOp) and isinstance(op.kernel, nn.Conv):
            input_gains = _gains(needs[classes[op.inputs[0]]])
            claimed = _with_even_filters(claimed, size >= LIVE * size.max(), op.kernel, input_gains)
        np.maximum.at(needs, classes[value], claimed / widest[value])
    free = needs == 0
    for value, size in magnitudes.items():
        if storage.dtypes[value] is DType.F16 and size.any():
            need = 2 ** np.ceil(np.log2(size.max() / np.clip(size.max(), *COMFORTABLE)))
            labels = classes[value]
            np.maximum.at(needs, labels if need > 1 else labels[free[labels]], need)
            # It may share its gains with a far smaller INT8 tensor, such as its residual.
            np.maximum.at(needs, labels, size / COMFORTABLE[1])
    for pair in states(module):  # under two gains, each pass would round it anew
        labels = np.concatenate([classes[value] for value in pair])
        needs[labels] = needs[labels].max()
    for value in without_gains(module, classes):
        needs[classes[value]] = 1
    gains = _gains(needs)
    listed = gains == 1
    entries: list[Gains] = []
    for value, labels in classes.items():
        if not listed[labels].all():
            entries.append(Gains(names[value], gains[labels]))
            listed[labels] = True
    return tuple(entries)


def _gains(needs: Array) -> Array:
    """With few bits, so that the order of a machine's float sums seldom changes one."""
    fractions, exponents = np.frexp((1 / np.where(needs > 0, needs, 1)).clip(1e-30, 1e30))
    return np.ldexp(np.rint(fractions * 64) / 64, exponents).astype(np.float32)


def _with_even_filters(claimed: Array, live: Array, conv: nn.Conv, input_gains: Array) -> Array:
    """Widens the channels whose gain would lift their weights far above the layer's others."""
    filters = filters_of(conv, input_gains, np.ones(1))
    largest = np.abs(filters.rows).max(1) * np.abs(filters.scales)
    live = live & (largest > largest.max() / LARGEST_CODE)  # and not by its bias alone
    if not live.any():
        return claimed
    typical = np.quantile(claimed[live] / largest[live], OUTGROWN, method="lower")
    return np.maximum(claimed, largest * typical)


def unlike_operands(storage: Storage, largest: Mapping[SSAValue, float]) -> list[SSAValue]:
    """The operands of joins whose other readers would suffer from the range of the join.

    So do the parts of an output that `nn-widen-outputs` will take out of the join.

    `largest` is each computed tensor's largest value, after its gains.
    """
    unlike: list[SSAValue] = []
    for group in range_groups(storage):
        widest = max(largest.get(value, 0) for value in group)
        sizes: dict[SSAValue, float] = {}
        shared: set[SSAValue] = set()
        for value in group:
            op = value.owner
            moved = op.inputs if isinstance(op, nn.KernelOp) and keeps_values(op.kernel) else ()
            sizes[value] = max([largest.get(value, 0), *(sizes.get(x, 0) for x in moved)])
            readers = {use.operation for use in value.uses}
            if len(readers) > 1 or not shared.isdisjoint(moved):
                shared.add(value)
            if sizes[value] > 0 and any(map(is_join, readers)):
                is_ruined = sizes[value] * RUINOUS < widest and may_be_widened(value)
                if is_ruined or (value in shared and sizes[value] * UNLIKE < widest):
                    unlike.append(value)
    return unlike
