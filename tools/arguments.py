"""Flags that several commands share, and what they stand for in the Python API."""

import argparse
import os
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import Error
from ..files import require_writable

if TYPE_CHECKING:
    from ..targets import Target

DATA_HELP = "a .npy, a .npz keyed by input name, an image, or a folder of these"
REPEATED_DATA: dict[str, Any] = {
    "action": "append",
    "metavar": "DATA",
    "help": f"{DATA_HELP}; repeatable",
}


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive whole number, not {text!r}")
    return int(text)


def assignment(text: str) -> tuple[str, str]:
    """Splits at the last `=`, since a name may hold one."""
    name, _, value = text.rpartition("=")
    if not name or not value:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    return name, value


def field_value(text: str) -> object:
    """A number or a boolean as TOML spells it; anything else is text."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        return text.strip()


def comma_separated(text: str) -> list[str]:
    """With the action `extend`, such a flag may also be repeated."""
    return text.split(",")


def _override(text: str) -> tuple[str, object]:
    key, value = assignment(text)
    return key.strip(), field_value(value)


def _input_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, sizes = assignment(text)
    return name, tuple(positive(size.strip()) for size in sizes.split(","))


def _input_value(text: str) -> tuple[str, object]:
    name, value = assignment(text)
    numbers = [field_value(part.strip().lower()) for part in value.split(",")]
    return name, numbers if numbers[1:] else numbers[0]


def _numbers(text: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, text.split(",")))
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected R,G,B or one number, not {text!r}") from None


def add_overrides(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        dest="overrides",
        action="append",
        default=[],
        type=_override,
        metavar="KEY=VALUE",
        help="override a field of the target, as in sram.activation_bytes=65536",
    )


def add_target_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--target", metavar="NAME|FILE.toml", help="the machine (default: edge32)")
    add_overrides(parser)


def chosen_target(args: argparse.Namespace) -> "Target | None":
    """None if the command line says nothing about the target."""
    from ..targets import load_target

    if args.target is None and not args.overrides:
        return None
    return load_target(args.target or "edge32", dict(args.overrides))


def add_pipeline_arguments(parser: argparse.ArgumentParser, default_backend: str) -> None:
    parser.add_argument(
        "--backend",
        metavar="NAME",
        help=f"edge, tflite, onnx or a plug-in's (default: {default_backend})",
    )
    parser.add_argument(
        "--native-io",
        action="store_true",
        help="give an exported model INT8 inputs and outputs, with channels last",
    )
    parser.add_argument(
        "--disable",
        action="extend",
        default=[],
        type=comma_separated,
        metavar="NAME,NAME",
        help="leave out these optimizations, such as fusion or overlap, or passes of plug-ins",
    )


def add_objective(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--objective",
        choices=("cycles", "energy"),
        default="cycles",
        help="what the planner minimizes (default: cycles)",
    )


def add_import_arguments(parser: argparse.ArgumentParser, title: str = "reading the model") -> None:
    group = parser.add_argument_group(title)
    group.add_argument(
        "--input-shape",
        action="append",
        default=[],
        type=_input_shape,
        metavar="NAME=1,3,224,224",
        help="fix an input's symbolic sizes",
    )
    group.add_argument(
        "--input-value",
        action="append",
        default=[],
        type=_input_value,
        metavar="NAME=VALUE",
        help="make an input a constant: one number, true or false, or all its values with commas",
    )
    group.add_argument(
        "--state",
        action="append",
        default=[],
        type=assignment,
        metavar="INPUT=OUTPUT",
        help="feed an output back as this input of the next pass, starting from zeros",
    )
    group.add_argument("--batch", type=positive, metavar="N", help="samples in one pass")
    group.add_argument(
        "--outputs",
        action="extend",
        type=comma_separated,
        metavar="NAME,NAME",
        help="cut the model at these tensors",
    )
    group.add_argument("--no-host", action="store_true", help="refuse a model that needs the host")
    group.add_argument(
        "--mean", type=_numbers, metavar="R,G,B", help="subtracted from images, in 0..255 units"
    )
    group.add_argument(
        "--std", type=_numbers, metavar="R,G,B", help="divides images, in 0..255 units"
    )
    group.add_argument("--bgr", action="store_true", help="the model takes images as B, G, R")
    group.add_argument(
        "--uint8-input",
        action="store_true",
        help="take raw uint8 frames, and apply --mean and --std to them",
    )


def import_options(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `compile_model` that `add_import_arguments` stands for."""
    names = [name for name, _ in (*args.input_value, *args.state)]
    if twice := [name for name in names if names.count(name) > 1]:
        raise Error(f"--input-value and --state name the input {twice[0]!r} twice; name it once")
    return {
        "input_shapes": dict(args.input_shape) or None,
        "input_values": dict(args.input_value) or None,
        "states": dict(args.state) or None,
        "batch": args.batch,
        "outputs": args.outputs,
        "no_host": args.no_host,
        "mean": args.mean,
        "std": args.std,
        "bgr": args.bgr,
        "uint8_input": args.uint8_input,
    }


def add_precision_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--precision",
        choices=("int8", "fp16", "mixed"),
        help="default: int8 for a float32 model, and otherwise the model's own",
    )
    or_table: dict[str, Any] = {"help": f"{REPEATED_DATA['help']}. Or one calibration table"}
    parser.add_argument("--calib", **REPEATED_DATA | or_table)


def require_new_outputs(outputs: Iterable[str | None], inputs: Iterable[str | None]) -> None:
    """Refuses, before any long work, a file that cannot be written or would replace another."""
    sources = [path for path in inputs if path]
    taken = {os.path.realpath(path) for path in sources if os.path.isfile(path)}
    for path in (path for path in outputs if path is not None):
        real = os.path.realpath(path)
        if real in taken:
            raise Error(f"{path}: this command also reads or writes it; choose another name")
        if os.path.isdir(real) or not os.path.basename(path):
            raise Error(f"{path or '.'}: is a folder; give a file's name")
        if not os.path.isdir(os.path.dirname(real)):
            raise Error(f"{path}: its folder does not exist; make it first")
        require_writable(path)
        for folder in filter(os.path.isdir, sources):
            from ..samples import would_read

            if would_read(Path(folder), Path(path)):
                raise Error(f"{path}: would be read as a sample of {folder}; write it elsewhere")
        if os.path.isfile(path) or not os.path.exists(path):  # devices can be shared
            taken.add(real)
