"""Rebuilds each segment in INT8 and FP16."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TypeVar, cast

import numpy as np
from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...dialects import nn
from ...dialects.arithmetic import Array, DType, WriteBack
from ...dialects.calibration import CALIBRATION, Calibration, Scheme, calibration_of
from ...dialects.locations import refusal
from ...dialects.manifest import NpuStep, Port
from ...dialects.module import manifest_of, segments, set_manifest
from ...dialects.npu.sections import add_sections
from ...dialects.records import format_record
from ...errors import Error
from .absorb_rounding import AbsorbRounding
from .encoding import Encoding, calibrated_encodings, given_encodings, named_tensors
from .equalize import equalized
from .exponentials import TabulateExponentials
from .fuse_write_back import FuseWriteBack
from .graph import (
    RECIPE,
    Copying,
    describe,
    is_quantized,
    kernel_of,
    kernel_ops,
    results_of,
    tensor_names,
)
from .kernels import conversion, lower_kernel
from .narrow_maps import NarrowMaps
from .recurrence import recurrences
from .sharing import carries_gains
from .storage import Storage, calibrated_storage, given_storage
from .tabulate import Tabulate
from .wide import allows_wide, can_be_wide, in_two_rows
from .widen_outputs import WidenOutputs
from .width import overflows_fp16

K = TypeVar("K", bound=nn.Kernel)


@dataclass(frozen=True, eq=False)
class Recipe:
    """All that `nn-quantize` went by. The loadable carries it, so that layers can be compared."""

    fp16: bool = False
    calibration: Calibration | None = None


@dataclass(frozen=True)
class Quantize(ModulePass):
    """Gives every tensor its stored type and its scale, and every product integer weights.

    With an `nn.calibration` attribute, the module goes to INT8 by its ranges, gains and
    corrections; no range is changed. Without one, it keeps the scales and rounding points of a
    pre-quantized model, and the rest goes to FP16. The option `fp16` takes everything to FP16.
    The ports of the manifest take over the conversion of inputs and outputs.

    The pass starts with `nn-absorb-rounding`, and ends with `nn-tabulate`,
    `nn-tabulate-exponentials`, `nn-fuse-write-back`, `nn-narrow-maps` and `nn-widen-outputs`. It
    leaves a quantized module alone.
    """

    name = "nn-quantize"

    fp16: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if is_quantized(op):
            return
        recipe = Recipe(self.fp16, None if self.fp16 else calibration_of(op))
        if not self.fp16 and not recipe.calibration:
            AbsorbRounding().apply(ctx, op)
        lowering = Lowering(op, recipe)
        _require_scheme(op, lowering)
        lowering.convert_ports(op)
        for segment in segments(op):
            Rewriter.replace_op(segment, lowering.segment(segment))
        _finish(ctx, op, recipe)


def quantized_copy(module: ModuleOp, calibration: Calibration | None) -> ModuleOp:
    """What `nn-quantize` would make of a float module. It is all FP16 without a calibration."""
    if is_quantized(module):
        return module.clone()
    lowering = Lowering(module, recipe := Recipe(not calibration, calibration))
    _require_scheme(module, lowering)
    twins: dict[Operation, Operation] = {f: lowering.segment(f) for f in segments(module)}
    copy = ModuleOp([twins.get(op) or op.clone() for op in module.ops], dict(module.attributes))
    lowering.convert_ports(copy)
    _finish(Context(), copy, recipe)
    return copy


def _finish(ctx: Context, op: ModuleOp, recipe: Recipe) -> None:
    if nn.constraints_of(op).expressions and nn.constraints_of(op).lookups:
        Tabulate().apply(ctx, op)
    if nn.constraints_of(op).table:
        TabulateExponentials().apply(ctx, op)
    FuseWriteBack().apply(ctx, op)
    if (wanted := nn.constraints_of(op)).typed_maps or wanted.backend == nn.Constraints.backend:
        NarrowMaps(exact=not recipe.calibration).apply(ctx, op)
    if recipe.calibration:
        WidenOutputs().apply(ctx, op)
    op.attributes.pop(CALIBRATION, None)
    packed = zlib.compress(format_record(recipe).encode(), 1)
    add_sections(op, {RECIPE: packed})


class Lowering:
    """Builds the quantized twin of each segment. Its ops' origins have unique tensor names."""

    def __init__(self, module: ModuleOp, recipe: Recipe) -> None:
        self.module, self.calibration = module, recipe.calibration
        self.names = tensor_names(module)
        self.storage: Storage
        if self.calibration:
            wide = _wide_layers(module, self.calibration)
            carried = named_tensors(module, self.calibration.carried)
            self.storage = calibrated_storage(module, set(self.calibration.fp16), wide, carried)
            self.encodings = calibrated_encodings(module, self.storage, self.calibration)
        else:
            self.storage = given_storage(module, keep_grids=not recipe.fp16)
            self.encodings = given_encodings(self.storage)
        corrections = self.calibration.corrections if self.calibration else ()
        self._corrections = {correction.tensor: correction for correction in corrections}
        for steps in recurrences(kernel_ops(module)) if corrections else ():
            for last, name in pairwise(self.names[op.result] for op in steps):
                if last in self._corrections:
                    self._corrections.setdefault(name, self._corrections[last])
        self._stored: dict[tuple[SSAValue, nn.Tensor], SSAValue] = {}

    def segment(self, original: func.FuncOp) -> func.FuncOp:
        block = Block(arg_types=[self._tensor(argument).type for argument in original.args])
        for old, new in zip(original.args, block.args, strict=True):
            self._stored[old, self._tensor(old)] = new
        for op in original.body.ops:
            if isinstance(op, nn.KernelOp) and not isinstance(op.kernel, nn.Constant):
                self._lower(op, block)
            elif not isinstance(op, nn.KernelOp | func.ReturnOp):
                raise refusal(op, f"{op.name} has no quantized form; lower it to nn ops first")
        results = [self._value(v, self.encodings[v], block) for v in results_of(original)]
        block.add_op(func.ReturnOp(*results))
        signature = (block.arg_types, [result.type for result in results])
        return func.FuncOp(original.sym_name.data, signature, Region(block))

    def operand_encodings(self, op: nn.KernelOp) -> list[Encoding]:
        """The forms in which `op` reads its operands."""
        held, result = [self.encodings[x] for x in op.inputs], self.encodings[op.result]
        if isinstance(op.kernel, Copying):
            return [replace(form, dtype=result.dtype, grid=result.grid) for form in held]
        if isinstance(op, nn.FunctionOp) and result.dtype is DType.I8 and held[0].grid:
            return [replace(held[0], dtype=DType.I8)]
        if not isinstance(op.kernel, nn.Product):
            return held
        held = [replace(x, dtype=DType.F16) if x.dtype is DType.F32 else x for x in held]
        count, is_narrow = op.kernel.factors, op not in self.storage.wide
        dtype = DType.I8 if op in self.storage.integer and is_narrow else DType.F16
        return [replace(form, dtype=dtype) for form in held[:count]] + held[count:]

    def kernel(
        self, op: nn.KernelOp, operands: list[Encoding], result: Encoding, real: K | None = None
    ) -> K:
        """The quantized form of the op's kernel, or of the `real` one that stands in for it."""
        correction = self._corrections.get(self.names[op.result])
        try:
            real = real or cast(K, op.kernel)
            return cast(K, lower_kernel(op, real, operands, result, self.calibration, correction))
        except (Error, OverflowError) as error:
            hint = "; --fp16 NODE keeps a layer out of INT8" if self.calibration else ""
            raise Error(f"cannot quantize {describe(op)}: {error}{hint}") from None

    def _tensor(self, value: SSAValue) -> nn.Tensor:
        return self.encodings[value].tensor(nn.Tensor.of(value))

    def _lower(self, op: nn.KernelOp, block: Block) -> None:
        operands, result = self.operand_encodings(op), self.encodings[op.result]
        tensor, real, changed = self._tensor(op.result), op.kernel, dict[int, Array]()

        def emit(kernel: nn.Kernel, inputs: Sequence[SSAValue], tensor: nn.Tensor) -> SSAValue:
            origin = replace(op.origin, tensor="") if inputs else nn.Origin()
            is_own = type(kernel) is type(real)
            constants, new = nn.ops_for(
                kernel, inputs, tensor, origin if is_own else replace(origin, macs=0)
            )
            new.attributes = dict(op.attributes) if is_own else {}
            block.add_ops([*constants, new])
            return new.result

        if _slices_steps(op) and (held := self.encodings[op.inputs[0]]).dtype is not result.dtype:
            source = self._value(op.inputs[0], held, block)
            part = emit(real, [source], held.tensor(op.tensor))
            self._keep(op, emit(conversion(held, operands[0]), [part], tensor))
            return
        has_own_gains = any(form.own_gains is not None for form in (*operands, result))
        if isinstance(real, nn.Map) and has_own_gains and not carries_gains(op):
            real, changed, operands, result = equalized(op, operands, result)
        inputs = [
            emit(nn.Constant(changed[index]), [], nn.Tensor(changed[index].shape))
            if index in changed
            else self._value(op.inputs[index], form, block)
            for index, form in enumerate(operands)
        ]
        if isinstance(real, nn.Conv) and op in self.storage.wide and (grid := operands[0].grid):
            codes = Encoding(DType.I8, nn.Quantization(grid.scale), operands[0].gains)
            alone = replace(real, write_back=WriteBack())
            conv = self.kernel(op, [codes], replace(result, dtype=DType.F16), alone)
            value = in_two_rows(emit, conv, inputs, grid, result, tensor, real)
        else:
            value = emit(self.kernel(op, operands, result, real), inputs, tensor)
        self._keep(op, value)

    def _keep(self, op: nn.KernelOp, twin: SSAValue) -> None:
        last = cast(nn.KernelOp, twin.owner)
        last.origin = replace(last.origin, tensor=self.names[op.result])
        self._stored[op.result, self._tensor(op.result)] = twin

    def _value(self, value: SSAValue, wanted: Encoding, block: Block) -> SSAValue:
        """The twin of `value` in the `wanted` form, which the first reader to ask for makes."""
        tensor = wanted.tensor(nn.Tensor.of(value))
        if (value, tensor) in self._stored:
            return self._stored[value, tensor]
        if isinstance(constant := kernel_of(value), nn.Constant):
            if wanted.dtype is DType.F16 and overflows_fp16(constant.value * wanted.gains):
                raise Error(f"the constant {self.names[value]!r} overflows FP16")
            new = nn.build(nn.Constant(wanted.encode(constant.value)), [], tensor)
        else:
            nodes = value.owner.origin.nodes if isinstance(value.owner, nn.KernelOp) else ()
            kernel = conversion(self.encodings[value], wanted)
            source = self._stored[value, self._tensor(value)]
            new = nn.build(kernel, [source], tensor, nn.Origin(nodes[-1:]))
        block.add_op(new)
        self._stored[value, tensor] = new.result
        return new.result

    def convert_ports(self, quantized: ModuleOp) -> None:
        manifest = manifest_of(self.module)
        if manifest is None:
            return
        by_name = {segment.sym_name.data: segment for segment in segments(self.module)}

        def ports(old: Sequence[Port], values: Sequence[SSAValue]) -> tuple[Port, ...]:
            return tuple(map(_port, old, (self.encodings[value] for value in values)))

        def converted(step: NpuStep) -> NpuStep:
            segment = by_name[step.segment]
            inputs = ports(step.inputs, segment.args)
            return replace(step, inputs=inputs, outputs=ports(step.outputs, results_of(segment)))

        steps = (converted(step) if isinstance(step, NpuStep) else step for step in manifest.steps)
        set_manifest(quantized, replace(manifest, steps=tuple(steps)))


