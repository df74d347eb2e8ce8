"""Write a calibration table, to edit and to give to `compile --calib`."""

import argparse
from functools import partial
from pathlib import Path

from ...errors import Error
from ..arguments import (
    REPEATED_DATA,
    add_import_arguments,
    add_pipeline_arguments,
    add_target_arguments,
    chosen_target,
    import_options,
    require_new_outputs,
)
from ..quantization_flags import add_quantization_arguments, quantization_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL.onnx", help="or .tflite")
    parser.add_argument("--calib", required=True, **REPEATED_DATA)
    parser.add_argument("-o", "--output", required=True, metavar="TABLE.toml")
    parser.add_argument("--precision", choices=("int8", "mixed"), default="int8")
    add_pipeline_arguments(parser, "edge")
    add_target_arguments(parser)
    add_import_arguments(parser)
    add_quantization_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from ...compiler.backends import find_backend
    from ...compiler.calibration.earlier import on_either_graph, tables_in
    from ...compiler.calibration.table import save_table
    from ...compiler.driver import naming, prepare
    from ...compiler.pipelines import Optimizations
    from ...compiler.quantization import calibrate, is_quantized
    from ...samples import SUFFIXES

    if Path(args.output).suffix.lower() in SUFFIXES:
        raise Error(f"{args.output}: --calib would take it for samples; end its name in .toml")
    require_new_outputs([args.output], [args.model, *args.calib, args.target])
    backend, chosen = find_backend(args.backend), Optimizations(frozenset(args.disable))
    read = partial(
        prepare,
        args.model,
        chosen_target(args),
        backend,
        chosen,
        args.native_io,
        **import_options(args),
    )
    single = partial(read, batch=None) if (args.batch or 1) > 1 else None

    def work():
        if not is_quantized(module := read()):
            options = quantization_options(args)
            with naming(args.model):
                return calibrate(module, args.precision, args.calib, options, single)

    if (table := on_either_graph(work, bool(tables_in(args.calib)))) is None:
        raise Error(f"{args.model}: has nothing to calibrate; compile it without --calib")
    save_table(table, args.output)
    print(f"{len(table.ranges)} ranges, and corrections for {len(table.corrections)} layers")
