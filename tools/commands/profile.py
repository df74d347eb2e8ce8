"""Show where a compiled model's cycles go. It needs no input data."""

import argparse
from pathlib import Path

from ...files import write_atomically
from ..arguments import require_new_outputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL.npu")
    parser.add_argument("-o", "--output", metavar="REPORT.html", help="also write a page of charts")


def run(args: argparse.Namespace) -> None:
    from ...backend.loadable import Loadable
    from ..report.console import print_profile
    from ..report.profile import Profile

    require_new_outputs([args.output], [args.model])
    profile = Profile.of(Loadable.load(args.model))
    if args.output:
        from ..report.page import page

        write_atomically(args.output, page(profile, Path(args.model).name).encode())
    print_profile(profile)
