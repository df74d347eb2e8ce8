"""The `npu` dialect: the machine's instructions, with addresses, events and bundles."""

from xdsl.ir import Dialect

from .instructions import (
    SLOTS,
    Conv,
    Depthwise,
    Drain,
    Engine,
    Fill,
    Instruction,
    LoadAct,
    LoadWeight,
    Lookup,
    Lrn,
    Mac,
    Move,
    Nop,
    Pool,
    Slot,
    Store,
    Timing,
)
from .operands import DRAM, SRAMS, Access, Memory, Operand, sram_bytes
from .ops import (
    INSTRUCTION_OPS,
    INSTRUCTIONS,
    SCALARS,
    BundleOp,
    CoreOp,
    HeaderAttr,
    InstructionOp,
    ProgramOp,
    programs,
)
from .program import Bundle, Header, Item, Layer, Placement, Program, as_bundle
from .scalar import FULL_BARRIER, Add, Barrier, Loop, Scalar, Set
from .sections import SectionsAttr
from .vector import Vector

NPU = Dialect(
    "npu",
    [ProgramOp, CoreOp, BundleOp, *INSTRUCTION_OPS.values()],
    [HeaderAttr, SectionsAttr, *(op.ATTRIBUTE for op in INSTRUCTION_OPS.values())],
)

__all__ = [
    "DRAM",
    "FULL_BARRIER",
    "INSTRUCTIONS",
    "INSTRUCTION_OPS",
    "NPU",
    "SCALARS",
    "SLOTS",
    "SRAMS",
    "Access",
    "Add",
    "Barrier",
    "Bundle",
    "BundleOp",
    "Conv",
    "CoreOp",
    "Depthwise",
    "Drain",
    "Engine",
    "Fill",
    "Header",
    "HeaderAttr",
    "Instruction",
    "InstructionOp",
    "Item",
    "Layer",
    "LoadAct",
    "LoadWeight",
    "Lookup",
    "Loop",
    "Lrn",
    "Mac",
    "Memory",
    "Move",
    "Nop",
    "Operand",
    "Placement",
    "Pool",
    "Program",
    "ProgramOp",
    "Scalar",
    "Set",
    "Slot",
    "Store",
    "Timing",
    "Vector",
    "as_bundle",
    "programs",
    "sram_bytes",
]
