"""Write a compiled model and its runtime as C sources, for firmware."""

import argparse
import warnings
from pathlib import Path

from ...errors import Error
from ...files import write_folder
from ..arguments import require_new_outputs
from ..terminal import counted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL.npu", help="a loadable")
    add("-o", "--output", required=True, metavar="FOLDER", help="keeps a main.c or a Makefile")
    add("--rtl", action="store_true", help="add the Verilated RTL, for the example to run on")


def run(args: argparse.Namespace) -> None:
    from ...backend.loadable import Loadable
    from ...hardware.build import LIBRARY
    from ...runtime.c.package import USERS_OWN, package, rtl_files

    loadable, folder = Loadable.load(args.model), Path(args.output)
    try:
        files = package(loadable)
        if args.rtl or (folder / LIBRARY).exists():  # it may be another target's
            files |= rtl_files(loadable)
    except Error as error:
        raise Error(f"{args.model}: {error}") from None
    for name in (name for name in USERS_OWN if (folder / name).is_file()):
        if (folder / name).read_bytes() != files.pop(name):
            print(f"kept your {name}; without it, the example's is written")
    if folder.is_dir():
        require_new_outputs([str(folder / name) for name in files], [args.model])
    write_folder(folder, files)
    if nodes := loadable.manifest.host_nodes:
        warnings.warn(
            f"{counted(len(nodes), 'node')} must run on the host, first {nodes[0].node!r} "
            f"({nodes[0].op_type}); write run_host_step for the steps that model.h lists, "
            "or end the model before them with `npuc compile --outputs`",
            stacklevel=1,
        )
