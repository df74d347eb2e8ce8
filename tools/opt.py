"""`npu-opt`: an `xdsl-opt` with our passes and named pipelines, that also reads ONNX."""

import argparse
import sys
from collections.abc import Sequence
from functools import partial

from xdsl.passes import ModulePass, PassPipeline
from xdsl.utils.arg_spec import parse_pipeline
from xdsl.xdsl_opt_main import xDSLOptMain

from ..compiler.pipelines import PIPELINES, all_passes
from ..errors import Error
from .terminal import exit_status


class NpuOpt(xDSLOptMain):
    def register_all_passes(self) -> None:
        super().register_all_passes()
        for kind in all_passes():
            self.register_pass(kind.name, lambda kind=kind: kind)

    def setup_pipeline(self) -> None:
        passes: list[ModulePass] = []
        for spec in parse_pipeline(self.args.passes):
            if spec.name in PIPELINES:
                passes += PIPELINES[spec.name]()
            elif spec.name in self.available_passes:
                passes.append(self.available_passes[spec.name]().from_spec(spec))
            else:
                raise Error(f"no pass is called {spec.name!r}; --list-passes shows them")
        self.pipeline = PassPipeline(tuple(passes), lambda _, module, __: module.verify())

    def apply_passes(self, prog) -> None:
        from xdsl.utils.exceptions import DiagnosticException
        try:
            super().apply_passes(prog)
        except Error as error:
            if self.args.verify_diagnostics:
                raise DiagnosticException(str(error)) from None
            raise


def main() -> int:
    NpuOpt().run()
    return 0
