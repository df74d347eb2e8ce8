"""The calibration table: a `Calibration` as a TOML file that users can edit."""

import base64
import json
import tomllib
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Base64Bytes, BaseModel, ConfigDict, Field, ValidationError, model_validator

from ...dialects.arithmetic import Array
from ...dialects.calibration import Calibration, Correction, Gains, Range, Scheme
from ...errors import Error
from ...files import read_bytes, write_atomically

FORMAT_VERSION = 2
SECTIONS = ("gains", "corrections", "ranges")
Limit = Annotated[float, Field(ge=-1e38, le=1e38, strict=True)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class _Range(_Section):
    low: Limit
    high: Limit
    saturation: float = Field(0, ge=0, le=1)

    @model_validator(mode="after")
    def _ordered(self) -> "_Range":
        if self.low >= self.high:
            raise ValueError("low must be less than high")
        return self


class _Correction(_Section):
    bias: Base64Bytes
    rounding: Base64Bytes = b""
    coverage: float = Field(1, ge=1e-6, le=1)


class _Table(_Section):
    format_version: Literal[1, 2]
    model: str
    weights: Literal["per-channel", "per-tensor"]
    activations: Literal["asymmetric", "symmetric"]
    fp16: list[str] = []
    requantized: list[str] = []
    equalized: list[str] = []
    wide: list[str] = []
    carried: list[str] = []
    ranges: dict[str, _Range]
    gains: dict[str, Base64Bytes]
    corrections: dict[str, _Correction]


def _quoted(text: str) -> str:
    return '"' + "".join(map(_escaped, text)) + '"'


def _escaped(character: str) -> str:
    if character.isprintable():
        return json.dumps(character, ensure_ascii=False)[1:-1]
    return f"\\U{ord(character):08X}"


def _packed(data: bytes) -> str:
    return f"'{base64.b64encode(data).decode()}'"


def format_table(calibration: Calibration) -> str:
    scheme = calibration.scheme
    lines = [
        "# A calibration table of npuc. Give it to `npuc compile --calib`.",
        f"format_version = {FORMAT_VERSION}",
        f"model = {_quoted(calibration.model)}",
        "# The scheme. All below depends on it, so calibrate again for another.",
        f'weights = "{"per-tensor" if scheme.per_tensor else "per-channel"}"',
        f'activations = "{"symmetric" if scheme.symmetric else "asymmetric"}"',
        "",
        "# The nodes whose layers stay in FP16. The ranges are at the end.",
        f"fp16 = [{', '.join(map(_quoted, calibration.fp16))}]",
        "# The tensors whose layers take their input in two INT8 rows, as 16 bits.",
        f"wide = [{', '.join(map(_quoted, calibration.wide))}]",
        "# The tensors that go from one time step to the next, and are never INT8.",
        f"carried = [{', '.join(map(_quoted, calibration.carried))}]",
        "# The tensors to whose channels a map gives gains of their own.",
        f"equalized = [{', '.join(map(_quoted, calibration.equalized))}]",
        "# The tensors that are too narrow to share the range of a join.",
        f"requantized = [{', '.join(map(_quoted, calibration.requantized))}]",
        "",
        "# Each channel's gain, as float32 in base64. The ranges depend on these.",
        "[gains]",
        *(f"{_quoted(g.tensor)} = {_packed(g.values.tobytes())}" for g in calibration.gains),
        "",
        "# Each layer's bias correction and weight rounding. Delete a line to round to nearest.",
        "[corrections]",
        *(
            f"{_quoted(c.tensor)} = {{ coverage = {float(c.coverage)}, "
            f"bias = {_packed(c.bias.tobytes())}, rounding = {_packed(c.rounding)} }}"
            for c in calibration.corrections
        ),
        # Last, because every range is needed: so a table that is cut anywhere is refused.
        "",
        "# What INT8 covers in each tensor, after its gains. Joined or moved tensors share",
        "# the range of the first. `saturation` is the share of the samples' values outside it.",
        "[ranges]",
        *(
            f"{_quoted(r.tensor)} = {{ low = {float(r.low)}, high = {float(r.high)}, "
            f"saturation = {float(r.saturation)} }}"
            for r in calibration.ranges
        ),
    ]
    return "\n".join(lines) + "\n"


def save_table(calibration: Calibration, path: str | Path) -> None:
    write_atomically(path, format_table(calibration).encode())


def load_table(path: str | Path) -> Calibration:
    try:
        fields = tomllib.loads(read_bytes(path).decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise Error(
            f"{path}: is neither samples (.npy, .npz, an image) nor a calibration table in UTF-8"
        ) from None
    except (ValueError, RecursionError) as error:
        raise Error(f"{path}: is not a calibration table: {error}") from None
    version = fields.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise Error(f"{path}: is a table of version {version}; upgrade npuc, or calibrate again")
    try:
        table = _Table.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        if first["type"] == "missing" and first["loc"][0] in SECTIONS and not first["loc"][1:]:
            raise Error(
                f"{path}: lacks [{first['loc'][0]}], so it may be cut short; copy it again, "
                "or put that line back if you emptied the section"
            ) from None
        raise Error(f"{path}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None

    def floats(data: bytes, key: str, least: float = -np.inf) -> Array:
        values = np.frombuffer(data, "<f4", len(data) // 4)
        if len(data) % 4 or not (np.isfinite(values) & (values > least)).all():
            raise Error(f"{path}: {key} is damaged; calibrate again")
        return values

    return Calibration(
        table.model,
        Scheme(table.weights == "per-tensor", table.activations == "symmetric"),
        tuple(table.fp16),
        tuple(table.requantized),
        tuple(Range(name, r.low, r.high, r.saturation) for name, r in table.ranges.items()),
        tuple(Gains(name, floats(g, f"gains.{name}", 0)) for name, g in table.gains.items()),
        tuple(
            Correction(name, floats(c.bias, f"corrections.{name}"), c.rounding, c.coverage)
            for name, c in table.corrections.items()
        ),
        tuple(table.equalized),
        tuple(table.wide),
        tuple(table.carried),
    )