def _slices_steps(op: nn.KernelOp) -> bool:
    """Whether it takes part of a scan's input. Only that part then changes its type."""
    if not isinstance(move := op.kernel, nn.Move) or len(op.inputs) > 1:
        return False
    near = (op.inputs[0].owner, *(use.operation for use in op.inputs[0].uses))
    return any(isinstance(x, nn.ScanInOp) for x in near) and move.covers(op.tensor)


def _wide_layers(module: ModuleOp, calibration: Calibration) -> set[nn.KernelOp]:
    found: set[nn.KernelOp] = set()
    values = named_tensors(module, calibration.wide)
    for name, value in zip(calibration.wide, values, strict=True):
        if not isinstance(op := value.owner, nn.KernelOp) or not can_be_wide(op):
            raise Error(
                f"the calibration lists {name!r} as wide, "
                "but it is not the result of an ungrouped product with constant weights"
            )
        found.add(op)
    if found and not allows_wide(constraints := nn.constraints_of(module)):
        raise Error(
            f"the {constraints.backend} back end has no wide layers; "
            "empty that list in the table, or calibrate for this back end"
        )
    return found


def _port(port: Port, encoding: Encoding) -> Port:
    """It takes over the gain. The tensor's type has the scale."""
    scale, offset = (
        (np.array(port.scale) / encoding.gains[0]),
        np.array(port.offset) * encoding.gains[0],
    )
    saturation = encoding.saturation if encoding.dtype is DType.I8 else port.saturation
    return replace(
        port, scale=tuple(scale.tolist()), offset=tuple(offset.tolist()), saturation=saturation
    )


def _require_scheme(module: ModuleOp, lowering: Lowering) -> None:
    constraints = nn.constraints_of(module)
    demanded, owner = constraints.scheme, f"this target of the {constraints.backend} back end"
    if lowering.calibration:
        scheme, way_out = lowering.calibration.scheme, "calibrate again for this target"
    else:
        layers = [op.kernel for op in kernel_ops(module) if op in lowering.storage.integer]
        scales = [k.multipliers for k in layers if isinstance(k, nn.Conv)]
        scheme = Scheme(
            per_tensor=all(s is None or (s == s[0]).all() for s in scales),
            symmetric=not any(encoding.zero_point for encoding in lowering.encodings.values()),
        )
        way_out = "compile the float model, or use --precision fp16"
    if demanded.per_tensor and not scheme.per_tensor:
        raise Error(f"{owner} has no per-channel weight scales; {way_out}")
    if demanded.symmetric and not scheme.symmetric:
        raise Error(f"{owner} has no zero points; {way_out}")
