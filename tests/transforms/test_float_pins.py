"""A schedule on float IR reaches the planner, or the compile says that it did not."""

import pytest
from onnx_graphs import Graph, random_feeds

from npuc.compiler import driver, pipelines
from npuc.compiler.ir import print_module
from npuc.dialects import nn
from npuc.dialects.tile.schedule import SCHEDULE, Schedule, ScheduleAttr, schedule_of

pytestmark = pytest.mark.filterwarnings("error")


def bands(tmp_path, read, kind, node):
    """Those of the planned ops of `node`, after its op of `kind` is pinned to 3 rows."""
    g = Graph()
    x = g.Relu(g.conv(g.input(1, 8, 24, 24), 8, 16, name="first"), name="relu")
    x = g.Tanh(g.conv(x, 16, 16, name="second"), name="tanh")
    model = g.model(g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2], name="pool"))

    def ops(module):
        return [op for op in module.walk() if isinstance(op, kind) and node in op.origin.nodes]

    ops(module := read(model))[0].attributes[SCHEDULE] = ScheduleAttr(Schedule(band=3))
    (path := tmp_path / "pinned.mlir").write_text(print_module(module))
    module = driver.quantize_model(path, random_feeds(model, 4))
    pipelines.run_passes(module, pipelines.plan())
    return [schedule_of(op).band for op in ops(module)]


@pytest.mark.parametrize("read", [driver.load_model, driver.prepare])
@pytest.mark.parametrize(
    ("kind", "node"), [(nn.ConvOp, "first"), (nn.ConvOp, "second"), (nn.PoolOp, "pool")]
)
def test_a_rebuilt_op_keeps_its_pin(tmp_path, read, kind, node):
    assert bands(tmp_path, read, kind, node) == [3]


@pytest.mark.parametrize("node", ["relu", "tanh"])
def test_the_pin_of_an_op_that_is_fused_away_is_warned_of(tmp_path, node):
    with pytest.warns(match=rf"pinned.mlir:\d+:\d+: node '{node}': its schedule is dropped"):
        assert bands(tmp_path, driver.load_model, nn.MapOp, node) == []
