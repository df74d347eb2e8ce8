"""Run a compiled model on a device, or interpret a .mlir file."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING

from ...errors import Error
from ...files import write_atomically, write_together
from ...progress import track
from ..arguments import REPEATED_DATA, comma_separated, require_new_outputs
from ..outputs import npz_bytes

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp

    from ...backend.loadable import Loadable
    from ...dialects.arithmetic import Array

DEVICE_FLAGS = (
    "report",
    "trace",
    "jitter",
    "device",
    "observe",
    "dump_folder",
    "waves",
    "export_rtl",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL.npu", help="or a .mlir file from any stage")
    add("--input", required=True, **REPEATED_DATA)
    add("-o", "--output", required=True, metavar="OUT.npz", help="keyed by the output names")
    add("--report", metavar="REPORT.json", help="cycles and traffic of one pass")
    add("--trace", metavar="TRACE.json", help="one pass, for Perfetto")
    add(
        "--jitter",
        type=int,
        metavar="SEED",
        help="delay each operation at random; on the RTL, stall the bus",
    )
    add("--device", help="simulator (the default), driver, rtl, or one that a plug-in adds")
    add(
        "--observe",
        action="extend",
        type=comma_separated,
        metavar="POINT,POINT",
        help="the device's observation points to trace",
    )
    add("--dump-folder", metavar="FOLDER", help="where the device's state goes after a fault")
    add("--waves", metavar="FILE.fst", help="with --device rtl, the waveforms of all passes")
    add("--export-rtl", metavar="FOLDER", help="write the first pass as $readmemh files")


def run(args: argparse.Namespace) -> None:
    from ...backend.loadable import Loadable

    require_new_outputs(
        [args.output, args.report, args.trace, args.waves], [args.model, *args.input]
    )
    if Path(args.model).suffix.lower() != ".mlir":
        _run_on_device(Loadable.load(args.model), args)
        return

    from ...compiler import driver, quantization
    from ...dialects import npu

    module = driver.load_model(args.model)
    if not npu.programs(module) and all(getattr(args, flag) is None for flag in DEVICE_FLAGS):
        with driver.naming(args.model):
            outputs = _interpret(module, args.input)
        write_atomically(args.output, npz_bytes(outputs))
    elif quantization.is_quantized(module):
        with driver.naming(args.model):
            loadable = driver.build(module)
        _run_on_device(loadable, args)
    else:
        raise Error(f"{args.model}: float IR can only be interpreted; compile it to use a device")


def _run_on_device(loadable: "Loadable", args: argparse.Namespace) -> None:
    from ...runtime.session import Session
    from ...samples import load_samples

    samples = load_samples(args.input, loadable.manifest)
    with Session(
        loadable,
        device=args.device or "simulator",
        jitter=args.jitter,
        observe=args.observe or (),
        dump_folder=args.dump_folder,
        waves=args.waves,
    ) as session:
        names = [tensor.name for tensor in session.get_outputs()]
        outputs = dict(zip(names, session.run(None, samples, progress=True), strict=True))
        files: dict[str | Path, bytes] = {args.output: npz_bytes(outputs)}
        if args.report:
            files[args.report] = json.dumps(session.report(), indent=1).encode()
        if args.trace:
            files[args.trace] = json.dumps(session.trace()).encode()
    if args.export_rtl:
        from ...simulator.rtl import export_rtl

        images, folder = export_rtl(loadable, samples[0]), Path(args.export_rtl)
        folder.mkdir(parents=True, exist_ok=True)
        files |= {folder / name: data for name, data in images.items()}
    write_together(files)


def _interpret(module: "ModuleOp", data: list[str]) -> "dict[str, Array]":
    from ...samples import load_samples
    from ...simulator.interpreter import manifest_for, segments_of
    from ...simulator.steps import run_stream

    manifest, segments = manifest_for(module), segments_of(module)
    samples = load_samples(data, manifest)
    passes = track(samples, "Interpreting")
    return samples.join(list(run_stream(manifest, segments, passes)))
