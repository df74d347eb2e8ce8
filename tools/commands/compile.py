"""Compile an ONNX or TFLite model, or finish a .mlir file, into a verified program."""

import argparse
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from ...errors import Error
from ...files import write_atomically
from ..arguments import (
    add_import_arguments,
    add_objective,
    add_pipeline_arguments,
    add_precision_arguments,
    add_target_arguments,
    chosen_target,
    import_options,
    require_new_outputs,
)
from ..quantization_flags import add_quantization_arguments, quantization_options
from ..terminal import counted, printable

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp

    from ...backend.loadable import Loadable

STAGES = ("float", "quantized", "planned", "tile", "npu")
HOST_NODES_NAMED = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL.onnx", help="or .tflite, or .mlir from any stage")
    parser.add_argument(
        "-o",
        "--output",
        required=True,
        metavar="MODEL.npu",
        help="the loadable, or a .tflite or .onnx export",
    )
    parser.add_argument("--emit", choices=STAGES, help="stop at this stage, and write its IR")
    add_pipeline_arguments(parser, "by the output's suffix, or else edge")
    add_objective(parser)
    add_target_arguments(parser)
    add_import_arguments(parser)
    add_precision_arguments(parser)
    add_quantization_arguments(parser)
    group = parser.add_argument_group("scheduling, which never changes an INT8 result")
    group.add_argument(
        "-O",
        dest="level",
        type=int,
        choices=(0, 1),
        default=1,
        help="-O0 runs each layer alone, through DRAM, with nothing overlapped",
    )
    group.add_argument(
        "--tune", action="store_true", help="time several schedules, and keep the best"
    )


def run(args: argparse.Namespace) -> None:
    from ...compiler import driver, pipelines, tuning
    from ...compiler.backends import Edge, find_backend
    from ...compiler.ir import is_ir_file, print_module

    require_new_outputs([args.output], [args.model, *(args.calib or ()), args.target])
    if Path(args.output).suffix.lower() == (".npu" if args.emit else ".mlir"):
        raise Error(f"{args.output}: name a loadable .npu, and the IR that --emit writes .mlir")
    disabled = (*args.disable, *(pipelines.OPTIMIZATIONS if args.level == 0 else ()))
    chosen, backend = (
        pipelines.Optimizations(frozenset(disabled), objective=args.objective),
        find_backend(args.backend, args.output),
    )
    if args.emit in STAGES[2:] and not isinstance(backend, Edge):
        raise Error(f"--emit {args.emit} is a stage of the edge back end, not of {backend.name}")
    target = chosen_target(args)
    options: dict[str, Any] = import_options(args) | {"backend": backend, "optimizations": chosen}
    options["native_io"] = args.native_io
    if args.emit == "float":
        module = driver.prepare(args.model, target, **options)
    else:
        module = driver.quantize_model(
            args.model, args.calib, args.precision, target, quantization_options(args), **options
        )
    if args.emit and is_ir_file(args.model):
        reached = pipelines.stage_of(module)
        if STAGES.index(reached) > STAGES.index(args.emit):
            message = f"{args.model} is past --emit {args.emit}, so the output is {reached} IR too"
            warnings.warn(message, stacklevel=1)
    with driver.naming(args.model):
        if stage := {"planned": pipelines.plan, "tile": pipelines.to_tile}.get(args.emit):
            pipelines.run_passes(module, stage(tuning.best(module, chosen, args.tune)))
        built = (
            driver.finish(module, backend, chosen, args.tune) if args.emit in ("npu", None) else b""
        )
    if args.emit or isinstance(built, bytes):
        write_atomically(
            args.output, print_module(module).encode() if args.emit else cast(bytes, built)
        )
        if not args.emit and Path(args.output).is_file():
            _list_codes(module)
    else:
        built.save(args.output)
        if Path(args.output).is_file():  # and not standard output
            _summarize(built, args.output)


def _list_codes(module: "ModuleOp") -> None:
    """What the caller of a model with native inputs and outputs must know."""
    from ...dialects.nn import constraints_of
    from ...transforms.quantize.native_ports import native_grids

    for tensor, grid in native_grids(module).items() if constraints_of(module).native_io else ():
        print(
            f"{printable(tensor.name)}: int8 {list(tensor.shape)}, "
            f"scale {grid.scale:.9g}, zero point {grid.zero_point}"
        )


def _summarize(loadable: "Loadable", path: str) -> None:
    from ...backend.host_work import host_operations
    from ...dialects.manifest import HostStep

    code = sum(len(core) for cores in loadable.code for core in cores)
    weights = sum(len(header.constants) for header in loadable.headers)
    hosted = sum(len(step.model) for step in loadable.manifest.steps if isinstance(step, HostStep))
    sizes = f"{code:,} bytes of code and {weights + hosted:,} of weights"
    share = f", {hosted:,} of them in the host's models" if hosted else ""
    print(printable(f"{path}: verified for {loadable.target.name}, with {sizes}{share}"))
    if left := loadable.manifest.host_nodes:
        print(f"{counted(len(left), 'node')} left to the host:")
        for node in left[:HOST_NODES_NAMED]:
            print(printable(f"  {node.node} ({node.op_type}): {node.reason}"))
        if left[HOST_NODES_NAMED:]:
            print("  and more, which `npuc run --report` lists")
    if beside := host_operations(loadable)[len(left) :]:
        tensors = counted(len({node.node for node in beside}), "inner tensor")
        print(f"The host also converts or transposes {tensors}.")
