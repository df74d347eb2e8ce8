"""From float32 `nn` to INT8 and FP16. Everything that data decided is read from the IR."""

from .absorb_rounding import AbsorbRounding
from .exponentials import TabulateExponentials
from .fuse_write_back import FuseWriteBack
from .narrow_maps import NarrowMaps
from .native_ports import NativePorts
from .quantize import Quantize
from .store_lookups import StoreLookups
from .tabulate import Tabulate
from .widen_outputs import WidenOutputs

PASSES = (
    AbsorbRounding,
    Quantize,
    Tabulate,
    TabulateExponentials,
    FuseWriteBack,
    NativePorts,
    StoreLookups,
    NarrowMaps,
    WidenOutputs,
)
QUANTIZE = (Quantize(),)
