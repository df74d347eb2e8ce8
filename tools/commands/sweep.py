"""Compile models over a grid of target fields, into a table and a plot of the trade-offs.

Run it again with the same table to resume: points that the table already holds are kept.
"""

import argparse
import math
from pathlib import Path

from ...errors import Error
from ...files import write_atomically
from ...progress import track
from .. import arguments
from ..quantization_flags import add_quantization_arguments, quantization_options
from ..terminal import printable

PLOT_FORMATS = ("svg", "png", "pdf")


def _axis(text: str) -> tuple[str, list[object]]:
    key, values = arguments.assignment(text)
    distinct = dict.fromkeys(value.strip() for value in values.split(","))
    return key.strip(), [arguments.field_value(value) for value in distinct]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("models", nargs="+", metavar="MODEL.onnx", help="or .tflite, or quantized .mlir files")
    add(
        "--vary",
        action="append",
        required=True,
        type=_axis,
        metavar="KEY=VALUE,VALUE",
        help="one axis of the grid, as in dram.bytes_per_cycle=8,16,32",
    )
    add("-o", "--output", required=True, metavar="TABLE.csv", help="one row for each point")
    add("--plot", metavar="PLOT.svg", help="svg, png or pdf (default: the table's name, as .svg)")
    add("--jobs", type=arguments.positive, metavar="N", help="processes (default: one a core)")
    add("--scheduler", metavar="ADDRESS", help="use this Dask cluster instead of local processes")
    arguments.add_target_arguments(parser)
    arguments.add_import_arguments(parser)
    arguments.add_precision_arguments(parser)
    add_quantization_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from ...compiler import driver, ir
    from ...targets import Target, load_target
    from ..sweep import plot, table, workers
    from ..sweep.points import MAX_POINTS, plan

    def quantized_ir(model: str, target: Target) -> bytes:
        quantization, options = quantization_options(args), arguments.import_options(args)
        module = driver.quantize_model(
            model, args.calib, args.precision, target, quantization, **options
        )
        return ir.print_module(module).encode()

    plot_path = args.plot or f"{args.output.removesuffix('.csv')}.svg"
    if (plot_format := Path(plot_path).suffix[1:].lower()) not in PLOT_FORMATS:
        raise Error(f"{plot_path}: a plot's name must end in one of {', '.join(PLOT_FORMATS)}")
    inputs = [*args.models, *(args.calib or ()), args.target]
    arguments.require_new_outputs([args.output, plot_path], inputs)
    if len(grid := dict(args.vary)) < len(args.vary):
        raise Error("--vary names a field twice; give all of its values at once")
    if (count := len(args.models) * math.prod(map(len, grid.values()))) > MAX_POINTS:
        raise Error(f"the grid has {count:,} points, and the limit is {MAX_POINTS:,}; vary less")

    known = table.read_figures(args.output)
    points = plan(args.models, arguments.chosen_target(args) or load_target(), grid, quantized_ir)
    if not any(point.work for point in points):
        raise Error(f"no point of the grid is a valid target: {points[0].error}")
    for point in points:
        point.figures = known.get(point.work.fingerprint) if point.work else None
    waiting = [point for point in points if point.work and not point.figures]
    pool = (
        workers.dask_workers(args.scheduler) if args.scheduler else workers.local_workers(args.jobs)
    )
    with pool as submit:
        for _ in track(workers.measure_all(waiting, submit), "Sweeping", len(waiting)):
            table.write_table(args.output, points)
    table.write_table(args.output, points)

    failed = [point for point in points if point.error]
    if len(failed) == count:
        raise Error(f"{args.output}: every point failed, the first with: {failed[0].error}")
    write_atomically(plot_path, plot.plot(points, plot_format))
    kept = sum(bool(point.work) for point in points) - len(waiting)
    print(f"{count} points: {kept} kept from before, {len(failed)} failed. The best trade-offs:")
    for point in sorted(table.best_points(points), key=lambda point: point.model):
        fields = " ".join(f"{key}={value}" for key, value in point.fields.items())
        cycles = (point.figures or {})["cycles"]
        print(printable(f"{cycles:>12,} cycles  {point.model}  {fields}"))
