"""How stored values stand for real ones."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ...dialects import nn
from ...dialects.arithmetic import Array, DType, Rescale, convert
from ...dialects.calibration import Calibration
from ...dialects.nn.rewriting import producer
from ...errors import Error
from ..nn.defer_softmax import is_exponentials, scores_of
from .graph import kernel_ops, tensor_names
from .sharing import channel_classes, range_groups
from .storage import Storage, calibrated_storage

NARROWEST = 1e-25  # keeps the scale of an all-zero tensor, and its reciprocal, within float32


@dataclass(frozen=True, eq=False)
class Encoding:
    """A stored `q` in channel `c` stands for `(q - zero_point) * scale / gains[c]`.

    `grid` is what the tensor has, or is converted to, as INT8.
    """

    dtype: DType
    grid: nn.Quantization | None = None
    gains: Array = field(default_factory=lambda: np.ones(1))
    saturation: float | None = None  # the share of calibration's values beyond the grid

    @property
    def scale(self) -> float:
        return self.grid.scale if self.grid and self.dtype is DType.I8 else 1.0

    @property
    def zero_point(self) -> int:
        return self.grid.zero_point if self.grid and self.dtype is DType.I8 else 0

    @property
    def step(self) -> float:
        """The real value of one stored unit, where all channels have one gain."""
        return self.scale / float(self.gains[0])

    @property
    def own_gains(self) -> Array | None:
        """None where all channels have one gain."""
        return self.gains if (self.gains != self.gains[0]).any() else None

    @property
    def to_real(self) -> Rescale:
        return Rescale(float(np.float32(self.step)), self.zero_point)

    @property
    def from_real(self) -> Rescale:
        return Rescale(float(np.float32(1 / self.step)), self.zero_point)

    def tensor(self, original: nn.Tensor) -> nn.Tensor:
        grid = self.grid if self.dtype is DType.I8 else None
        return replace(original, dtype=self.dtype, quantization=grid)

    def encode(self, real: Array) -> Array:
        stored = np.asarray(real * (self.gains / self.scale))
        return convert(stored, self.dtype, self.zero_point).reshape(real.shape)

    def decode(self, stored: Array) -> Array:
        steps = (self.scale / self.gains).astype(np.float32)
        return ((stored.astype(np.float32) - self.zero_point) * steps).reshape(stored.shape)


def grid_for(low: float, high: float, symmetric: bool) -> nn.Quantization:
    """The grid from `low` to `high`, shifted by under half a step so that zero is exact."""
    low, high = min(low, 0), max(high, 0)
    if symmetric:
        return nn.Quantization(float(np.float32(max(-low, high, NARROWEST) / 127)))
    scale = float(np.float32(max(high - low, NARROWEST) / 255))
    return nn.Quantization(scale, round(-low / scale) - 128)


def needs_symmetry(group: list[SSAValue]) -> bool:
    """No bias can make up for the zero point of a factor whose partner varies.

    A second pass can for the first factor, which is worth it for a softmax's exponentials.
    """
    return nn.constraints_of(group[0]).symmetric_factors and any(
        isinstance(use.operation, nn.MatMulOp)
        and use.index in ((1,) if is_exponentials(value) else (0, 1))
        for value in group
        for use in value.uses
    )


def attentions(module: ModuleOp) -> list[nn.KernelOp]:
    """The exponentials of a matrix product. Its result is FP16, unless it is given a range."""
    return [
        op
        for op in kernel_ops(module)
        if (found := scores_of(op)) and producer(found[0], nn.MatMul) and found[0].has_one_use()
    ]


def given_encodings(storage: Storage) -> dict[SSAValue, Encoding]:
    return {
        value: Encoding(dtype, nn.Tensor.of(value).quantization)
        for value, dtype in storage.dtypes.items()
    }


def named_tensors(module: ModuleOp, names: Sequence[str]) -> list[SSAValue]:
    known = {name: value for value, name in tensor_names(module).items()} if names else {}
    if unknown := set(names).difference(known):
        raise Error(f"the calibration names a tensor {min(unknown)!r}, which the model lacks")
    return [known[name] for name in names]


def calibrated_encodings(
    module: ModuleOp, storage: Storage, calibration: Calibration, ranged: Storage | None = None
) -> dict[SSAValue, Encoding]:
    """`ranged` is the storage that calibration saw, with no layer in FP16, if it is at hand."""
    names, gains = tensor_names(module), channel_gains(module, calibration)
    named_tensors(module, [entry.tensor for entry in calibration.corrections])
    ranges = {entry.tensor: entry for entry in calibration.ranges}
    encodings = {v: Encoding(dtype, None, gains[v]) for v, dtype in storage.dtypes.items()}
    requantized = set(named_tensors(module, calibration.requantized))
    for group in range_groups(ranged or calibrated_storage(module), requantized):
        entry = ranges.pop(names[group[0]], None)
        if entry is None:
            raise Error(
                f"the calibration has no range for the tensor {names[group[0]]!r}; "
                f"make it with npuc calibrate --backend {nn.constraints_of(module).backend}"
            )
        symmetric = calibration.scheme.symmetric or needs_symmetry(group)
        grid = grid_for(entry.low, entry.high, symmetric)
        for value in group:
            encodings[value] = replace(encodings[value], grid=grid, saturation=entry.saturation)
    for op in attentions(module) if ranges else ():
        scores = scores_of(op)[0]
        entry = ranges.pop(names[scores], None)
        if entry and scores.owner in storage.integer and storage.dtypes[op.result] is DType.I8:
            grid = grid_for(entry.low, entry.high, calibration.scheme.symmetric)
            encodings[scores] = Encoding(DType.I8, grid, gains[scores])
    if ranges:
        raise Error(f"the calibration has a range for {min(ranges)!r}, which has no scale to set")
    return encodings


def channel_gains(module: ModuleOp, calibration: Calibration) -> dict[SSAValue, Array]:
    """Spreads the recorded gains to all the channels that must share them."""
    classes = channel_classes(module, named_tensors(module, calibration.equalized))
    by_name = {name: classes[value] for value, name in tensor_names(module).items()}
    gains = np.ones(sum(map(len, classes.values())))
    for entry in calibration.gains:
        labels = by_name.get(entry.tensor)
        if labels is None or labels.shape != entry.values.shape:
            raise Error(f"the calibration's gains for {entry.tensor!r} do not fit the model")
        gains[labels] = entry.values
    for entry in calibration.gains:
        if not np.array_equal(gains[by_name[entry.tensor]], entry.values):
            raise Error(
                f"the calibration gives {entry.tensor!r} gains that its channels cannot have"
            )
    return {value: gains[labels] for value, labels in classes.items()}
