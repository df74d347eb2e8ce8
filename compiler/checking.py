"""Pins a miscompile on one pass, by interpreting the IR after each."""

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..dialects import nn
from ..dialects.arithmetic import Array
from ..dialects.manifest import Manifest
from ..errors import Error
from ..samples import Data, load_samples
from ..simulator.interpreter import interpret, manifest_for
from ..transforms import quantize
from ..transforms.quantize.graph import kernel_ops
from .quantization import is_quantized

FLOAT_TOLERANCE = 0.01  # of an output's largest magnitude: a pass may reorder float sums


class ResultChecker:
    """Holds the model's outputs, for `data` or for one random pass.

    A model whose products are all INT8 must keep every bit. The passes that quantize are meant to
    change values, so each of them sets new expectations.
    """

    def __init__(self, module: ModuleOp, data: Data | None = None) -> None:
        manifest = manifest_for(module)
        self._passes = [random_inputs(manifest)] if data is None else load_samples(data, manifest)
        self._expect(module)

    def check(self, last_pass: ModulePass, module: ModuleOp) -> None:
        if isinstance(last_pass, quantize.PASSES):
            self._expect(module)
            return
        for inputs, expected in zip(self._passes, self._expected, strict=True):
            try:
                outputs = interpret(module, inputs)
            except Error as error:
                raise Error(f"{last_pass.name} leaves IR that does not run: {error}") from None
            for name, values in expected.items():
                if difference := self._difference(values, outputs.get(name)):
                    raise Error(f"{last_pass.name} changes the result: {name!r} {difference}")

    def _expect(self, module: ModuleOp) -> None:
        self._expected = [interpret(module, inputs) for inputs in self._passes]
        self._tolerance = FLOAT_TOLERANCE if _may_reorder_float_sums(module) else 0.0

    def _difference(self, expected: Array, actual: Array | None) -> str:
        if actual is None or actual.shape != expected.shape:
            return f"no longer has shape {list(expected.shape)}"
        expected, actual = expected.astype(np.float64), actual.astype(np.float64)
        bound = self._tolerance * np.abs(expected[np.isfinite(expected)]).max(initial=0)
        wrong = ~np.isclose(actual, expected, rtol=0, atol=bound, equal_nan=True)
        if not wrong.any():
            return ""
        first = tuple(np.argwhere(wrong)[0].tolist())
        return (
            f"differs in {wrong.sum()} of {wrong.size} values; "
            f"at {list(first)} it was {expected[first]:g} and is {actual[first]:g}"
        )


def random_inputs(manifest: Manifest) -> dict[str, Array]:
    """Wide integers are usually indices or masks, so they get only 0 and 1."""
    generator = np.random.default_rng(0)
    inputs: dict[str, Array] = {}
    for signature in manifest.inputs:
        dtype = np.dtype(signature.dtype)
        if dtype.kind == "f":
            values = generator.standard_normal(signature.shape)
        else:
            is_byte = signature.dtype in ("int8", "uint8")
            values = generator.integers(256 if is_byte else 2, size=signature.shape)
        inputs[signature.name] = np.asarray(values).astype(dtype)
    return inputs


def _may_reorder_float_sums(module: ModuleOp) -> bool:
    """In `tile` and `npu` the order is already fixed."""
    return not is_quantized(module) or any(
        isinstance(op.kernel, nn.Product) and not nn.Tensor.of(op.inputs[0]).dtype.is_integer
        for op in kernel_ops(module)
    )
