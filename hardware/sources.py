"""The SystemVerilog of a target: the modules in `rtl/`, and the packages that are generated."""

from pathlib import Path

from ..targets import Target
from .cubics_package import cubics_package
from .package import isa_package

RTL = Path(__file__).with_name("rtl")
TOP = "npu_top"
FILE_LIST = "files.f"
FIRST = ("npu_isa_pkg.sv", "npu_pkg.sv")  # a package must precede its users


def sources(target: Target) -> dict[str, bytes]:
    """Each file's content by its name, and a list of them in an order that compiles."""
    files = {path.name: path.read_bytes() for path in RTL.glob("*.sv")}
    files["npu_isa_pkg.sv"] = isa_package(target).encode()
    files["npu_cubics_pkg.sv"] = cubics_package().encode()
    others = sorted(files.keys() - FIRST, key=lambda name: (not name.endswith("_pkg.sv"), name))
    order = [*FIRST, *others]
    listing = "".join(f"{name}\n" for name in order)
    return {name: files[name] for name in order} | {FILE_LIST: listing.encode()}
