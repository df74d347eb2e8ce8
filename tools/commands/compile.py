"""Compile an ONNX model, or finish a .mlir file, into a verified program."""

import argparse

from ...files import write_atomically
from ..arguments import (
    add_import_arguments,
    add_precision_arguments,
    add_target_arguments,
    chosen_target,
    import_options,
    require_new_outputs,
)
from ..quantization_flags import add_quantization_arguments, quantization_options

STAGES = ("float", "quantized", "tile", "npu")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL.onnx", help="or a .mlir file from any stage")
    parser.add_argument("-o", "--output", required=True, metavar="MODEL.npu", help="the loadable")
    parser.add_argument("--emit", choices=STAGES, help="stop at this stage, and write its IR")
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
        "--disable",
        action="append",
        default=[],
        metavar="OPTIMIZATION",
        help="leave out one optimization, such as fusion or overlap",
    )
    group.add_argument(
        "--tune", action="store_true", help="time several schedules, and keep the fastest"
    )


def run(args: argparse.Namespace) -> None:
    from ...compiler import driver, pipelines
    from ...compiler.ir import print_module

    require_new_outputs([args.output], [args.model, args.calib, args.target])
    schedule = pipelines.Schedule(frozenset(args.disable))
    if args.level == 0:
        schedule = pipelines.UNOPTIMIZED
    target, options = chosen_target(args), import_options(args)
    if args.emit == "float":
        module = driver.prepare(args.model, target, **options)
    else:
        module = driver.quantize_model(
            args.model, args.calib, args.precision, target, quantization_options(args), **options
        )
    with driver.naming(args.model):
        if args.emit == "tile":
            pipelines.run_passes(module, pipelines.to_tile(schedule))
        loadable = driver.build(module, schedule, args.tune) if args.emit in ("npu", None) else None
    if loadable and not args.emit:
        loadable.save(args.output)
    else:
        write_atomically(args.output, print_module(module).encode())
