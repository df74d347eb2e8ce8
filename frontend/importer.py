"""ONNX to `nn`: a manifest, and one function of float32 ops for each NPU segment."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

import onnx
from numpy.typing import ArrayLike
from xdsl.dialects import func
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, ModuleOp, StringAttr, UnitAttr

from ..dialects.manifest import (
    FixedInput,
    HostStep,
    ImageFormat,
    Manifest,
    NpuStep,
    State,
    check_manifest,
)
from ..dialects.metadata import METADATA
from ..dialects.module import EXACT, LOOKUPS, QUANTIZED_WEIGHTS, set_manifest
from ..dialects.npu.sections import add_sections
from ..errors import Error
from .frames import take_raw_frames
from .graph import tidy
from .lookups import lookup_types
from .model_file import metadata_of, read_model
from .partition import Partition, constants_step, find_partitions, host_step, npu_step, signature
from .signature import Shapes, copies_for, settle_inputs
from .translation import Translation, describe, translate

SOURCE_PRECISION = "nn.source_precision"  # the model's kind: float32, float16 or quantized


def import_model(
    model: str | PathLike[str] | onnx.ModelProto,
    *,
    input_shapes: Shapes | None = None,
    input_values: Mapping[str, ArrayLike] | None = None,
    states: Mapping[str, str] | None = None,
    batch: int | None = None,
    outputs: Sequence[str] | None = None,
    no_host: bool = False,
    image: ImageFormat = ImageFormat(),
    uint8_input: bool = False,
) -> ModuleOp:
    """Imports a model, for passes of `batch` samples and cut at the tensors `outputs`.

    `input_values` make inputs constant, and `states` map inputs to the outputs that feed them.
    `no_host` refuses a model that needs the host. `image` says how photos become inputs; with
    `uint8_input` the ports normalize by it, so that the model takes raw frames.
    """
    source = model if isinstance(model, onnx.ModelProto) else Path(model)
    label = source if isinstance(source, Path) else "model"
    batch = 1 if batch is None else batch
    try:
        shapes, fixed = input_shapes or {}, input_values or {}
        graph = tidy(proto := read_model(source, shapes, fixed, outputs), outputs)
        values = settle_inputs(graph.inputs, shapes, fixed)
        inputs = {name: value for name, value in values.items() if name not in fixed}
        pairs = tuple(State(*pair) for pair in (states or {}).items())
        copies = copies_for(batch, {k: x for k, x in inputs.items() if k not in (states or ())})
        translation = translate(graph, values)
        partitions = find_partitions(translation)
        if no_host:
            _refuse_host_work(partitions)
        steps, segments = _build_steps(translation, partitions, copies, pairs)
        manifest = Manifest(
            tuple(signature(name, value, copies) for name, value in inputs.items()),
            tuple(signature(name, translation.values[name], copies) for name in graph.outputs),
            tuple(steps),
            batch,
            image,
            pairs,
            tuple(FixedInput(signature(k, values[k], 1), values[k].array.tobytes()) for k in fixed),
        )
        for output in manifest.outputs:
            if output.dtype == "object":
                raise Error(f"the output {output.name!r} is not a tensor of numbers; use --outputs")
        check_manifest(manifest)
        module = ModuleOp([*segments], {SOURCE_PRECISION: StringAttr(translation.precision)})
        if translation.quantizes_weights and translation.precision != "quantized":
            module.attributes[QUANTIZED_WEIGHTS] = UnitAttr()
        results = (
            name for partition in partitions if partition.on_npu for name in partition.outputs
        )
        if exact := [StringAttr(name) for name in results if name in translation.exact]:
            module.attributes[EXACT] = ArrayAttr(exact)
        if lookups := lookup_types(partitions):
            module.attributes[LOOKUPS] = DictionaryAttr(lookups)
        set_manifest(module, take_raw_frames(manifest) if uint8_input else manifest)
        add_sections(module, {METADATA: metadata_of(proto).to_bytes()})
    except Error as error:
        raise Error(f"{label}: {error}") from error.__cause__
    except MemoryError:
        raise Error(f"{label}: its tensors do not fit in this computer's memory") from None
    return module


def _refuse_host_work(partitions: Sequence[Partition]) -> None:
    if left := [work for partition in partitions for work in partition.work if work.reason]:
        more = f" {len(left) - 1} more nodes need it too." if len(left) > 1 else ""
        raise Error(
            f"{describe(left[0].node.proto)} needs the host. {left[0].reason}{more}\n"
            "Cut the model before it with --outputs, or leave out --no-host."
        )


def _build_steps(
    translation: Translation, partitions: Sequence[Partition], copies: int, states: Sequence[State]
) -> tuple[list[NpuStep | HostStep], list[func.FuncOp]]:
    values = translation.values
    steps: list[NpuStep | HostStep] = []
    segments: list[func.FuncOp] = []
    for partition in partitions:
        if partition.on_npu:
            step, segment = npu_step(f"segment{len(segments)}", partition, values, copies, states)
            steps.append(step)
            segments.append(segment)
        else:
            steps.append(host_step(partition, copies))
    if constants := [k for k in dict.fromkeys(translation.graph.outputs) if values[k].is_constant]:
        steps.append(constants_step(constants, values, copies))
    return steps, segments
