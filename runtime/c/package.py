"""A folder that builds by itself: the C runtime, one model, and an example that runs it."""

from pathlib import Path

from ...backend.isa import c_header
from ...backend.loadable import Loadable
from ...dialects.manifest import HostStep
from ...hardware import build, support
from ...targets import Target
from . import generated
from .image import ModelImage

LIBRARY, EXAMPLE = (Path(__file__).with_name(name) for name in ("library", "example"))
USERS_OWN = ("main.c", "Makefile")  # made to be edited, so never replaced


def package(loadable: Loadable) -> dict[str, bytes]:
    """Each file's content, by its name."""
    image, manifest = ModelImage(loadable), loadable.manifest
    host_steps = (step for step in manifest.steps if isinstance(step, HostStep))
    return {
        **runtime_files(loadable.target),
        **{path.name: path.read_bytes() for path in EXAMPLE.iterdir()},
        **{f"host_step_{number}.onnx": step.model for number, step in enumerate(host_steps)},
        "model.h": generated.model_header(manifest, image).encode(),
        "model.c": generated.model_source(image).encode(),
        "model.image": image.content,
    }


def rtl_files(loadable: Loadable) -> dict[str, bytes]:
    """What `board_rtl.c` links with. The first call for a target builds it."""
    support.check_target(loadable.target)
    for program in loadable.programs:
        support.check_program(program, loadable.target)
    return {build.LIBRARY: build.built_library(loadable.target).read_bytes()}


def runtime_files(target: Target) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in LIBRARY.glob("*.[ch]")} | {
        "npu_isa.h": c_header(target).encode(),
        "npu_target.h": generated.target_header(target).encode(),
        "npu_format.h": generated.format_header().encode(),
    }
