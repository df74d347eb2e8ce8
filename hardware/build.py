"""Builds a target's RTL and the test bench with Verilator, once, into a cache."""

import fcntl
import hashlib
import os
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from ..errors import Error
from ..files import write_atomically
from ..progress import track
from ..targets import Target, cost
from .sources import FILE_LIST, TOP, sources

BENCH = Path(__file__).with_name("bench")
LIBRARY = "libnpu.so"  # has the class `Bench` of bench.h, and the functions of exports.cpp
INSTALL = "apt install verilator g++ make zlib1g-dev, or conda install -c conda-forge verilator"

# Loops over lanes stay loops, so the C++ is short. Functions are split for the compiler's sake.
FLAGS = (
    *("--cc", "--exe", "--top-module", TOP, "-f", FILE_LIST, "-o", LIBRARY, "-Wno-fatal"),
    *("--unroll-count", "4", "--expand-limit", "4", "--output-split", "60000"),
    *("--output-split-cfuncs", "2000", "--x-assign", "fast", "--x-initial", "fast"),
    *("-CFLAGS", "-fPIC -fno-semantic-interposition", "-LDFLAGS", "-shared -Wl,-Bsymbolic"),
)
TRACE_FLAGS = ("--trace-fst", "--trace-structs")
MAKE_FLAGS = ("OPT_FAST=-O1", "OPT_SLOW=-O0", "OPT_GLOBAL=-O0")


def has_verilator() -> bool:
    return shutil.which("verilator") is not None


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "npuc" / "rtl"


def built_library(target: Target, waves: bool = False) -> Path:
    """Targets that give the same sources share a build. One that can write `waves` is slower."""
    files = sources(target) | {path.name: path.read_bytes() for path in _bench_files()}
    files["npu_target.h"] = _header(target, waves).encode()
    flags = FLAGS + TRACE_FLAGS * waves
    digest = hashlib.sha256(repr((sorted(files.items()), flags, MAKE_FLAGS)).encode())
    library = cache_folder() / digest.hexdigest()[:20] / LIBRARY
    if library.exists():
        return library
    if not has_verilator():
        raise Error(f"the RTL needs Verilator 5 and a C++ compiler on PATH: {INSTALL}")
    try:
        library.parent.mkdir(parents=True, exist_ok=True)
        with (library.parent / "lock").open("w") as lock, TemporaryDirectory() as scratch:
            fcntl.flock(lock, fcntl.LOCK_EX)  # another process may be building the same
            if not library.exists():
                write_atomically(library, _build(Path(scratch), files, flags).read_bytes())
    except OSError as error:
        raise Error(f"cannot build the RTL: {error.filename}: {error.strerror}") from None
    return library


def _bench_files() -> list[Path]:
    return [path for path in BENCH.iterdir() if path.suffix in (".h", ".cpp")]


def _header(target: Target, waves: bool) -> str:
    figures = {
        "BEAT_BYTES": target.dram.beat_bytes,
        "BANK_BYTES": target.sram.bank_bytes,
        "DRAM_LATENCY": target.dram.latency,
        "DRAM_BYTES_PER_CYCLE": target.dram.bytes_per_cycle,
        "REQUEST_CYCLES": cost.REQUEST_CYCLES,
        "RESPONSE_CYCLES": cost.RESPONSE_CYCLES,
    }
    if waves:
        figures["HALF_PERIOD_PS"] = max(1, 500_000 // target.clock_mhz)
    return "".join(f"#define NPU_{name} {value}\n" for name, value in figures.items())


def _build(folder: Path, files: dict[str, bytes], flags: tuple[str, ...]) -> Path:
    for name, data in files.items():
        (folder / name).write_bytes(data)
    bench = [name for name in files if name.endswith(".cpp")]
    for step in track(("translate", "compile"), "Building the RTL"):
        if step == "translate":
            _run(["verilator", *flags, "--Mdir", ".", *bench], folder)
        else:
            jobs = f"-j{os.cpu_count() or 1}"
            _run(["make", "-f", f"V{TOP}.mk", jobs, *MAKE_FLAGS, *_gathered(folder)], folder)
    return folder / LIBRARY


def _gathered(folder: Path) -> list[str]:
    """Make's variables for a few large files, since each of Verilator's many takes a second."""
    written = sorted(folder.glob(f"V{TOP}*.cpp"), key=lambda path: -path.stat().st_size)
    slow = [path for path in written if "Slow" in path.name or "Syms" in path.name]
    fast = [path for path in written if path not in slow]
    parts = {"slow": slow, "fast0": fast[0::2], "fast1": fast[1::2]}
    for name, paths in parts.items():
        (folder / f"{name}.cpp").write_text("".join(f'#include "{x.name}"\n' for x in paths))
    classes = ("VM_CLASSES_FAST=fast0 fast1", "VM_CLASSES_SLOW=slow")
    return [*classes, "VM_SUPPORT_FAST=", "VM_SUPPORT_SLOW=", "VM_PARALLEL_BUILDS=1"]


def _run(command: list[str], folder: Path) -> None:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        reason = "\n".join(done.stderr.strip().splitlines()[-12:])
        raise Error(f"cannot build the RTL, which needs Verilator 5 ({INSTALL}):\n{reason}")
