"""Compile models over a grid of target fields, into a table and a plot of the trade-offs.

Run it again with the same table to resume: points that the table already holds are kept.
"""

import argparse
import math
import warnings
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ...errors import Error
from ...files import write_atomically
from ...progress import track
from .. import arguments
from ..quantization_flags import add_quantization_arguments, quantization_options
from ..terminal import counted, printable

if TYPE_CHECKING:
    from ..sweep.points import Point

PLOT_FORMATS = ("svg", "png", "pdf")
GOALS = {"energy": "least energy", "area": "least area", "fps": "most frames a second"}


def _limit(text: str) -> float:
    with suppress(ValueError):
        if (value := float(text)) > 0:
            return value
    raise argparse.ArgumentTypeError(f"expected a positive number, not {text!r}")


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
    arguments.add_objective(parser)
    add = parser.add_argument_group("choosing one machine").add_argument
    add("--min-fps", type=_limit, metavar="N", help="frames a second, on every model")
    add("--max-energy", type=_limit, metavar="UJ", help="microjoules for a pass of any model")
    add("--max-area", type=_limit, metavar="MM2", help="square millimetres")
    add("--pick", choices=GOALS, help="what decides among those within limits (default: energy)")
    arguments.add_target_arguments(parser)
    arguments.add_import_arguments(parser)
    arguments.add_precision_arguments(parser)
    add_quantization_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from ...compiler import driver, ir
    from ...targets import Target, load_target
    from ..sweep import plot, ranking, table, workers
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
    base = arguments.chosen_target(args) or load_target()
    points = plan(args.models, base, grid, quantized_ir, args.objective)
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
    kept = sum(bool(point.work) for point in points) - len(waiting)
    print(f"{count} points: {kept} kept from before, {len(failed)} failed. The best trade-offs:")
    best = ranking.best_points(points)
    for model in dict.fromkeys(args.models):
        for rank, point in enumerate((point for point in best if point.model == model), 1):
            _print_point(point, rank)
        _warn_of_host_work([point for point in points if point.model == model and point.figures])
    limits = {key: value for key in ranking.Limits._fields if (value := getattr(args, key))}
    chosen: list[Point] = []
    try:
        if limits or args.pick:
            goal = args.pick or "energy"
            chosen = ranking.pick(points, ranking.Limits(**limits), goal)
            print(f"Chosen, with the {GOALS[goal]}{' within the limits' if limits else ''}:")
            for point in chosen:
                _print_point(point)
            table.write_table(args.output, points, chosen)
    finally:  # the plot also shows why no machine meets the limits
        write_atomically(plot_path, plot.plot(points, chosen, plot_format))


def _warn_of_host_work(points: "list[Point]") -> None:
    """Or a machine would seem to meet a limit that the whole model may miss."""
    if most := int(max((point.figure("host_ops") for point in points), default=0)):
        warnings.warn(
            f"{points[0].model}: its rates and energies leave out {counted(most, 'operation')} "
            "on the host; `npuc profile` says why",
            stacklevel=1,
        )


def _print_point(point: "Point", rank: int | str = "") -> None:
    rate, energy, area = map(point.figure, ("frames_per_second", "energy_uj", "area_mm2"))
    figures = f"{rate:>11,.1f} frames/s {energy:>10,.2f} uJ {area:>6,.2f} mm2"
    cycles = f"{point.figure('cycles'):>12,.0f} cycles"
    print(printable(f"{rank:>3} {figures} {cycles}  {point.model}  {point.settings}"))
