"""`npuc`: each module of `commands/` is one command."""

import argparse
import gc
import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module

from .. import __version__
from . import commands
from .terminal import exit_status

COMMANDS = tuple(module.name for module in pkgutil.iter_modules(commands.__path__))


def build_parser(names: Sequence[str] = COMMANDS) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="npuc",
        description="Compiles ONNX and TFLite models for an edge NPU, and simulates them.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"npuc {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in names:
        command = import_module(f"{commands.__name__}.{name}")
        description = command.__doc__ or ""
        subparser = subparsers.add_parser(
            name, help=description.partition("\n")[0], description=description, allow_abbrev=False
        )
        command.add_arguments(subparser)
        subparser.set_defaults(run_command=command.run)
    return parser


def run(arguments: Sequence[str]) -> int:
    """Runs one command line, and returns its exit status."""
    # Only the command that is asked for is imported.
    names = [name for name in arguments[:1] if name in COMMANDS] or COMMANDS

    def work() -> None:
        args = build_parser(names).parse_args(arguments)
        args.run_command(args)

    return exit_status("npuc", work)


def main() -> int:
    # Compiling makes millions of small objects that stay alive; tracing them often is a waste.
    gc.set_threshold(5_000_000 if sys.argv[1:2] == ["compile"] else 500_000, 20, 100)
    status = run(sys.argv[1:])
    gc.freeze()  # spares a last collection on the way out
    return status
