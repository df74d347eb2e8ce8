"""The operators that run on the NPU, and the rules under which they do.

A rule is a small function whose docstring states it. That one sentence is the manual's entry, and
the reason that a report gives for leaving a node to the host.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from .. import plugins
from ..dialects.calibration import FIRST_GRAPH
from .node import Node
from .values import Value

Rule = Callable[[Node], bool]
Importer = Callable[[Node], Value | Sequence[Value]]


class Unsupported(Exception):
    """The reason that a node must run on the host."""


def statement(documented: Callable[..., object]) -> str:
    """The first paragraph of a function's docstring, on one line."""
    return " ".join((inspect.getdoc(documented) or "").partition("\n\n")[0].split())


def static_shapes(node: Node) -> bool:
    """The sizes of the inputs must not depend on the data."""
    return all(value.is_static for value in node.inputs)


def not_empty(node: Node) -> bool:
    """Tensors that are not constant must not be empty."""
    return all(x.size for x in (*node.inputs, *node.inferred.values()) if not x.is_constant)


COMMON_RULES = (static_shapes, not_empty)


def _data(node: Node) -> list[Value]:
    return [node.inputs[0], *(value for value in node.inputs if not value.is_constant)]


def float_data(node: Node) -> bool:
    """The data must be float32 or float16."""
    return all(value.is_float for value in _data(node))


def float_or_8_bit_data(node: Node) -> bool:
    """The data must be float32, float16, int8 or uint8."""
    return all(value.is_float or value.is_8_bit for value in _data(node))


def constant_parameters(node: Node) -> bool:
    """Every input but the first must be constant."""
    return all(value.is_constant for value in node.inputs[1:])


@dataclass(frozen=True)
class Operator:
    importer: Importer
    attributes: tuple[str, ...]
    rules: tuple[Rule, ...]
    data: Rule
    takes: Rule | None = None  # of a newer importer: the nodes that it is for, if not all

    @property
    def is_built_in(self) -> bool:
        return self.importer.__module__.startswith(f"{__package__}.")


OPERATORS: dict[tuple[str, str], Operator] = {}  # by domain and type
NEWER: dict[tuple[str, str], list[Operator]] = {}  # those that the first release lacked


def operator(
    *op_types: str,
    domain: str = "",
    attributes: str = "",
    rules: Sequence[Rule] = (),
    data: Rule = float_data,
) -> Callable[[Importer], Importer]:
    """Registers an importer, which is called only for nodes that keep the `rules`.

    `data` is the rule for element types. `attributes` lists, with spaces between them, those that
    the importer implements: any other sends the node to the host.
    """

    def register(importer: Importer) -> Importer:
        for op_type in op_types:
            entry = Operator(importer, tuple(attributes.split()), tuple(rules), data)
            OPERATORS[domain, op_type] = entry
        return importer

    return register


def newer_operator(
    *op_types: str,
    takes: Rule | None = None,
    domain: str = "",
    attributes: str = "",
    rules: Sequence[Rule] = (),
    data: Rule = float_data,
) -> Callable[[Importer], Importer]:
    """Like `operator`, for what the first release lacked, and so the graphs of its tables do.

    It takes from any older importer the nodes for which `takes` holds, or else all.
    """

    def register(importer: Importer) -> Importer:
        for op_type in op_types:
            entry = Operator(importer, tuple(attributes.split()), tuple(rules), data, takes)
            NEWER.setdefault((domain, op_type), []).append(entry)
        return importer

    return register


@cache
def _load_plug_ins() -> None:
    plugins.load_all()
    for entry in plugins.registered(plugins.OPERATORS).values():
        plugins.load(entry)


def find_operator(domain: str, op_type: str) -> Operator | None:
    """Plug-ins come first, since one may replace a built-in operator."""
    _load_plug_ins()
    return OPERATORS.get((domain, op_type))


def has_plug_in(node: Node) -> bool:
    entry = find_operator(node.proto.domain, node.op_type)
    return entry is not None and not entry.is_built_in


def _operator_for(node: Node) -> Operator | None:
    key = node.proto.domain, node.op_type
    newer = () if has_plug_in(node) or FIRST_GRAPH.get() else NEWER.get(key, ())
    return next((x for x in newer if not x.takes or x.takes(node)), find_operator(*key))


def convert(node: Node) -> list[Value]:
    """The node's outputs on the NPU, or its first few. Raises Unsupported if it cannot be there."""
    entry = _operator_for(node)
    if entry is None:
        raise Unsupported("The NPU does not have this operator.")
    for name in node.attributes:
        if name not in entry.attributes:
            raise Unsupported(f"The attribute {name!r} is not implemented.")
    for rule in (*COMMON_RULES, *entry.rules, entry.data):
        if not rule(node):
            raise Unsupported(statement(rule))
    results = entry.importer(node)
    return [results] if isinstance(results, Value) else list(results)
