"""Print a loadable's tensors, memory map and assembly, or the state that a fault left."""

import argparse
from contextlib import nullcontext

from ..arguments import require_new_outputs
from ..outputs import write_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL.npu", help="a loadable, or a driver's state dump")
    parser.add_argument("-o", "--output", metavar="FILE.mlir", help="default: standard output")
    parser.add_argument(
        "--elide-constants", action="store_true", help="leave out the weights; for reading only"
    )


def run(args: argparse.Namespace) -> None:
    from ...backend.listing import listing
    from ...backend.loadable import Loadable
    from ...dialects.records import elided_constants
    from ...dialects.text import wrapped
    from ...runtime.driver.state_dump import describe_state_dump, is_state_dump

    require_new_outputs([args.output], [args.model])
    if is_state_dump(args.model):
        text = describe_state_dump(args.model)
    else:
        with elided_constants() if args.elide_constants else nullcontext():
            text = wrapped(listing(Loadable.load(args.model)))
    write_text(args.output, text)
