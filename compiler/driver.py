"""`compile_model`, and the stages that it goes through."""

import gc
import math
import warnings
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import ArrayLike
from xdsl.dialects.builtin import ModuleOp

from ..backend.loadable import Loadable
from ..backend.verifier import verify_unfinished
from ..dialects.calibration import calibration_of
from ..dialects.locations import refusal
from ..dialects.manifest import ImageFormat, Manifest
from ..dialects.module import manifest_of, segments, set_target
from ..dialects.nn.constraints import CONSTRAINTS, ConstraintsAttr, constraints_of
from ..errors import Error
from ..samples import Data
from ..targets import Target, load_target
from ..transforms.nn import UnrollScans
from ..transforms.quantize import NativePorts
from .backends import Backend, Edge, find_backend
from .calibration.earlier import on_either_graph, tables_in
from .ir import is_ir_file, read_module, verify_module
from .pipelines import Optimizations, optimize, run_passes, stage_of
from .quantization import QuantizationOptions, Uncalibrated, is_quantized, quantize
from .tuning import best

if TYPE_CHECKING:
    from onnx import ModelProto


def compile_model(
    model: "str | Path | ModelProto",
    calib: Data | None = None,
    precision: str | None = None,
    target: str | Path | Target | None = None,
    *,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    input_values: Mapping[str, ArrayLike] | None = None,
    states: Mapping[str, str] | None = None,
    batch: int | None = None,
    outputs: str | Sequence[str] | None = None,
    no_host: bool = False,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    bgr: bool = False,
    uint8_input: bool = False,
    quantization: QuantizationOptions = QuantizationOptions(),
    disable: str | Iterable[str] = (),
    tune: bool = False,
    objective: str = "cycles",
    backend: str = "edge",
    native_io: bool = False,
) -> Any:
    """Compiles an ONNX or TFLite model, or a `.mlir` file of any stage, into a verified program.

    `calib` is samples or a calibration table. `target` is edge32 unless a `.mlir` file names its
    own. The keywords are the flags of `npuc compile`. The result is a `Loadable` or, from another
    `backend`, the bytes of its file.
    """
    disabled = frozenset([disable] if isinstance(disable, str) else disable)
    optimizations = Optimizations(disabled, objective=objective)
    writer = find_backend(backend)
    module = quantize_model(
        model,
        calib,
        precision,
        target,
        quantization,
        backend=writer,
        optimizations=optimizations,
        native_io=native_io,
        input_shapes=input_shapes,
        input_values=input_values,
        states=states,
        batch=batch,
        outputs=[outputs] if isinstance(outputs, str) else outputs,
        no_host=no_host,
        mean=None if mean is None else np.ravel(mean).tolist(),
        std=None if std is None else np.ravel(std).tolist(),
        bgr=bgr,
        uint8_input=uint8_input,
    )
    with naming(model):
        return finish(module, writer, optimizations, tune)


def compile_ir(path: str) -> Loadable:
    """For a command that has no flags to quantize with."""
    try:
        return compile_model(path)
    except Uncalibrated:
        raise Error(
            f"{path}: is float IR; first quantize it by npuc compile --emit quantized, "
            "with --calib or --precision fp16"
        ) from None


@contextmanager
def naming(model: "str | Path | ModelProto") -> Generator[None]:
    """Puts the model's file in front of a refusal: the IR does not know where it came from."""
    try:
        yield
    except Error as error:
        if isinstance(model, str | Path) and not str(error).startswith(str(model)):
            error.args = (f"{model}: {error}",)
        raise


def load_model(
    model: "str | Path | ModelProto",
    *,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    input_values: Mapping[str, ArrayLike] | None = None,
    states: Mapping[str, str] | None = None,
    batch: int | None = None,
    outputs: Sequence[str] | None = None,
    no_host: bool = False,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    bgr: bool = False,
    uint8_input: bool = False,
) -> ModuleOp:
    """An ONNX or TFLite model as `nn` ops, or the IR of a `.mlir` file."""
    if isinstance(model, str | Path) and is_ir_file(model):
        images = (mean, std, bgr, uint8_input)
        if any((input_shapes, input_values, states, batch, outputs, no_host, *images)):
            raise Error(f"{model}: is already imported; give options for reading it with the ONNX")
        module = read_module(model)
        for op in module.ops:
            if op.name == "func.func" and op not in segments(module):
                raise refusal(op, "a function to compile needs a body of one block")
        with naming(model):
            verify_unfinished(module)
        return module
    from onnx import ModelProto

    from ..frontend import import_model

    if not isinstance(model, str | PathLike | ModelProto):  # pyright: ignore[reportUnnecessaryIsInstance]
        raise Error(f"a model is a path or an onnx.ModelProto, not {type(model).__name__}")
    return import_model(
        model,
        input_shapes=input_shapes,
        input_values=input_values,
        states=states,
        batch=batch,
        outputs=outputs,
        no_host=no_host,
        image=_image_format(mean, std, bgr),
        uint8_input=uint8_input,
    )


