"""Compiles ONNX models for edge NPUs, and runs them on a cycle-counting simulator."""

from importlib import import_module

from .errors import Error

TYPE_CHECKING = False  # Ctrl-C gives a traceback until this has loaded, and `typing` is slow
if TYPE_CHECKING:
    from .backend.loadable import Loadable
    from .compiler.driver import compile_model
    from .compiler.quantization import QuantizationOptions
    from .runtime.session import Session
    from .targets import load_target

__version__ = "0.1.0"
__all__ = ["Error", "Loadable", "QuantizationOptions", "Session", "compile_model", "load_target"]

# Loaded on first use: running a model needs no compiler, and compiling one needs no runtime.
_HOMES = {
    "Loadable": ".backend.loadable",
    "QuantizationOptions": ".compiler.quantization",
    "Session": ".runtime.session",
    "compile_model": ".compiler.driver",
    "load_target": ".targets",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_HOMES[name], __name__), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
