"""A tiling written in the IR is kept and changes no value, or is refused where it stands."""

import re
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from tiled_graphs import module_of, tiles

import npuc
from npuc.compiler import pipelines
from npuc.compiler.ir import parse_module, print_module, read_module
from npuc.dialects import nn
from npuc.dialects.tile import ops
from npuc.dialects.tile.boxes import size_of
from npuc.dialects.tile.buffers import Space, buffer_of
from npuc.dialects.tile.schedule import SCHEDULE, Dataflow, Loop, ScheduleAttr, schedule_of
from npuc.simulator.interpreter import interpret
from npuc.targets import BUILT_IN
from npuc.transforms.tile import UnrollPass

FEEDS = {"input0": np.random.default_rng(0).integers(-128, 128, (1, 24, 16, 8), np.int8)}
REFUSAL = r"edited\.mlir:\d+:\d+: node '{}': .*{}"


def chain(g):
    x = g.conv(g.input(1, 24, 16, 8), 32)
    return g.pool(g.conv(g.depthwise(x), 8, k=1), (2, 2), (2, 2))


def branches(g):
    x = g.conv(g.input(1, 24, 16, 8), 32, k=1)
    left, right = (g.take(x, 3, range(first, first + 16)) for first in (0, 16))
    y = g.conv(g.join(g.depthwise(left), g.lookup(right)), 32, residual=x)
    y = g.reshape(g.pool(g.average(y, x), (2, 2), (2, 2)), 1, 3, 32, 32)
    return g.matmul(y, y)


@cache
def at_stage(stage, network=chain, target="edge32"):
    module = module_of(network, target)
    passes = {"quantized": list, "planned": pipelines.plan, "tile": pipelines.to_tile}
    pipelines.run_passes(module, passes[stage]())
    return module


def edited(module, **edits):
    """`edits` give, for a node, the fields to replace in its schedule."""
    module = module.clone()
    for op in module.walk():
        if isinstance(op, nn.KernelOp) and (fields := edits.get((*op.origin.nodes, "")[0])):
            op.attributes[SCHEDULE] = ScheduleAttr(replace(schedule_of(op), **fields))
    return print_module(module)


def schedules(module):
    found = (op for op in module.walk() if SCHEDULE in op.attributes)
    return {op.origin.nodes[0]: schedule_of(op) for op in found}


@pytest.fixture
def finish(tmp_path):
    def finished(text, network=chain):
        """The unrolled tiles, once the binary has given the values of the unedited graph."""
        (path := tmp_path / "edited.mlir").write_text(text)
        expected = interpret(at_stage("quantized", network), FEEDS)
        with npuc.Session(npuc.compile_model(path), jitter=1) as session:
            np.testing.assert_equal(session.run(list(expected), FEEDS), list(expected.values()))
        module = read_module(path)
        pipelines.run_passes(module, [*pipelines.to_tile(), UnrollPass()])
        return module

    return finished


def sizes(module, node, kind=ops.WriteBackOp):
    return {size_of(tile.box) for tile in tiles(module, kind) if tile.node == node}


def tallest(module, node, kind=ops.ComputeOp):
    return max(rows for rows, _, _ in sizes(module, node, kind))


def groups(module):
    found = (op for op in module.walk() if isinstance(op, ops.UnrolledOp))
    return [
        {x.node for kind in (ops.WriteBackOp, ops.ComputeOp) for x in tiles(op, kind)}
        for op in found
    ]


@pytest.mark.parametrize("target", BUILT_IN)
@pytest.mark.parametrize("stage", ["planned", "tile"])
def test_unedited_ir_finishes_to_the_same_bytes(tmp_path, stage, target):
    found = []
    for name in ("quantized", stage):
        (path := tmp_path / f"{name}.mlir").write_text(edited(at_stage(name, branches, target)))
        found.append(npuc.compile_model(path).to_bytes())
    assert found[0] == found[1]


@pytest.mark.parametrize("stage", ["quantized", "planned"])
class TestASchedule:
    @pytest.mark.parametrize("band", [1, 3, 12])
    def test_band(self, finish, stage, band):
        assert tallest(finish(edited(at_stage(stage), pool3={"band": band})), "pool3") == band

    def test_band_of_an_inner_layer(self, finish, stage):
        module = finish(edited(at_stage(stage), conv1={"band": 1}))
        assert tallest(module, "conv1", ops.WriteBackOp) == 1

    def test_piece(self, finish, stage):
        module = finish(edited(at_stage(stage), conv1={"piece": (1, 4, 16)}))
        assert sizes(module, "conv1") == {(1, 4, 16)}

    def test_depth(self, finish, stage):
        module = finish(edited(at_stage(stage), conv0={"depth": (1, 3, 4), "fold": None}))
        loads = tiles(module, ops.WeightsOp)
        assert {size_of(load.part) for load in loads if load.node == "conv0"} == {(1, 3, 4)}

    @pytest.mark.parametrize("fold", [1, 2])
    def test_fold(self, finish, stage, fold):
        module = finish(edited(at_stage(stage), conv2={"fold": fold}))
        assert {x.fold for x in tiles(module, ops.WeightsOp) if x.node == "conv2"} == {fold}

    def test_splits(self, finish, stage):
        module = finish(edited(at_stage(stage), conv0={"loop": Loop(splits=(1, 2, 1))}))
        assert max(columns for _, columns, _ in sizes(module, "conv0")) in (8, 9)  # with its halo

    @pytest.mark.parametrize(
        ("node", "fields", "cause"),
        [
            ("conv0", {"band": 0}, "must be positive"),
            ("conv0", {"loop": Loop(cores=2)}, "among the 1 of edge32"),
            ("conv0", {"loop": Loop(splits=(99, 1, 1))}, "finer than"),
            ("conv2", {"fold": 3}, "fold"),
            ("pool3", {"fold": 2}, "`fold` applies only to a product"),
            ("pool3", {"piece": (1, 1, 8)}, "`piece` applies only to a product"),
            ("pool3", {"depth": (1, 1, 8)}, "`depth` applies only to a product, move"),
            ("conv1", {"holds": (0,)}, "`holds` applies only to a move"),
            ("conv1", {"within": 0}, "`within` applies only to a move"),
            ("conv1", {"store": 3}, "`store` does not apply"),
            ("pool3", {"resident": True}, "only a result that later layers read"),
        ],
    )
    def test_refusal(self, finish, stage, node, fields, cause):
        with pytest.raises(npuc.Error, match=REFUSAL.format(node, cause)):
            finish(edited(at_stage(stage), **{node: fields}))


