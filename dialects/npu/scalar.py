"""The scalar part of a bundle. It takes effect after the bundle's slots have been issued."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

from .fields import AtMost, Bits, ScalarRegister, Word
from .instructions import Engine


@dataclass(frozen=True)
class Scalar:
    mnemonic: ClassVar[str]


@dataclass(frozen=True)
class Set(Scalar):
    """Sets a register. All are zero when a program starts, and r0 stays so."""

    mnemonic = "set"
    register: ScalarRegister
    value: Word


@dataclass(frozen=True)
class Add(Scalar):
    """Adds to a register."""

    mnemonic = "add"
    register: ScalarRegister
    value: Word


@dataclass(frozen=True)
class Loop(Scalar):
    """Runs the next `bundles` bundles `count` times. Extensions do not count; loops do not nest."""

    mnemonic = "loop"
    count: Annotated[int, Bits(24)]
    bundles: Annotated[int, Bits(14)]


@dataclass(frozen=True)
class Barrier(Scalar):
    """Holds issue until `engines` have finished all that was issued to them.

    With `all_cores`, it then holds it until every core has reached such a barrier, and for the
    target's barrier time after that.
    """

    mnemonic = "barrier"
    engines: Annotated[tuple[Engine, ...], AtMost(lambda target: len(Engine))]
    all_cores: bool = False


FULL_BARRIER = Barrier(tuple(Engine), all_cores=True)
