"""The `npu` dialect: the machine's instructions, with addresses, events and bundles."""

from xdsl.ir import Dialect

from ..module import TargetAttr as TargetAttr
from .instructions import SLOTS as SLOTS
from .instructions import Conv as Conv
from .instructions import Depthwise as Depthwise
from .instructions import Drain as Drain
from .instructions import Engine as Engine
from .instructions import Fill as Fill
from .instructions import Instruction as Instruction
from .instructions import LoadAct as LoadAct
from .instructions import LoadWeight as LoadWeight
from .instructions import Lookup as Lookup
from .instructions import Lrn as Lrn
from .instructions import Mac as Mac
from .instructions import Move as Move
from .instructions import Nop as Nop
from .instructions import Pool as Pool
from .instructions import Slot as Slot
from .instructions import Store as Store
from .instructions import Timing as Timing
from .instructions import feature_map as feature_map
from .instructions import typed as typed
from .operands import DRAM as DRAM
from .operands import SRAMS as SRAMS
from .operands import Access as Access
from .operands import Memory as Memory
from .operands import Operand as Operand
from .operands import sram_bytes as sram_bytes
from .ops import FINAL as FINAL
from .ops import INSTRUCTION_OPS as INSTRUCTION_OPS
from .ops import INSTRUCTIONS as INSTRUCTIONS
from .ops import PLUG_IN_INSTRUCTIONS as PLUG_IN_INSTRUCTIONS
from .ops import SCALARS as SCALARS
from .ops import AddOp as AddOp
from .ops import BarrierOp as BarrierOp
from .ops import BundleOp as BundleOp
from .ops import BytesAttr as BytesAttr
from .ops import ConvOp as ConvOp
from .ops import CoreOp as CoreOp
from .ops import DepthwiseOp as DepthwiseOp
from .ops import DrainOp as DrainOp
from .ops import DTypeAttr as DTypeAttr
from .ops import EngineAttr as EngineAttr
from .ops import FillOp as FillOp
from .ops import InstructionOp as InstructionOp
from .ops import LayerAttr as LayerAttr
from .ops import LoadActOp as LoadActOp
from .ops import LoadWeightOp as LoadWeightOp
from .ops import LookupOp as LookupOp
from .ops import LoopOp as LoopOp
from .ops import LrnOp as LrnOp
from .ops import MoveOp as MoveOp
from .ops import NopOp as NopOp
from .ops import NormalizationAttr as NormalizationAttr
from .ops import OperandAttr as OperandAttr
from .ops import PlacementAttr as PlacementAttr
from .ops import PoolKindAttr as PoolKindAttr
from .ops import PoolOp as PoolOp
from .ops import ProgramOp as ProgramOp
from .ops import RescaleAttr as RescaleAttr
from .ops import SetOp as SetOp
from .ops import StepAttr as StepAttr
from .ops import StoreOp as StoreOp
from .ops import VectorOp as VectorOp
from .ops import WindowAttr as WindowAttr
from .ops import WriteBackAttr as WriteBackAttr
from .ops import define_instruction as define_instruction
from .ops import op_for as op_for
from .ops import programs as programs
from .program import Bundle as Bundle
from .program import Header as Header
from .program import Item as Item
from .program import LayerDescriptor as LayerDescriptor
from .program import Placement as Placement
from .program import Program as Program
from .program import as_bundle as as_bundle
from .properties import attributes_of as attributes_of
from .scalar import FULL_BARRIER as FULL_BARRIER
from .scalar import Add as Add
from .scalar import Barrier as Barrier
from .scalar import Loop as Loop
from .scalar import Scalar as Scalar
from .scalar import Set as Set
from .sections import SectionsAttr
from .vector_instruction import Vector as Vector

NPU = Dialect(
    "npu",
    [ProgramOp, CoreOp, BundleOp, *INSTRUCTION_OPS.values()],
    [SectionsAttr, TargetAttr, *attributes_of("npu")],
)
