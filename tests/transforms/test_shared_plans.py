"""Spans of layers that differ only in their weights are planned once, as each would be alone."""

from collections import Counter

import numpy as np
import pytest
from tiled_graphs import Descent, module_of, shape

from npuc.compiler import pipelines
from npuc.dialects import nn
from npuc.dialects.arithmetic import Rescale
from npuc.dialects.expressions import Primitive, Term
from npuc.dialects.tile.schedule import SCHEDULE, Schedule, ScheduleAttr, schedule_of
from npuc.transforms.tile.planning import search
from npuc.transforms.tile.planning.candidates import Candidates
from npuc.transforms.tile.planning.mapping import Mapper
from npuc.transforms.tile.planning.spans import Spans
from npuc.transforms.vector import lower


def polynomial(g, x, degree):
    body = [Term(Primitive.INPUT)]
    for _ in range(degree):
        last = len(body) - 1
        body += [
            Term(Primitive.CONSTANT, value=g.rng.random()),
            Term(Primitive.ADD, (last, last + 1)),
            Term(Primitive.MUL, (0, last + 2)),
        ]
    return g.add(nn.Map(tuple(body), result=Rescale(g.rng.random())), [x], shape(x))


def attention(g, x):
    heads = (g.transpose(g.reshape(g.conv(x, 16, 1), 1, 64, 2, 8), (0, 2, 1, 3)) for _ in "qk")
    scores = g.transpose(polynomial(g, g.matmul(*heads), 2), (0, 2, 1, 3))
    return g.conv(g.reshape(scores, 1, 8, 8, 128), 16, 1, residual=x)


def transformer(blocks):
    def network(g):
        x = g.input(1, 8, 8, 16)
        for _ in range(blocks):
            x = attention(g, x)
        return x

    return network


def pinned(value, **choices):
    value.owner.attributes[SCHEDULE] = ScheduleAttr(Schedule(**choices))
    return value


def near_twins(seed):
    """Every tensor has one shape, so that layers differ in a single respect, or in their wiring."""

    def network(g):
        kinds = [
            lambda x, y: g.conv(x, 16, 1),
            lambda x, y: g.conv(x, 16, 1, wide=True),
            lambda x, y: g.conv(x, 16, 1, groups=2),
            lambda x, y: g.conv(x, 16, 1, residual=y),
            lambda x, y: pinned(g.conv(x, 16, 1), band=2),
            lambda x, y: g.conv(x, 16, 3),
            lambda x, y: g.depthwise(x),
            lambda x, y: g.average(x, y),
            lambda x, y: polynomial(g, x, 1),
            lambda x, y: polynomial(g, x, 6),
            lambda x, y: g.transpose(x, (0, 2, 1, 3)),
            lambda x, y: g.transpose(x, (0, 1, 3, 2)),
        ]
        values = [g.input(1, 16, 16, 16)]
        g.rng = np.random.default_rng(seed)
        for kind in g.rng.permutation(4 * kinds[seed % 2 :: 2] + kinds):
            values.append(kind(values[-1], values[-g.rng.integers(1, min(len(values), 3) + 1)]))
        return values[-1], values[len(values) // 2]

    return network


def planned(module):
    module = module.clone()
    pipelines.run_passes(module, pipelines.plan())
    return [schedule_of(op) for op in module.walk()]


@pytest.mark.parametrize(
    ("network", "target", "overrides"),
    [
        (transformer(3), "micro8", None),
        (transformer(3), "edge32", {"cores": 2}),
        (near_twins(0), "micro8", None),
        (near_twins(1), "edge32", None),
        (near_twins(2), "micro8", {"cores": 2}),
        (near_twins(3), "micro8", {"sram.activation_bytes": 8192}),
    ],
)
def test_sharing_changes_no_plan(network, target, overrides, monkeypatch):
    module = module_of(network, target, overrides)
    shared = planned(module)
    monkeypatch.setattr(Mapper, "form", lambda self, layer: layer)
    monkeypatch.setattr(Spans, "form", lambda self, first, last, tensors: (first, last))
    assert planned(module) == shared


def test_more_blocks_need_no_more_sketches_choices_or_blueprints(monkeypatch):
    calls = Counter()

    def count(owner, name):
        function = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: calls.update([name]) or function(*args))

    count(Candidates, "of")
    count(search._Search, "_choose")
    count(search, "work_out")
    planned(module_of(transformer(4)))
    few = calls.copy()
    calls.clear()
    planned(module_of(transformer(12)))
    assert len(few) == 3
    assert calls == few


def test_maps_that_differ_in_their_constants_are_compiled_once_and_keep_them():
    def network(maps):
        def build(g):
            x = g.input(1, 2, 4, 16)
            bodies = (
                (
                    Term(Primitive.INPUT),
                    Term(Primitive.CONSTANT, value=7.0 * k),
                    Term(Primitive.ADD, (0, 1)),
                )
                for k in range(1, maps + 1)
            )
            kernels = (
                nn.Map(b, None, (Rescale(0.5, k),), Rescale(0.9, -k)) for k, b in enumerate(bodies)
            )
            return tuple(g.add(kernel, [x], shape(x)) for kernel in kernels)

        return build

    def compilations(maps):
        lower._compile.cache_clear()
        lower._fastest.cache_clear()
        Descent(module_of(network(maps)), pipelines.Optimizations(frozenset({"fusion"})))
        return lower._fastest.cache_info().misses

    assert compilations(5) == compilations(1) > 0
