"""LSTM, GRU and RNN. One product projects the inputs of all steps, and a scan runs the rest."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from ...dialects.arithmetic import Array
from ...dialects.windows import Window
from ...errors import Error
from ...limits import MAX_STEPS
from ..formulas import Formula, clamp, compute, sigmoid, tanh
from ..node import Node
from ..registry import newer_operator
from ..scans import run_steps
from ..values import Value, concatenate, constant, pad, reshape, take, transpose
from . import elementwise
from .filters import Filters

Activation = Callable[[Formula], Formula]
States = list[Value]  # the hidden state, and an LSTM's cell; each is [1, 1, batch, hidden]


def _affine(x: Formula, alpha: float, beta: float) -> Formula:
    return x * alpha + beta


def _scaled_tanh(x: Formula, alpha: float, beta: float) -> Formula:
    return tanh(x * beta) * alpha


# Each function, with the defaults of its alpha and beta.
_ACTIVATIONS: dict[str, tuple[Callable[..., Formula], tuple[float, ...]]] = {
    "affine": (_affine, (1, 0)),
    "elu": (elementwise.elu, (1,)),
    "hardsigmoid": (elementwise.hard_sigmoid, (0.2, 0.5)),
    "leakyrelu": (elementwise.leaky_relu, (0.01,)),
    "relu": (elementwise.relu, ()),
    "scaledtanh": (_scaled_tanh, (1, 1)),
    "sigmoid": (sigmoid, ()),
    "softplus": (elementwise.softplus, ()),
    "softsign": (elementwise.softsign, ()),
    "tanh": (tanh, ()),
}
_DEFAULT_ACTIVATIONS = {"LSTM": "sigmoid tanh tanh", "GRU": "sigmoid tanh", "RNN": "tanh"}
_GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
_WEIGHTS, _RECURRENCE, _BIAS, _LENGTHS, _HIDDEN, _CELL, _PEEPHOLES = range(1, 8)


def _channels(x: Value, start: int, stop: int) -> Value:
    return take(x, {3: range(start, stop)})


def _product(x: Value, filters: Filters) -> Value:
    if not x.is_constant:
        return filters.convolve(x, Window(), x.shape[1:3])
    sums = x.array @ filters.weights[:, 0, 0].T * (1 if filters.scales is None else filters.scales)
    return constant(sums if filters.bias is None else sums + filters.bias)


def _sum(x: Value, y: Value) -> Value:
    return x if y.is_constant and not y.array.any() else compute(Formula.__add__, x, y)


@dataclass(frozen=True)
class _Cell:
    """One direction's step. `drive` is the projected input, with the biases that it can take."""

    node: Node
    size: int
    recurrence: Sequence[Filters]  # the same objects in each step, so that all hold one array
    activations: Sequence[Activation]
    peepholes: Array | None

    def gates(self, x: Value) -> list[Value]:
        return [_channels(x, k, k + self.size) for k in range(0, x.shape[3], self.size)]

    def clipped(self, x: Formula) -> Formula:
        limit = self.node.attributes.get("clip")
        return x if limit is None else clamp(x, -limit, limit)

    def gate(self, x: Formula) -> Formula:
        return self.activations[0](self.clipped(x))

    def advance(self, running: Array, drive: Value, states: States) -> tuple[Value, States]:
        """The output and the next states. Sequences that are not `running` keep theirs."""
        step = {"LSTM": self.lstm, "GRU": self.gru, "RNN": self.rnn}[self.node.op_type]
        new = step(drive, *states)
        kept = [_where(running, *pair) for pair in zip(new, states, strict=True)]
        return _where(running, new[0], constant(0)), kept

    def rnn(self, drive: Value, hidden: Value) -> States:
        return [compute(self.gate, _sum(drive, _product(hidden, self.recurrence[0])))]

    def lstm(self, drive: Value, hidden: Value, cell: Value) -> States:
        _, g, h = self.activations
        *gates, content = self.gates(_sum(drive, _product(hidden, self.recurrence[0])))
        rows = np.zeros(3) if self.peepholes is None else self.peepholes.reshape(3, -1)
        enter, leave, forget = zip(gates, map(constant, rows), strict=True)

        def gate(cell: Formula, x: Formula, weights: Formula) -> Formula:
            return self.gate(x if self.peepholes is None else x + weights * cell)

        def next_cell(cell: Formula, content: Formula, *pairs: Formula) -> Formula:
            entering = gate(cell, *pairs[:2])
            kept = (
                1 - entering if self.node.attribute("input_forget", 0) else gate(cell, *pairs[2:])
            )
            return kept * cell + entering * g(self.clipped(content))

        def next_hidden(x: Formula, weights: Formula, cell: Formula) -> Formula:
            return gate(cell, x, weights) * h(cell)

        cell = compute(next_cell, cell, content, *enter, *forget)
        return [compute(next_hidden, *leave, cell), cell]

    def gru(self, drive: Value, hidden: Value) -> States:
        gate, g, size = self.gate, self.activations[1], self.size

        def reset_first(reset: Formula, hidden: Formula) -> Formula:
            return gate(reset) * hidden

        def blend(hidden: Formula, update: Formula, drive: Formula, echo: Formula) -> Formula:
            content = g(self.clipped(drive + echo))
            return content + gate(update) * (hidden - content)

        def reset_last(*xs: Formula) -> Formula:
            hidden, update, reset, drive, update_echo, reset_echo, echo = xs
            return blend(hidden, update + update_echo, drive, gate(reset + reset_echo) * echo)

        echoes = _product(hidden, self.recurrence[0])
        if len(self.recurrence) == 1:
            return [compute(reset_last, hidden, *self.gates(drive), *self.gates(echoes))]
        update, reset = self.gates(_sum(_channels(drive, 0, 2 * size), echoes))
        is_zero = hidden.is_constant and not hidden.array.any()
        left = hidden if is_zero else compute(reset_first, reset, hidden)
        echo = _product(left, self.recurrence[1])
        return [compute(blend, hidden, update, _channels(drive, 2 * size, 3 * size), echo)]


