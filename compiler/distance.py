"""How far computed values are from their reference."""

from dataclasses import dataclass
from math import inf, log10

import numpy as np

from ..dialects.arithmetic import Array


@dataclass
class Distance:
    """Sums the squares of a reference, and of the errors against it."""

    signal: float = 0
    noise: float = 0

    def add(self, expected: Array, actual: Array) -> None:
        finite = np.isfinite(expected)
        reference = expected[finite].astype(np.float64)
        errors = np.nan_to_num(reference - actual[finite], nan=inf, posinf=inf, neginf=inf)
        self.signal += float(reference @ reference)
        self.noise += float(errors @ errors)

    @property
    def relative_noise(self) -> float:
        return self.noise / max(self.signal, 1e-60)

    @property
    def sqnr_db(self) -> float:
        return -10 * log10(self.relative_noise) if self.noise else inf
