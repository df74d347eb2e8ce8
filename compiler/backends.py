"""What a back end is, and the edge NPU as the first."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import ClassVar, cast

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block
from xdsl.passes import ModulePass

from .. import plugins
from ..backend.loadable import Loadable
from ..backend.verifier import verify
from ..dialects import nn
from ..dialects.arithmetic import DType
from ..dialects.calibration import Scheme
from ..dialects.module import target_of
from ..dialects.nn.constraints import FixedGrid
from ..dialects.nn.scans import scans_of
from ..errors import Error
from ..targets import cost
from ..transforms.quantize import StoreLookups
from .pipelines import Optimizations, to_machine


class Backend(ABC):
    """Takes quantized `nn` to a file. Defining a subclass with a `name` makes it known.

    With no `--backend`, an output that ends in one of its `suffixes` chooses it.
    """

    name: ClassVar[str]
    suffixes: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            _BACKENDS[cls.name] = cls

    def constraints(self, module: ModuleOp) -> nn.Constraints:
        """All that the graph passes and the quantizer know of it."""
        return nn.Constraints()

    def cost(self, op: nn.KernelOp, dtype: DType) -> float:
        """Of a product in INT8 or FP16, in any unit. Mixed precision weighs layers by it."""
        return op.origin.macs * dtype.bytes

    def passes(self, optimizations: Optimizations) -> Sequence[ModulePass]:
        """They run after quantization, and must not change a result."""
        return ()

    @abstractmethod
    def write(self, module: ModuleOp) -> Loadable | bytes: ...


_BACKENDS: dict[str, type[Backend]] = {}


def find_backend(name: str | None = None, output: str | Path = "") -> Backend:
    plugins.load_all()
    suffix = Path(output).suffix.lower()
    name = name or {s: n for n, kind in _BACKENDS.items() for s in kind.suffixes}.get(suffix)
    name = name or Edge.name
    if name not in _BACKENDS:
        raise Error(f"no back end is called {name!r}; use {', '.join(_BACKENDS)}")
    return _BACKENDS[name]()


class Edge(Backend):
    """The NPU that the module's target describes."""

    name = "edge"

    def constraints(self, module: ModuleOp) -> nn.Constraints:
        rules = target_of(module).quantization
        return nn.Constraints(
            scheme=Scheme(rules.weights == "per-tensor", rules.activations == "symmetric")
        )

    def cost(self, op: nn.KernelOp, dtype: DType) -> float:
        scan = scans_of(cast(Block, op.parent)).get(op)
        return self._cycles(op, dtype) * (scan.times if scan else 1)

    def _cycles(self, op: nn.KernelOp, dtype: DType) -> float:
        """Its cycles on the array or, if they take longer, those of its weights on the bus."""
        target = target_of(cast(ModuleOp, op.get_toplevel_object()))
        kernel, (*pixels, channels) = op.kernel, op.tensor.shape
        if not isinstance(kernel, nn.Conv):
            depth = nn.Tensor.of(op.inputs[0]).shape[-1] * dtype.bytes
            passes = cost.conv_passes(target, (1, 1), depth, channels, spans=True)
            return prod(pixels[:2]) * cost.conv_cycles(target, passes, pixels[2])
        window, depth = kernel.window, kernel.weights.shape[3] * dtype.bytes
        if kernel.is_depthwise:
            size, pitch = channels * dtype.bytes, target.array.depth
            array = prod(pixels) * cost.depthwise_pixel_cycles(
                target, window.kernel, size, pitch, 1
            )
        else:
            spans = kernel.groups == window.dilation[1] == 1
            passes = cost.conv_passes(
                target, window.kernel, depth, channels // kernel.groups, spans
            )
            array = cost.conv_cycles(target, kernel.groups * passes, prod(pixels))
        return max(array, cost.bus_cycles(target, kernel.weights.size * dtype.bytes))

    def passes(self, optimizations: Optimizations) -> Sequence[ModulePass]:
        return to_machine(optimizations)

    def write(self, module: ModuleOp) -> Loadable:
        """Verifies the program that the bytes decode to."""
        loadable = Loadable.from_module(module)
        verify(loadable)
        return loadable


class TFLite(Backend):
    """A full-integer model in the built-in operators that LiteRT and TFLite Micro both run."""

    name, suffixes = "tflite", (".tflite",)

    def constraints(self, module: ModuleOp) -> nn.Constraints:
        from ..transforms import tflite

        tflite.require_no_host(module)  # before calibration takes its time
        return nn.Constraints(
            residual=False,
            table=False,
            lanes=1,
            fp16=False,
            expressions=False,
            scaling=False,
            rescaling_pools=False,
            symmetric_factors=False,
            fixed=tuple(FixedGrid(*entry) for entry in tflite.FIXED.items()),
        )

    def write(self, module: ModuleOp) -> bytes:
        from ..backend.tflite.flatbuffer import serialize
        from ..transforms import tflite

        return serialize(*tflite.lower(module))


class Onnx(Backend):
    """A QDQ model in standard operators, which onnxruntime fuses into integer kernels."""

    name, suffixes = "onnx", (".onnx",)

    def constraints(self, module: ModuleOp) -> nn.Constraints:
        return nn.Constraints(
            residual=False, table=False, lanes=1, symmetric_factors=False, lookups=False
        )

    def passes(self, optimizations: Optimizations) -> Sequence[ModulePass]:
        return [StoreLookups()]

    def write(self, module: ModuleOp) -> bytes:
        from ..transforms.onnx import lower

        return lower(module).SerializeToString()
