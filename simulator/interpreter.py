"""Runs a whole module, at any stage: its host steps, its ports and its segments."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute
from xdsl.utils.exceptions import VerifyException

from ..backend.loadable import default_manifest
from ..dialects.arithmetic import Array
from ..dialects.manifest import Manifest
from ..dialects.module import segments, target_of
from ..dialects.nn import Tensor
from ..dialects.nn.ports import stored_manifest
from ..dialects.npu import Header, Memory, Operand, Placement, programs
from ..errors import Error
from ..targets import Target
from .machine import Machine
from .nn_interpreter import Observer, run_nn
from .program_order import SequentialMachine, has_events
from .steps import Segment, run_manifest
from .tile_interpreter import run_tile


def interpret(
    module: ModuleOp, inputs: Mapping[str, Array], observe: Observer | None = None
) -> dict[str, Array]:
    """The model's outputs for one pass. `observe` sees each `nn` op."""
    return run_manifest(manifest_for(module), segments_of(module, observe), [inputs])[0]


def manifest_for(module: ModuleOp) -> Manifest:
    """The module's own; or one that calls its segments' tensors `input0`, `output0` and so on."""

    def tensors(types: Iterable[Attribute]) -> tuple[Placement, ...]:
        nowhere = Operand(Memory.ARENA, 0)
        try:
            return tuple(Placement(nowhere, t.shape, t.dtype) for t in map(Tensor.of, types))
        except VerifyException as error:
            raise Error(f"cannot run a function with such arguments or results: {error}") from None

    if manifest := stored_manifest(module):
        return manifest
    headers = [
        Header(f.sym_name.data, tensors(f.function_type.inputs), tensors(f.function_type.outputs))
        for f in segments(module)
    ]
    return default_manifest(headers + [op.header for op in programs(module)])


def segments_of(module: ModuleOp, observe: Observer | None = None) -> dict[str, Segment]:
    """An interpreter for each segment, by name. Keep them to run many passes."""
    target = target_of(module)
    found = {f.sym_name.data: _function_segment(f, target, observe) for f in segments(module)}
    for program in (op.program for op in programs(module)):
        machine = Machine if has_events(program) else SequentialMachine
        found[program.header.name] = machine(program, target).segment
    return found


def _function_segment(function: func.FuncOp, target: Target, observe: Observer | None) -> Segment:
    is_tiled = any(op.dialect_name() == "tile" for op in function.body.ops)

    def run_once(arguments: Sequence[Array]) -> list[Array]:
        if is_tiled:
            return run_tile(function, arguments, target)
        return run_nn(function, arguments, observe)

    def run(arguments: Sequence[Array]) -> list[Array]:
        passes = zip(*arguments, strict=True) if arguments else [()]
        return [np.stack(result) for result in zip(*map(run_once, passes), strict=True)]

    tensors = map(Tensor.of, function.body.block.args)
    return Segment([(tensor.shape, tensor.dtype) for tensor in tensors], run)