def _activations(node: Node, directions: int) -> list[Activation]:
    """Each function takes the next alpha and beta, if it has such."""
    defaults = _DEFAULT_ACTIVATIONS[node.op_type].split() * directions
    names = _activation_names(node) or defaults
    if len(names) < len(defaults):
        raise Error(f"it needs {len(defaults)} activations, not {len(names)}")
    given = {k: iter(node.attribute(f"activation_{k}", list[float]())) for k in ("alpha", "beta")}
    return [
        partial(function, **{k: next(given[k], x) for k, x in zip(given, usual, strict=False)})
        for function, usual in (_ACTIVATIONS[name] for name in names[: len(defaults)])
    ]


def _activation_names(node: Node) -> list[str]:
    return [
        x.decode(errors="replace").lower() for x in node.attribute("activations", list[bytes]())
    ]


def _directions(node: Node) -> list[bool]:
    """Whether each goes backwards."""
    known = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    if (name := node.attribute("direction", "forward")) not in known:
        raise Error(f"direction is {name!r}, which ONNX does not define")
    return known[name]


def _cells(node: Node, x: Value, size: int) -> Iterator[tuple[_Cell, Value]]:
    """Each direction's cell, and what drives it in all steps."""
    count, rows = len(_directions(node)), _GATES[node.op_type] * size
    shapes = {_WEIGHTS: (rows, x.shape[3]), _RECURRENCE: (rows, size), _BIAS: (2 * rows,)}
    for position, shape in (shapes | {_PEEPHOLES: (3 * size,)}).items():
        _require_shape(node, position, (count, *shape))
    biases, peepholes = node.parameter(_BIAS), node.parameter(_PEEPHOLES)
    biases = np.zeros((count, 2 * rows)) if biases is None else biases
    activations = _activations(node, count)
    each = len(activations) // count

    def filters(position: int, start: int, stop: int, bias: Array | None = None) -> Filters:
        matrix = reshape(node.inputs[position], (count * rows, 1, 1, -1))
        return Filters.of(take(matrix, {0: range(start, stop)}), bias).shared()

    for index, (own, echoed) in enumerate(biases.astype(np.float32).reshape(count, 2, rows)):
        start, stop = index * rows, (index + 1) * rows
        if node.attribute("linear_before_reset", 0):  # the reset gate scales the last bias too
            recurrence = [filters(_RECURRENCE, start, stop, echoed)]
        else:
            own, cut = own + echoed, stop - size * (node.op_type == "GRU")
            recurrence = [
                filters(_RECURRENCE, a, b) for a, b in ((start, cut), (cut, stop)) if a < b
            ]
        chosen = activations[index * each : (index + 1) * each]
        cell = _Cell(
            node, size, recurrence, chosen, None if peepholes is None else peepholes[index]
        )
        yield cell, _product(x, filters(_WEIGHTS, start, stop, own))


