"""Measures a compiled model against its float original, layer by layer.

The loadable records what its quantization went by, so the quantized `nn` module can be made again
from the ONNX model. Its interpreter shows every layer, and the binary confirms its outputs.
"""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument, Operation, SSAValue
from xdsl.parser import Parser
from xdsl.utils.exceptions import ParseError

from ..backend.loadable import Loadable
from ..dialects import nn
from ..dialects.arithmetic import Array, DType, count_saturated
from ..dialects.calibration import set_calibration
from ..dialects.module import segments
from ..dialects.records import parse_record
from ..errors import Error
from ..samples import sample_signatures
from ..simulator.interpreter import interpret, manifest_for
from ..simulator.nn_interpreter import evaluate, joining_steps
from ..transforms.nn.defer_softmax import scores_of
from ..transforms.quantize import AbsorbRounding, Quantize
from ..transforms.quantize.encoding import Encoding, attentions
from ..transforms.quantize.graph import RECIPE, computing_readers, input_ports, kernel_ops, repeats
from ..transforms.quantize.quantize import Lowering, Recipe
from .calibration.digest import is_digest_of
from .calibration.scores import REACH
from .distance import Distance
from .driver import prepare

Tensors = Mapping[str, Array]

LONGEST_RECIPE = 1 << 29
AGREEMENT_DB = 35  # FP16 sums depend on the tiling, so a binary may differ a little from `nn`
MISMATCH = "the loadable was not compiled from this model by this version of npuc; compile it again"


@dataclass
class LayerNoise:
    """`own` compares the layer with its float nodes, when both read the compiled model's values.

    `remedy` are the nodes to keep in FP16, to be rid of that error. Of attention's INT8 scores,
    only those count that have a weight, since the rest are meant to saturate.
    """

    tensor: str
    nodes: tuple[str, ...]
    encoding: Encoding
    remedy: tuple[str, ...] = ()
    are_scores: bool = False
    accumulated: Distance = field(default_factory=Distance)
    own: Distance = field(default_factory=Distance)
    values: int = 0
    saturated: int = 0

    def add(self, expected: Array, unrounded: Array, actual: Array) -> None:
        if self.are_scores:
            weighs = unrounded >= unrounded.max(-1, keepdims=True) - REACH
            expected, unrounded, actual = (x[weighs] for x in (expected, unrounded, actual))
        self.accumulated.add(expected, actual)
        self.own.add(unrounded, actual)
        self.values += actual.size
        form = self.encoding
        if form.dtype is DType.I8:
            gains = form.gains[0] if self.are_scores else form.gains
            codes = unrounded * (gains / form.scale) + form.zero_point
            self.saturated += count_saturated(codes)


class Comparison:
    """Takes the optimized float module that `loadable` was compiled from."""

    def __init__(self, module: ModuleOp, loadable: Loadable) -> None:
        recipe = _recipe(loadable)
        ours, theirs = manifest_for(module), loadable.manifest
        if (ours.inputs, ours.outputs) != (theirs.inputs, theirs.outputs):
            raise Error(MISMATCH)
        self._float, self._quantized, self._loadable = module, module.clone(), loadable
        if recipe.calibration:
            if (digest := recipe.calibration.model) and not is_digest_of(digest, module):
                raise Error(MISMATCH)
            set_calibration(self._quantized, recipe.calibration)
        elif not recipe.fp16:
            AbsorbRounding().apply(Context(), module)
        Quantize(recipe.fp16).apply(Context(), self._quantized)
        lowering = Lowering(module, recipe)
        by_name = {name: value for value, name in lowering.names.items()}
        scores = {scores_of(op)[0] for op in attentions(module)}
        self._repeats = repeats(module)
        self._twins: dict[SSAValue, SSAValue] = {}
        self._layers: dict[SSAValue, LayerNoise] = {}

        def pair(stored: SSAValue, real: SSAValue, nodes: tuple[str, ...]) -> None:
            self._twins[stored] = real
            remedy = _remedy(lowering, real, nodes) if recipe.calibration else ()
            encoding = lowering.encodings[real]
            are_scores = real in scores and encoding.dtype is DType.I8
            self._layers[real] = LayerNoise(
                lowering.names[real], nodes, encoding, remedy, are_scores
            )

        ports = input_ports(module)
        for new, old in zip(segments(self._quantized), segments(module), strict=True):
            for stored, real in zip(new.args, old.args, strict=True):
                is_input = any(ports[real].tensor.name == x.name for x in ours.inputs)
                pair(stored, real, ("model input" if is_input else "host",))
        for op in kernel_ops(self._quantized):
            if op.origin.tensor:
                pair(op.result, by_name[op.origin.tensor], op.origin.nodes)
        self.outputs = {output.name: Distance() for output in ours.outputs}
        self.first_tensors: dict[str, Array] = {}
        self._states = [ours.first_states()] * 2  # each model follows its own

    @property
    def layers(self) -> list[LayerNoise]:
        """Without the moves that the compiler added, which no node names and which lose nothing."""
        seen = (layer for layer in self._layers.values() if layer.values)
        return [layer for layer in seen if layer.nodes or layer.own.noise]

    def most_at_fault(self, count: int) -> list[LayerNoise]:
        noisy = (layer for layer in self.layers if layer.own.noise)
        return sorted(noisy, key=lambda layer: layer.own.sqnr_db)[:count]

    def add(self, inputs: Tensors) -> tuple[Tensors, Tensors]:
        """Compares one more pass. Returns the float model's outputs, and the compiled model's."""
        is_first = not self.first_tensors
        expected: dict[SSAValue, Array] = {}
        actual: dict[SSAValue, Array] = {}

        def see(stored: SSAValue, values: Array) -> None:
            if (real := self._twins.get(stored)) is None:
                return
            layer = self._layers[real]
            decoded = layer.encoding.decode(values)
            if isinstance(real.owner, nn.ScanningOp):
                unrounded = decoded
            else:
                is_input = not isinstance(real.owner, nn.KernelOp)
                unrounded = expected[real] if is_input else _from(actual, real, self._repeats)
            layer.add(expected[real], unrounded, decoded)
            actual[real] = decoded
            if is_first:
                self.first_tensors[f"float/{layer.tensor}"] = expected[real]
                self.first_tensors[f"compiled/{layer.tensor}"] = decoded

        reference = _observe(self._float, {**self._states[0], **inputs}, expected.__setitem__)
        outputs = _observe(self._quantized, {**self._states[1], **inputs}, see)
        self._states = [self._loadable.manifest.states_after(x) for x in (reference, outputs)]
        if is_first:
            self._confirm(inputs, outputs)
        for name, distance in self.outputs.items():
            if reference[name].shape == outputs[name].shape:
                distance.add(reference[name], outputs[name])
        return reference, outputs

    def _confirm(self, inputs: Tensors, outputs: Tensors) -> None:
        for name, simulated in interpret(self._loadable.to_module(), inputs).items():
            distance = Distance()
            if simulated.dtype.kind == "f" and simulated.shape == outputs[name].shape:
                distance.add(outputs[name], simulated)
            if distance.sqnr_db < AGREEMENT_DB:
                raise Error(
                    f"the loadable's output {name!r} is only within {distance.sqnr_db:.0f} dB of "
                    f"the quantized model's. Probably {MISMATCH}. If it still differs, that is a "
                    "bug in npuc"
                )


