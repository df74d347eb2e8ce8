"""IR as text: parsing with short messages, and printing."""

import re
from io import StringIO
from math import prod
from pathlib import Path
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import (
    AnyFloat,
    FileLineColLoc,
    FusedLoc,
    IntAttr,
    ModuleOp,
    NoneAttr,
    StringAttr,
    UnknownLoc,
)
from xdsl.ir import Operation
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.universe import Universe
from xdsl.utils.exceptions import DiagnosticException, ParseError
from xdsl.utils.mlir_lexer import MLIRLexer

from .. import plugins
from ..backend.descriptors import check_module
from ..dialects import legacy
from ..dialects.locations import refusal
from ..dialects.records import elided_constants
from ..dialects.text import wrapped
from ..dialects.verification import verify
from ..errors import Error
from ..files import read_bytes
from ..limits import MAX_TENSOR_VALUES

# xDSL's own pattern backtracks exponentially on a string that is never closed.
MLIRLexer._unescaped_characters_regex = re.compile(  # pyright: ignore[reportPrivateUsage]
    r'"(?:[^"\\\n\v\f]++|\\(?:["nt\\]|[0-9A-Fa-f]{2}))*+"'
)


def is_ir_file(source: object) -> bool:
    return isinstance(source, str | Path) and Path(source).suffix.lower() == ".mlir"


def new_context() -> Context:
    """Knows every installed dialect, those of plug-ins included."""
    plugins.load_all()
    context = Context()
    for name, load in Universe.get_multiverse().all_dialects.items():
        context.register_dialect(name, load)
    return context


class _Parser(Parser):
    """Adds each op's place in the file to its location, and reads the first release's ops too."""

    def __init__(self, context: Context, text: str, label: str, first_line: int) -> None:
        legacy.prepare(context, text)
        super().__init__(context, text, label)
        self.text, self.label, self.counted, self.line = text, StringAttr(label), 0, first_line

    class _TensorLiteralElement(Parser._TensorLiteralElement):  # pyright: ignore
        def to_type(self, parser: Any, type: Any) -> Any:
            """xDSL prints an infinity or a NaN as its bits, but reads those as a whole number."""
            if isinstance(type, AnyFloat) and self.span.text.startswith("0x"):
                bits = int(self.span.text, 16).to_bytes(type.compile_time_size, "little")
                return type.unpack(bits, 1)[0]
            return super().to_type(parser, type)

    def parse_operation(self) -> Operation:
        start = self.pos
        self.line += self.text.count("\n", self.counted, start)
        self.counted, column = start, start - self.text.rfind("\n", 0, start)
        position = FileLineColLoc(self.label, IntAttr(self.line), IntAttr(column))
        op = super().parse_operation()
        is_named = not isinstance(op.location, UnknownLoc)
        op.location = FusedLoc((op.location, position), NoneAttr()) if is_named else position
        return op

    def _get_op_by_name(self, name: str) -> type[Operation]:
        return legacy.op_spelled(name, self.text, self.pos) or super()._get_op_by_name(name)

    def parse_optional_str_literal(self) -> str | None:
        """xDSL takes escaped text beyond ASCII for bytes."""
        escaped = self.parse_optional_bytes_literal()
        return (
            super().parse_optional_str_literal()
            if escaped is None
            else escaped.decode(errors="replace")
        )

    def _parse_dense_literal_type(self) -> Any:
        """One number may stand for all of a tensor."""
        kind = super()._parse_dense_literal_type()
        if prod(kind.get_shape()) > MAX_TENSOR_VALUES:
            self.raise_error(f"a constant has at most {MAX_TENSOR_VALUES:,} values")
        return kind


def read_module(path: str | Path) -> ModuleOp:
    return parse_module(read_bytes(path), str(path))


def as_text(text: bytes, label: str) -> str:
    """Without a byte order mark."""
    try:
        return text.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Error(f"{label}: not UTF-8 text; `npuc compile --emit` writes IR") from None


class Unreadable(Error):
    """Text that does not parse."""


def parse_text(context: Context, text: str, label: str, first_line: int = 1) -> ModuleOp:
    """The module that `text` holds, not verified."""
    parser = None
    try:
        parser = _Parser(context, text, label, first_line)
        module = parser.parse_module()
    except ParseError as error:
        start, cause = error.span.start, error.msg
        if error.span.text == "elided":
            cause = "its weights are left out; write it without --elide-constants"
    except (
        DiagnosticException,
        ValueError,
        ArithmeticError,
        RecursionError,
        NotImplementedError,
        AssertionError,
    ) as error:
        # xDSL raises these for attributes that it cannot build.
        start = parser.pos if parser else 0
        known = {RecursionError: "it is nested too deeply", AssertionError: "unexpected token"}
        cause = next((x for kind, x in known.items() if isinstance(error, kind)), str(error))
    else:
        if isinstance(module.location, UnknownLoc):
            module.location = FileLineColLoc(StringAttr(label), IntAttr(first_line), IntAttr(1))
        if steps := legacy.upgrade(module):
            _tile_again(module, steps)
        return module
    # xDSL's own message quotes the line, which may hold megabytes of weights.
    line, column = first_line + text.count("\n", 0, start), start - text.rfind("\n", 0, start)
    raise Unreadable(f"{label}:{line}:{column}: {cause[:300]}")


def _tile_again(module: ModuleOp, steps: int) -> None:
    """Takes lifted IR back to where it was printed. Plug-ins' passes are left to pipelines."""
    from .pipelines import Optimizations, plug_in_passes, run_passes, to_npu, to_tile

    ours = Optimizations(frozenset(kind.name for kind in plug_in_passes()))
    verify_module(module)
    run_passes(module, [*to_tile(ours), *to_npu(ours)[: steps - 1]])


def verify_module(module: ModuleOp, preface: str = "") -> None:
    """Each op, and that the manifest fits the segments."""
    with elided_constants():  # xDSL prints the module for a diagnostic
        verify(module, preface)
    try:
        check_module(module)
    except (Error, DiagnosticException) as error:
        raise refusal(module, f"{preface}its manifest is wrong: {error}") from None


def parse_module(text: bytes, label: str = "IR") -> ModuleOp:
    """The verified module that `text` holds."""
    module = parse_text(new_context(), as_text(text, label), label)
    verify_module(module)
    return module


def print_module(module: ModuleOp) -> str:
    stream = StringIO()
    Printer(stream).print_op(module)
    return wrapped(stream.getvalue() + "\n")
