"""The flags that say how a float model goes to INT8."""

import argparse

from ..compiler.calibration.options import CALIBRATOR_NAMES, QuantizationOptions


def add_quantization_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("quantizing")
    group.add_argument(
        "--calibrator",
        choices=CALIBRATOR_NAMES,
        default="auto",
        help="how ranges are chosen (default: auto)",
    )
    group.add_argument(
        "--keep-strays",
        action="store_true",
        help="let samples that are far larger than the rest set the ranges",
    )
    group.add_argument("--per-tensor", action="store_true", help="one weight scale for each layer")
    group.add_argument("--symmetric", action="store_true", help="activations without zero points")
    for flag, purpose in (
        ("--fp16", "keep this ONNX node's layer in FP16"),
        ("--int8", "never move this ONNX node's layer from INT8 to FP16"),
    ):
        group.add_argument(flag, action="append", default=[], metavar="NODE", help=purpose)
    group.add_argument(
        "--goal",
        type=float,
        metavar="DB",
        help="the signal-to-noise ratio that mixed precision aims for "
        "(default: up to 15 dB above INT8, in fewer cycles than FP16)",
    )


def quantization_options(args: argparse.Namespace) -> QuantizationOptions:
    return QuantizationOptions(
        args.calibrator,
        args.per_tensor,
        args.symmetric,
        tuple(args.fp16),
        tuple(args.int8),
        args.goal,
        args.keep_strays,
    )