def _observe(
    module: ModuleOp, inputs: Tensors, see: Callable[[SSAValue, Array], None]
) -> dict[str, Array]:
    """Runs one pass, and shows `see` each tensor that an op reads or makes, once."""
    arguments, see = set[SSAValue](), joining_steps(see, repeats(module))

    def see_op(op: nn.KernelOp, operands: Sequence[Array], result: Array) -> None:
        for value, values in zip(op.inputs, operands, strict=True):
            if isinstance(value, BlockArgument) and value not in arguments:
                arguments.add(value)
                see(value, values)
        see(op.result, result)

    with np.errstate(all="ignore"):
        return interpret(module, inputs, see_op)


def original_of(model: str | Path, loadable: Loadable) -> ModuleOp:
    """Reads the model as it was read for `loadable`."""
    manifest = loadable.manifest
    fixed = [x.tensor for x in manifest.fixed]
    read = partial(
        prepare,
        model,
        loadable.target,
        input_shapes={s.name: s.shape for s in (*sample_signatures(manifest), *fixed)},
        input_values={x.tensor.name: x.array for x in manifest.fixed},
        states={state.input: state.output for state in manifest.states},
        batch=manifest.batch if manifest.batch > 1 else None,
        outputs=[output.name for output in manifest.outputs],
        mean=manifest.image.mean,
        std=manifest.image.std,
        bgr=manifest.image.bgr,
    )
    module = read()
    return module if manifest_for(module).inputs == manifest.inputs else read(uint8_input=True)


def _remedy(lowering: Lowering, value: SSAValue, nodes: tuple[str, ...]) -> tuple[str, ...]:
    """A product rounds its result for its readers, so those must move with it."""
    ops = [op for op in lowering.storage.integer if op.origin.nodes[:1] == nodes[:1]]
    if lowering.encodings[value].dtype is DType.I8:
        op = value.owner
        is_own = isinstance(op, nn.KernelOp) and isinstance(op.kernel, nn.Map | nn.Pool | nn.Lrn)
        ops += [op] if isinstance(op, nn.KernelOp) and is_own else computing_readers(value)
    movable = (op for op in ops if not isinstance(op, nn.FunctionOp))
    return tuple(dict.fromkeys(node for op in movable for node in op.origin.nodes[:1]))


def _from(
    known: Mapping[SSAValue, Array], value: SSAValue, times: Mapping[Operation, int]
) -> Array:
    """Computes a float tensor from the nearest `known` ones. Inside a scan, each has all steps."""
    if value in known or not isinstance(op := value.owner, nn.KernelOp):
        return known[value]
    operands = [_from(known, operand, times) for operand in op.inputs]
    if op not in times:
        return evaluate(op, operands)
    steps = [
        np.split(values, times[op]) if x.owner in times else [values] * times[op]
        for x, values in zip(op.inputs, operands, strict=True)
    ]
    return np.concatenate([evaluate(op, step) for step in zip(*steps, strict=True)])


def _recipe(loadable: Loadable) -> Recipe:
    try:
        text = zlib.decompressobj().decompress(loadable.sections[RECIPE], LONGEST_RECIPE).decode()
        return parse_record(Parser(Context(), text), Recipe)
    except (KeyError, ValueError, zlib.error, ParseError):
        raise Error(
            "the loadable has no record of its quantization; compile it from ONNX"
        ) from None
