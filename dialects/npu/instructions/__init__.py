"""The engines' instructions, each declared once: fields, engine, memory, time and values.

A feature-map operand has two strides in NHWC (row, column), or three in NC1HWC0 (row, column,
block of C0 bytes). Accumulators hold 32-bit sums, densely, as `[rows, columns, channels]`.
"""

from .base import SLOTS as SLOTS
from .base import SUM_BYTES as SUM_BYTES
from .base import TABLE_BYTES as TABLE_BYTES
from .base import Engine as Engine
from .base import Instruction as Instruction
from .base import Nop as Nop
from .base import Slot as Slot
from .base import Timing as Timing
from .base import feature_map as feature_map
from .base import remembered as remembered
from .base import typed as typed
from .products import Conv as Conv
from .products import Depthwise as Depthwise
from .products import Drain as Drain
from .products import Mac as Mac
from .streams import Fill as Fill
from .streams import Lookup as Lookup
from .streams import Lrn as Lrn
from .streams import Move as Move
from .streams import Pool as Pool
from .streams import tap_cycles as tap_cycles
from .transfers import LoadAct as LoadAct
from .transfers import LoadWeight as LoadWeight
from .transfers import Store as Store
