"""Where `npu-opt` departs from the `xdsl-opt` that it extends."""

import argparse
import sys
from contextlib import nullcontext
from pathlib import Path
from time import perf_counter

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass, PassPipeline
from xdsl.utils.arg_spec import parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError, DiagnosticException
from xdsl.xdsl_opt_main import xDSLOptMain

from ...compiler.driver import load_model, naming
from ...compiler.ir import Unreadable, as_text, parse_text, print_module, verify_module
from ...compiler.pipelines import PIPELINES, Optimizations, all_passes, plug_in_passes
from ...dialects.nn.rewriting import watching_pins
from ...dialects.records import elided_constants
from ...dialects.text import wrapped
from ...errors import Error
from ...files import read_bytes
from ..arguments import (
    DATA_HELP,
    add_import_arguments,
    add_objective,
    import_options,
    require_new_outputs,
)
from ..outputs import write_text
from .listing import describe_passes

SEPARATOR = "// -----"
HELP = {  # in place of xDSL's, which name each of its hundreds of passes and back ends
    "passes": "passes and pipelines, as in 'one,two{option=1}'; see --list-passes",
    "target": "xDSL's output format; the machine is the one in the IR, and edge32 by default",
}


class NpuOpt(xDSLOptMain):
    """Differs from `xdsl-opt` where that would show a traceback or megabytes of weights."""

    def register_all_passes(self) -> None:
        super().register_all_passes()
        for kind in (*all_passes(), *plug_in_passes()):
            self.available_passes[kind.name] = lambda kind=kind: kind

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
        add_objective(arg_parser)
        add_import_arguments(arg_parser)

    def setup_pipeline(self) -> None:
        passes: list[ModulePass] = []
        try:
            for spec in parse_pipeline(self.args.passes):
                if spec.name in PIPELINES and spec.parameters:
                    raise Error(f"{spec.name} is a pipeline; give options to one of its passes")
                if spec.name in PIPELINES:
                    passes += PIPELINES[spec.name](Optimizations(objective=self.args.objective))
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
        if path and Path(path).suffix.lower() in (".onnx", ".tflite"):
            require_new_outputs([self.args.output_file], [path])
            output = self._transform(load_model(path, **import_options(self.args)))
        else:
            output = self._transform_text(read_bytes(path) if path else sys.stdin.buffer.read())
        write_text(self.args.output_file, output)

    def _transform_text(self, data: bytes) -> str:
        label, outputs, first_line = self.get_input_name(), list[str](), 1
        text = as_text(data, label)
        for chunk in text.split(SEPARATOR) if self.args.split_input_file else [text]:
            try:
                with naming(label):
                    outputs.append(self._transform(parse_text(self.ctx, chunk, label, first_line)))
            except (DiagnosticException, Error) as error:
                is_syntax = isinstance(error, Unreadable)
                if not (
                    self.args.parsing_diagnostics if is_syntax else self.args.verify_diagnostics
                ):
                    raise Error(error) from None
                outputs.append(f"{error}\n")
            first_line += chunk.count("\n")
        return f"{SEPARATOR}\n".join(outputs)

    def _transform(self, module: ModuleOp) -> str:
        self.apply_passes(module)
        # Only a location has the names of an op's nodes, and the generic form would drop it.
        self.args.print_debuginfo |= self.args.print_op_generic
        with elided_constants() if self.args.elide_constants else nullcontext():
            return wrapped(self.output_resulting_program(module))

    def apply_passes(self, prog: ModuleOp) -> None:
        self._verify(prog)
        checker = None
        if self.args.check_results:
            from ...compiler.checking import ResultChecker

            checker = ResultChecker(prog, self.args.input)
        for step in self.pipeline.passes:
            started = perf_counter()
            with watching_pins(prog):
                step.apply(self.ctx, prog)
            if self.args.time_passes:
                print(f"{perf_counter() - started:8.3f} s  {step.name}", file=sys.stderr)
            if self.args.print_between_passes:
                with elided_constants():
                    print(f"// IR after {step.name}\n{print_module(prog)}", file=sys.stderr)
            self._verify(prog, f"after {step.name}: ")
            if checker:
                checker.check(step, prog)

    def _verify(self, module: ModuleOp, preface: str = "") -> None:
        if not self.args.disable_verify:
            verify_module(module, preface)
