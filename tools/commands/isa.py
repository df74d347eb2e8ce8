"""Write a target's instruction and register manual, or its C header."""

import argparse

from ..arguments import add_target_arguments, chosen_target, require_new_outputs
from ..outputs import write_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--header", action="store_true", help="write C instead of Markdown")
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="default: standard output; FILE.h implies --header"
    )
    add_target_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from ...backend.isa import c_header, manual
    from ...targets import load_target

    require_new_outputs([args.output], [args.target])
    write = c_header if args.header or (args.output or "").endswith(".h") else manual
    text = write(chosen_target(args) or load_target())
    write_text(args.output, text)