def prepare(
    model: "str | Path | ModelProto",
    target: str | Path | Target | None = None,
    backend: Backend = Edge(),
    optimizations: Optimizations = Optimizations(),
    native_io: bool = False,
    **options: Any,
) -> ModuleOp:
    """The model on its target, with the graph optimized and ready to quantize."""
    if native_io and isinstance(backend, Edge):
        raise Error("--native-io is for exported models; name the output .tflite or .onnx")
    if native_io and options.get("uint8_input"):
        raise Error("--native-io makes the inputs INT8, and --uint8-input uint8; choose one")
    machine = None if target is None else load_target(target)
    module = load_model(model, **options)
    if not isinstance(backend, Edge) and (stage := stage_of(module)) in ("tile", "npu"):
        raise Error(
            f"{model}: is {stage} IR, and the {backend.name} back end takes quantized nn; "
            "give it the model, or what --emit quantized writes"
        )
    manifest = manifest_of(module)
    if not isinstance(backend, Edge) and manifest and manifest.states:
        raise Error(f"{model}: the {backend.name} back end keeps no state; leave out --state")
    if machine:
        set_target(module, machine)
    native_io = native_io or (constraints_of(module).native_io and not isinstance(backend, Edge))
    with naming(model):
        constraints = replace(
            backend.constraints(module), backend=backend.name, native_io=native_io
        )
    if constraints != constraints_of(module):
        module.attributes[CONSTRAINTS] = ConstraintsAttr(constraints)
        if is_ir_file(model):
            verify_module(module)
    # A calibration describes the graph as it stands.
    if not is_quantized(module) and calibration_of(module) is None:
        with naming(model):
            run_passes(module, optimize(optimizations))
    return module


@contextmanager
def _collecting_rarely() -> Generator[None]:
    """Compiling makes millions of small objects that stay alive; tracing them doubles its time."""
    usual = gc.get_threshold()
    gc.set_threshold(max(usual[0], 500_000), *usual[1:])
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@_collecting_rarely()
def quantize_model(
    model: "str | Path | ModelProto",
    calib: Data | None = None,
    precision: str | None = None,
    target: str | Path | Target | None = None,
    quantization: QuantizationOptions = QuantizationOptions(),
    **options: Any,
) -> ModuleOp:
    """The model with every value fixed, and ready to schedule."""
    work = partial(_quantize_model, model, calib, precision, target, quantization, options)
    return on_either_graph(work, bool(tables_in(calib)))


def _quantize_model(
    model: "str | Path | ModelProto",
    calib: Data | None,
    precision: str | None,
    target: str | Path | Target | None,
    quantization: QuantizationOptions,
    options: dict[str, Any],
) -> ModuleOp:
    module = prepare(model, target, **options)
    if not is_quantized(module):
        is_batched = (options.get("batch") or 1) > 1
        single = partial(prepare, model, target, **options | {"batch": None})
        with naming(model):
            quantize(module, precision, calib, quantization, single if is_batched else None)
            run_passes(
                module, options.get("optimizations", Optimizations()).at("after-quantization")
            )
    elif is_ir_file(model) and (
        precision or calib is not None or quantization != QuantizationOptions()
    ):
        message = f"{model} is quantized already, so calibration and precision have no effect"
        warnings.warn(message, stacklevel=1)
    return module


@_collecting_rarely()
def finish(
    module: ModuleOp,
    backend: Backend,
    optimizations: Optimizations = Optimizations(),
    tune: bool = False,
) -> Loadable | bytes:
    """Takes a quantized module, from any stage, through a back end."""
    if (tune or optimizations.objective != "cycles") and not isinstance(backend, Edge):
        flag = "--tune" if tune else "--objective"
        raise Error(
            f"{flag} times schedules on the simulator, and the {backend.name} back end has none"
        )
    run_passes(module, [NativePorts(), *([] if isinstance(backend, Edge) else [UnrollScans()])])
    run_passes(module, backend.passes(best(module, optimizations, tune)))
    built = backend.write(module)
    if isinstance(built, Loadable) and not built.programs:
        warnings.warn(_nothing_on_npu(built.manifest), stacklevel=1)
    return built


def _nothing_on_npu(manifest: Manifest) -> str:
    message = "nothing in the model runs on the NPU, so its cycles are 0"
    if any(node.op_type == "If" for node in manifest.host_nodes):
        return f"{message}; if an If tests an input, fix that with --input-value NAME=VALUE"
    return message


def build(
    module: ModuleOp, optimizations: Optimizations = Optimizations(), tune: bool = False
) -> Loadable:
    return cast(Loadable, finish(module, Edge(), optimizations, tune))


def _image_format(
    mean: Sequence[float] | None, std: Sequence[float] | None, bgr: bool
) -> ImageFormat:
    image = ImageFormat(
        (0.0,) if mean is None else tuple(map(float, mean)),
        (1.0,) if std is None else tuple(map(float, std)),
        bgr,
    )
    for flag, values in (("--mean", image.mean), ("--std", image.std)):
        if len(values) not in (1, 3) or not all(map(math.isfinite, values)):
            raise Error(f"{flag} takes one finite number, or three for R, G and B")
    if 0 in image.std:
        raise Error("--std divides the pixels, so it cannot be 0")
    return image
