"""`npu-opt`: an `xdsl-opt` with our passes and named pipelines, that also reads models."""

from collections.abc import Sequence

from ..terminal import exit_status

DESCRIPTION = "Run passes on a .mlir file, on standard input, or on an ONNX or TFLite model."


def main(arguments: Sequence[str] | None = None) -> int:
    def work() -> None:
        from .tool import NpuOpt  # here, so that Ctrl-C during slow imports gives no traceback

        NpuOpt(DESCRIPTION, arguments).run()

    return exit_status("npu-opt", work)
