"""Write a target's machine as SystemVerilog, with a file list."""

import argparse
from pathlib import Path

from ...files import write_folder
from ..arguments import add_target_arguments, chosen_target


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", required=True, metavar="FOLDER", help="gets the sources and files.f"
    )
    add_target_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from ...hardware.sources import sources
    from ...hardware.support import check_target
    from ...targets import load_target

    target = chosen_target(args) or load_target()
    check_target(target)
    write_folder(Path(args.output), sources(target))
