"""Write a target's machine as SystemVerilog, with a file list."""

import argparse
from pathlib import Path

from ...errors import Error
from ...files import write_together
from ..arguments import add_target_arguments, chosen_target


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", required=True, metavar="FOLDER", help="gets the sources and files.f"
    )
    add_target_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from ...hardware.sources import sources
    from ...targets import load_target

    files, folder = sources(chosen_target(args) or load_target()), Path(args.output)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Error(f"{folder}: cannot make the folder: {error.strerror}") from None
    write_together({folder / name: data for name, data in files.items()})
