"""IR as text: parsing with short messages, and printing."""

import re
from io import StringIO
from pathlib import Path

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.universe import Universe
from xdsl.utils.exceptions import DiagnosticException, ParseError

from ..dialects.records import elided_constants
from ..errors import Error
from ..files import read_bytes


def is_ir_file(source: object) -> bool:
    return isinstance(source, str | Path) and Path(source).suffix.lower() == ".mlir"


def new_context() -> Context:
    """Knows every installed dialect, those of plug-ins included."""
    context = Context()
    for name, load in Universe.get_multiverse().all_dialects.items():
        context.register_dialect(name, load)
    return context


def read_module(path: str | Path) -> ModuleOp:
    return parse_module(read_bytes(path), str(path))


def as_utf8(text: bytes, label: str) -> bytes:
    """Without a byte order mark."""
    try:
        return text.decode("utf-8-sig").encode()
    except UnicodeDecodeError:
        raise Error(f"{label}: not UTF-8 text; `npuc compile --emit` writes IR") from None


def parse_module(text: bytes, label: str = "IR") -> ModuleOp:
    """The verified module that `text` holds."""
    try:
        module = Parser(new_context(), as_utf8(text, label), label).parse_module()
        with elided_constants():  # a diagnostic prints the module
            module.verify()
    except ParseError as error:
        raise Error(describe_parse_error(error)) from None
    except DiagnosticException as error:
        raise Error(f"{label}: {describe_diagnostic(error)}") from None
    return module


def describe_parse_error(error: ParseError) -> str:
    """xDSL's own message quotes the line, which may hold megabytes of weights."""
    where = error.span.get_location()
    is_elided = error.span.text == "elided"
    cause = (
        "its weights are left out; write it without --elide-constants" if is_elided else error.msg
    )
    return f"{where.file}:{where.line}:{where.col}: {cause[:300]}"


def describe_diagnostic(error: Exception) -> str:
    """The message, after the op that xDSL has underlined in its printout of the module."""
    printout = "".join(getattr(error, "__notes__", ()))
    marked = re.search(r'^ *((?:%\S+ = )?"[\w.]+").*\n *\^{3}', printout, re.MULTILINE)
    return f"{marked[1]}: {error}" if marked else str(error)


def print_module(module: ModuleOp) -> str:
    stream = StringIO()
    Printer(stream).print_op(module)
    return stream.getvalue() + "\n"
