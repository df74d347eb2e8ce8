"""Show where a compiled model's cycles and energy go. It needs no input data."""

import argparse
from pathlib import Path

from ...files import write_atomically
from ..arguments import require_new_outputs
from ..outputs import csv_bytes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL.npu", help="or a .mlir file, which is compiled first"
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="REPORT.html",
        help="also write a page of charts; or, to FILE.csv, the layers",
    )


def run(args: argparse.Namespace) -> None:
    from ...backend.loadable import Loadable
    from ..report.console import print_profile
    from ..report.findings import findings
    from ..report.profile import Profile

    require_new_outputs([args.output], [args.model])
    if Path(args.model).suffix.lower() == ".mlir":
        from ...compiler.driver import compile_ir

        profile = Profile.of(compile_ir(args.model))
    else:
        profile = Profile.of(Loadable.load(args.model))
    found = findings(profile)
    if Path(args.output or "").suffix.lower() == ".csv":
        _, columns, rows = profile.layer_table()
        cells = [
            dict(zip(columns, (number, name, *figures), strict=True))
            for (number, _, *figures), name in zip(rows, profile.full_names(), strict=True)
        ]
        write_atomically(args.output, csv_bytes(columns, cells))
    elif args.output:
        from ..report.page import page

        write_atomically(args.output, page(profile, found, Path(args.model).name).encode())
    print_profile(profile, found)
