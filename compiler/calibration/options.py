"""What a user can ask of quantization."""

from dataclasses import dataclass
from math import isfinite

from ...errors import Error

PRECISIONS = ("int8", "fp16", "mixed")
CALIBRATOR_NAMES = ("auto", "minmax", "percentile", "kl", "mse")


@dataclass(frozen=True)
class QuantizationOptions:
    """How a float model goes to INT8.

    `per_tensor` weights and `symmetric` activations also apply when the target demands them.
    The layers of the ONNX nodes in `fp16` stay in FP16. Calibration never moves those in
    `int8`. Mixed precision aims for a signal-to-noise ratio of `goal_db` at the worst output.
    With `keep_strays`, samples that are far larger than the rest set the ranges too.
    """

    calibrator: str = "auto"
    per_tensor: bool = False
    symmetric: bool = False
    fp16: tuple[str, ...] = ()
    int8: tuple[str, ...] = ()
    goal_db: float | None = None
    keep_strays: bool = False


def check_options(precision: str | None, options: QuantizationOptions) -> None:
    if precision not in (None, *PRECISIONS):
        raise Error(f"no precision is called {precision!r}; use {', '.join(PRECISIONS)}")
    if options.calibrator not in CALIBRATOR_NAMES:
        known = ", ".join(CALIBRATOR_NAMES)
        raise Error(f"no calibrator is called {options.calibrator!r}; use {known}")
    if options.goal_db is not None and (precision != "mixed" or not isfinite(options.goal_db)):
        raise Error("--goal takes a number of decibels, and needs --precision mixed")
    if options.int8 and precision == "fp16":
        raise Error("--int8 needs --precision mixed")
