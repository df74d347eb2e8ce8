"""Writes `npu_cubics_pkg.sv`: the function unit's tables and constants, from the simulator's."""

from collections.abc import Iterator
from math import frexp
from textwrap import wrap

import numpy as np

from ..dialects import cubics, functions
from .fields import indented

TABLES = {
    "Exp2": cubics.EXP2,
    "Log2": cubics.LOG2,
    "Tanh": cubics.TANH,
    "Erf": cubics.ERF,
    "Sine": cubics.SINE,
}
ONE = np.array([[1 << cubics.VALUE_BITS], [0], [0], [0]])  # a row for results that need no cubic
FIGURES = {
    "CubicBits": cubics.VALUE_BITS,
    "OffsetBits": functions.OFFSET_BITS,
    "PowerBits": functions.POWER_BITS,
    "PowerLimit": functions.POWER_LIMIT,
    "LogarithmBits": functions.LOGARITHM_BITS,
    "AngleBits": functions.ANGLE_BITS,
    "SmallAngleExponent": frexp(functions.SMALL_ANGLE)[1] - 24,
    "Log2EBits": cubics.LOG2_E_BITS,
    "Ln2Bits": cubics.LN2_BITS,
    "GreatestExponent": cubics.GREATEST_EXPONENT,
    "TanhRows": cubics.TANH.rows,
    "ErfRows": cubics.ERF.rows,
}


def cubics_package() -> str:
    lines = [
        "// Written by `npuc rtl` from dialects/cubics.py and dialects/functions.py. Do not edit.",
        "",
        "package npu_cubics_pkg;",
        *indented([*_constants(), *_rows()]),
        "endpackage",
    ]
    return "\n".join(lines) + "\n"


def _constants() -> Iterator[str]:
    yield from (f"localparam int {name} = {value};" for name, value in FIGURES.items())
    for name, value in {"Log2E": cubics.LOG2_E, "Ln2": cubics.LN2, "Turn": cubics.turn()}.items():
        bits = value.bit_length()
        yield f"localparam logic [{bits - 1}:0] {name} = {bits}'h{value:x};"


def _rows() -> Iterator[str]:
    """All tables in one, with the first row of each."""
    parts = {name: cubics.coefficients(table) for name, table in TABLES.items()} | {"One": ONE}
    columns, first = np.hstack(list(parts.values())), 0
    rows = columns.shape[1]
    yield from ("", f"typedef logic [{(rows - 1).bit_length() - 1}:0] row_t;")
    for name, part in parts.items():
        yield f"localparam row_t {name}Row = {first};"
        first += part.shape[1]
    for power, column in enumerate(columns):
        bits = int((np.abs(columns[power:]).sum(0) + len(columns)).max()).bit_length() + 1
        values = ", ".join(f"{bits}'h{int(x) % (1 << bits):x}" for x in column)
        yield ""
        yield f"typedef logic signed [{bits - 1}:0] horner{power}_t;  // the terms from this one up"
        yield f"localparam horner{power}_t Cubic{power}[{rows}] = '{{"
        yield from indented(wrap(values, 96))
        yield "};"
