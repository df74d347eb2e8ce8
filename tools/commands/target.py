"""Print a target's whole description, as TOML."""

import argparse

from ..arguments import add_overrides


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", metavar="NAME|FILE.toml", help="a built-in target, or a file")
    add_overrides(parser)


def run(args: argparse.Namespace) -> None:
    from ...targets import load_target, to_toml

    print(to_toml(load_target(args.target, dict(args.overrides))), end="")