def _require_shape(node: Node, position: int, shape: Sequence[int]) -> None:
    if (value := node.optional(position)) and value.shape != tuple(shape):
        raise Error(f"its input {position} needs the shape {list(shape)}, not {list(value.shape)}")


def _first_state(node: Node, position: int, index: int, shape: tuple[int, int, int]) -> Value:
    order = (1, 0, 2) if node.attribute("layout", 0) else (0, 1, 2)
    _require_shape(node, position, [shape[axis] for axis in order])
    given = node.optional(position)
    states = transpose(given, order) if given else constant(np.zeros(shape, np.float32))
    return take(reshape(states, (1, *shape)), {1: range(index, index + 1)})


def _where(running: Array, x: Value, otherwise: Value) -> Value:
    """`x` in the sequences that are `running`."""

    def choose(x: Formula, otherwise: Formula, mask: Formula) -> Formula:
        return x * mask + otherwise * (1 - mask)

    mask = constant(running.astype(np.float32).reshape(-1, 1))
    return x if running.all() else compute(choose, x, otherwise, mask)


def _stretches(lengths: Array, backward: bool) -> list[range]:
    """The steps in order, cut where a sequence ends."""
    found = [range(*pair) for pair in pairwise(sorted({0, *lengths.tolist()}))]
    return [steps[::-1] for steps in found[::-1]] if backward else found


def fixed_weights(node: Node) -> bool:
    """The input must not be constant; weights, biases, peepholes and sequence lengths must."""
    given = map(node.optional, (_WEIGHTS, _RECURRENCE, _BIAS, _LENGTHS, _PEEPHOLES))
    return all(x.is_constant for x in given if x) and not node.inputs[0].is_constant


def known_activations(node: Node) -> bool:
    """No activation may be ThresholdedRelu."""
    return set(_activation_names(node)) <= set(_ACTIVATIONS)


def some_steps(node: Node) -> bool:
    """Each sequence must have from 1 to 2,048 steps."""
    steps = node.inputs[0].shape[bool(node.attribute("layout", 0))]
    return steps <= MAX_STEPS and all(0 < length <= steps for length in node.integers(_LENGTHS))


_ATTRIBUTES = "activation_alpha activation_beta activations clip direction hidden_size layout"
_recurrent = partial(newer_operator, rules=[fixed_weights, known_activations, some_steps])


@_recurrent("LSTM", attributes=f"{_ATTRIBUTES} input_forget")
@_recurrent("GRU", attributes=f"{_ATTRIBUTES} linear_before_reset")
@_recurrent("RNN", attributes=_ATTRIBUTES)
def recurrent(node: Node) -> list[Value]:
    batch_first, directions = node.attribute("layout", 0), _directions(node)
    x = transpose(node.inputs[0], (1, 0, 2)) if batch_first else node.inputs[0]
    (steps, batch, _), size = x.shape, node.inputs[_RECURRENCE].shape[-1]
    _require_shape(node, _LENGTHS, [batch])
    lengths = np.array(node.integers(_LENGTHS) or [steps])
    positions = (_HIDDEN, _CELL) if node.op_type == "LSTM" else (_HIDDEN,)
    sequences: list[Value] = []
    last: list[States] = []
    for index, (cell, drives) in enumerate(_cells(node, reshape(x, (1, *x.shape)), size)):
        states = [_first_state(node, k, index, (len(directions), batch, size)) for k in positions]
        outputs: list[Value] = []
        for steps_alike in _stretches(lengths, directions[index]):
            advance = partial(cell.advance, steps_alike[0] < lengths)
            made, states = run_steps(advance, drives, steps_alike, states)
            outputs += made
        sequence = concatenate(outputs[::-1] if directions[index] else outputs, 1)
        sequences.append(pad(sequence, (0, 0, 0, 0), (0, steps - lengths.max(), 0, 0)))
        last.append(states)
    # Directions join along the channels, which is how the next layer takes them.
    joined = reshape(concatenate(sequences, 3), (steps, batch, len(directions), size))
    finals = (
        reshape(concatenate(parts, 1), (-1, batch, size)) for parts in zip(*last, strict=True)
    )
    if batch_first:
        return [transpose(joined, (1, 0, 2, 3)), *(transpose(y, (1, 0, 2)) for y in finals)]
    return [transpose(joined, (0, 2, 1, 3)), *finals]
