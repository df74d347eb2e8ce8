"""Check a device part by part, and stop at the first that fails."""

import argparse

from ..arguments import add_target_arguments, chosen_target


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_target_arguments(parser)
    add("--device", default="driver", help="driver (the default), simulator, or a plug-in's")
    add("--workarounds", action="store_true", help="avoid the errata that the target declares")


def run(args: argparse.Namespace) -> None:
    from ...runtime.scheduler import Runtime
    from ...runtime.selftest import climb
    from ...targets import load_target

    with Runtime.open(args.device, chosen_target(args) or load_target()) as runtime:
        for rung, outcome in climb(runtime, args.workarounds):
            print(f"{rung:<15} {outcome}", flush=True)
