"""Models of one LSTM, GRU or RNN."""

import numpy as np
from onnx_graphs import Graph

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}


def recurrent(op_type, shape=(4, 3, 5), size=6, start=None, lengths=None, peep=False, **attributes):
    """`start` says whether the first states are an "input" or a "constant"."""
    g, count = Graph(), 2 if attributes.get("direction") == "bidirectional" else 1
    x, rows, states = g.input(*shape), GATES[op_type] * size, 1 + (op_type == "LSTM")
    weights = [g.rng.normal(size=(count, rows, n)) / np.sqrt(n) for n in (shape[2], size)]
    held = (shape[0], count, size) if attributes.get("layout") else (count, shape[1], size)
    first = [
        g.input(*held) if start == "input" else start and g.rng.uniform(-1, 1, held)
        for _ in range(states)
    ]
    inputs = [x, *weights, g.rng.normal(size=(count, 2 * rows)) / 3, lengths and np.int32(lengths)]
    inputs += [*first, *[g.rng.normal(size=(count, 3 * size))] * peep]
    add = getattr(g, op_type)
    return g.model(*add(*inputs, outputs=1 + states, hidden_size=size, **attributes))