@pytest.mark.parametrize("resident", [False, True])
def test_regrouping_with_or_without_a_resident_tensor(finish, resident):
    text = edited(
        at_stage("planned"),
        conv0={"group": 0, "resident": False},
        conv1={"group": 0, "resident": resident},
        conv2={"group": 1, "resident": False},
        pool3={"group": 1},
    )
    module = finish(text)
    assert groups(module) == [{"conv0", "conv1"}, {"conv2", "pool3"}]
    buffers = (buffer_of(op.result) for op in module.walk() if isinstance(op, ops.AllocOp))
    assert ((24, 16, 32) in {b.extent for b in buffers if b.space is Space.DRAM}) != resident


@pytest.mark.parametrize("layout", [{"layout": nn.Layout.NC1HWC0}, {"gap": 8}], ids=str)
def test_a_buffers_layout(finish, layout):
    buffer = replace(schedules(at_stage("planned"))["conv0"].buffer, **layout)
    module = finish(edited(at_stage("planned"), conv0={"buffer": buffer}))
    written = next(op for op in module.walk() if isinstance(op, ops.WriteBackOp)).destination
    assert vars(buffer_of(written)).items() >= layout.items()


def test_a_store_is_kept_in_a_planned_group_and_refused_elsewhere(finish):
    module = finish(edited(at_stage("planned"), pool3={"store": 3}))
    assert tallest(module, "pool3", ops.CopyOp) == 3
    with pytest.raises(npuc.Error, match=REFUSAL.format("pool3", "pin it in planned IR")):
        finish(edited(at_stage("quantized"), pool3={"store": 3}))


def test_a_band_edited_in_tile_ir(finish):
    text = re.sub(r"(compute %pool .* band )\d+", r"\g<1>1", edited(at_stage("tile")))
    assert tallest(finish(text), "pool3") == 1


def test_a_step_edited_in_tile_ir(finish):
    module = finish(re.sub(r"step \d+", "step 1", edited(at_stage("tile"))))
    assert tallest(module, "pool3", ops.CopyOp) == 1


def test_a_band_that_outgrows_its_buffer_in_tile_ir_is_refused(finish):
    thin = {node: {"band": 1} for node in ("conv0", "conv1", "conv2", "pool3")}
    module = parse_module(edited(at_stage("quantized"), **thin).encode())
    pipelines.run_passes(module, pipelines.to_tile())
    text = re.sub(r"\b(band|step) \d+", r"\1 24", print_module(module))
    with pytest.raises(npuc.Error, match=REFUSAL.format(r"\w+", "buffer")):
        finish(text)


def random_edit(rng, old):
    def pick(*options):
        return options[rng.integers(len(options))]

    def extent(*most):
        return tuple(int(rng.integers(1, size + 1)) for size in most)

    layout = pick({"layout": nn.Layout.NC1HWC0}, {"gap": 3}, {"extent": extent(30, 20, 40)})
    loop = Loop(extent(4, 3, 2), pick(1, 1, 2), pick(*Dataflow))
    return pick(
        {"band": pick(1, 2, 5, 24, 1000)},
        {"piece": extent(6, 20, 40)},
        {"depth": extent(3, 3, 40)},
        {"fold": pick(1, 2, 3, 4)},
        {"loop": loop},
        {"group": pick(None, 0, 1, 7)},
        {"resident": not old.resident},
        {"store": pick(None, 1, 7)},
        {"holds": pick((), (0,), (0, 1), (5,))},
        {"within": pick(None, 0, 1)},
        {"buffer": old.buffer and replace(old.buffer, **layout)},
        {"buffer": None, "loads": ()},
    )


@pytest.mark.parametrize("seed", range(20))
def test_a_random_edit_keeps_the_values_or_is_refused_at_a_node(finish, seed):
    rng, target = np.random.default_rng(seed), ("edge32", "edge32x2", "micro8")[seed % 3]
    planned = schedules(at_stage("planned", branches, target))
    nodes = rng.choice(list(planned), rng.integers(1, 3), replace=False)
    edits = {node: random_edit(rng, planned[node]) for node in nodes}
    module = at_stage("planned" if seed % 4 else "quantized", branches, target)
    try:
        finish(edited(module, **edits), branches)
    except npuc.Error as error:
        assert re.search(REFUSAL.format(r"\w+", ""), str(error)), edits
