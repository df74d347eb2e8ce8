"""Check a program for races, port conflicts, bounds, alignment and deadlock."""

import argparse

from ...errors import Error
from ..terminal import counted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL.npu", help="a loadable, or npu assembly (.mlir)")


def run(args: argparse.Namespace) -> None:
    from ...backend.loadable import Loadable
    from ...backend.verifier import verify, verify_encoding
    from ...compiler.ir import is_ir_file, read_module

    source = read_module(args.model) if is_ir_file(args.model) else Loadable.load(args.model)
    if not isinstance(source, Loadable):
        verify_encoding(source)
    try:
        loadable = source if isinstance(source, Loadable) else Loadable.from_module(source)
        verify(loadable)
    except Error as error:
        raise Error(f"{args.model}: {error}") from None
    bundles = sum(len(core) for program in loadable.programs for core in program.cores)
    print(f"verified {counted(bundles, 'bundle')} in {counted(len(loadable.programs), 'program')}")
