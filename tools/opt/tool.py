"""Where `npu-opt` departs from the `xdsl-opt` that it extends."""

import argparse
import sys
from contextlib import nullcontext
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from time import perf_counter

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass, PassPipeline
from xdsl.utils.arg_spec import parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError, DiagnosticException, ParseError
from xdsl.xdsl_opt_main import xDSLOptMain

from ...compiler.ir import as_utf8, describe_diagnostic, describe_parse_error, print_module
from ...compiler.pipelines import PIPELINES, all_passes
from ...dialects.records import elided_constants
from ...errors import Error
from ...files import read_bytes
from ..arguments import DATA_HELP, add_import_arguments, import_options, require_new_outputs
from ..outputs import write_text
from .listing import describe_passes

SEPARATOR = b"// -----"
HELP = {  # in place of xDSL's, which name each of its hundreds of passes and back ends
    "passes": "passes and pipelines, as in 'one,two{option=1}'; see --list-passes",
    "target": "xDSL's output format; the machine is the one in the IR, and edge32 by default",
}


class NpuOpt(xDSLOptMain):
    """Differs from `xdsl-opt` where that would show a traceback or megabytes of weights."""

    def register_all_passes(self) -> None:
        super().register_all_passes()
        for kind in all_passes():
            self.register_pass(kind.name, lambda kind=kind: kind)

    def register_all_arguments(self, arg_parser: argparse.ArgumentParser) -> None:
        super().register_all_arguments(arg_parser)
        arg_parser.prog = "npu-opt"
        for action in arg_parser._actions:
            action.help = HELP.get(action.dest, action.help)
        add = arg_parser.add_argument
        add("--list-passes", action="store_true", help="list npuc's pipelines, passes and options")
        add("--elide-constants", action="store_true", help="leave weights out of the final IR too")
        add(
            "--check-results",
            action="store_true",
            help="interpret the IR after every pass, and name the first that changes the result",
        )
        add("--input", metavar="DATA", help=f"for --check-results (default: random): {DATA_HELP}")
        add_import_arguments(arg_parser)

    def setup_pipeline(self) -> None:
        passes: list[ModulePass] = []
        try:
            for spec in parse_pipeline(self.args.passes):
                if spec.name in PIPELINES and spec.parameters:
                    raise Error(f"{spec.name} is a pipeline; give options to one of its passes")
                if spec.name in PIPELINES:
                    passes += PIPELINES[spec.name]()
                elif spec.name in self.available_passes:
                    passes.append(self.available_passes[spec.name]().from_spec(spec))
                else:
                    raise Error(f"no pass is called {spec.name!r}; --list-passes shows them")
        except (ArgSpecParseError, ValueError) as error:
            raise Error(f"-p: {str(error).strip()}") from None
        self.pipeline = PassPipeline(tuple(passes))

    def run(self) -> None:
        if self.args.list_passes:
            print(describe_passes())
            return
        if self.args.shrink:
            raise Error("--shrink works only in xdsl-opt")
        path: str | None = self.args.input_file
        if path and Path(path).suffix.lower() == ".onnx":
            from ...compiler.driver import load_model

            require_new_outputs([self.args.output_file], [path])
            output = self._transform(load_model(path, **import_options(self.args)))
        else:
            output = self._transform_text(read_bytes(path) if path else sys.stdin.buffer.read())
        write_text(self.args.output_file, output)

    def _transform_text(self, text: bytes) -> str:
        text = as_utf8(text, self.get_input_name())
        outputs: list[str] = []
        first_line = 0
        for chunk in text.split(SEPARATOR) if self.args.split_input_file else [text]:
            try:
                module = self.parse_chunk(BytesIO(chunk), "mlir")
                outputs.append(self._transform(module) if module else "")
            except ParseError as error:
                error.span = replace(error.span, line_offset=first_line)
                if not self.args.parsing_diagnostics:
                    raise Error(describe_parse_error(error)) from None
                outputs.append(f"{error}\n")
            except (DiagnosticException, Error) as error:
                if not self.args.verify_diagnostics:
                    raise Error(f"{self.get_input_name()}: {describe_diagnostic(error)}") from None
                outputs.append("\n".join([str(error), *getattr(error, "__notes__", ()), ""]))
            first_line += chunk.count(b"\n")
        return f"{SEPARATOR.decode()}\n".join(outputs)

    def _transform(self, module: ModuleOp) -> str:
        with elided_constants():  # a diagnostic prints the module
            self.apply_passes(module)
        with elided_constants() if self.args.elide_constants else nullcontext():
            return self.output_resulting_program(module)

    def apply_passes(self, prog: ModuleOp) -> None:
        self._verify(prog)
        checker = None
        if self.args.check_results:
            from ...compiler.checking import ResultChecker

            checker = ResultChecker(prog, self.args.input)
        for step in self.pipeline.passes:
            started = perf_counter()
            step.apply(self.ctx, prog)
            if self.args.time_passes:
                print(f"{perf_counter() - started:8.3f} s  {step.name}", file=sys.stderr)
            if self.args.print_between_passes:
                print(f"// IR after {step.name}\n{print_module(prog)}", file=sys.stderr)
            self._verify(prog)
            if checker:
                checker.check(step, prog)

    def _verify(self, module: ModuleOp) -> None:
        if not self.args.disable_verify:
            module.verify()
