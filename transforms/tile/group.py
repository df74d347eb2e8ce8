"""Lowers `nn` to rolled `tile` loops."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import FunctionType, ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import nn
from ...dialects.arithmetic import DType
from ...dialects.module import target_of
from ...dialects.tile import ops
from ...dialects.tile.buffers import BufferType
from ...dialects.tile.layers import Layer, ProductLayer, layer_for
from ...errors import Error
from ...targets import Target
from ..legality import lower_segments, require_lowered
from .planning.explain import explain
from .planning.graph import Graph, Options
from .planning.model import Model
from .planning.search import Group, plan

Numbers = dict[SSAValue, int]  # of the tensors in a `Graph`


def _name(op: nn.KernelOp) -> str:
    return op.origin.nodes[0] if op.origin.nodes else op.name


def _layer(op: nn.KernelOp) -> Layer:
    operands = tuple(map(nn.Tensor.of, op.inputs))
    layer = layer_for(op.kernel, operands, op.tensor)
    if not layer:
        raise Error(f"node {_name(op)!r}: no engine runs {op.name}; lower it to nn ops first")
    if any(len(tensor.shape) != 4 for tensor in (*operands, op.tensor)):
        raise Error(f"node {_name(op)!r}: tiling needs tensors of rank 4; legalize the graph first")
    if isinstance(layer, ProductLayer) and operands[0].dtype not in (DType.I8, DType.F16):
        raise Error(f"node {_name(op)!r}: the array takes INT8 or FP16; quantize the graph first")
    return layer


def _graph(layers: list[nn.KernelOp], numbers: Numbers, results: Sequence[SSAValue]) -> Graph:
    return Graph(
        layers=tuple(map(_layer, layers)),
        inputs=tuple(tuple(numbers[value] for value in layer.inputs) for layer in layers),
        tensors=tuple(map(nn.Tensor.of, numbers)),
        results=tuple(numbers[value] for value in results),
        names=tuple(map(_name, layers)),
    )


def _is_in_device_form(graph: Graph) -> bool:
    """Whether all tensors have rank 4, and each result is made by a layer of its own."""
    made = {number for number in graph.results if number < len(graph.layers)}
    return all(len(t.shape) == 4 for t in graph.tensors) and 0 < len(made) == len(graph.results)


class _Builder:
    """Writes a plan as ops. As in `Blueprint`, `t` is tensor `t` in SRAM, and `~t` in DRAM."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.ops: list[Operation] = []
        self.values: dict[Hashable, SSAValue] = {}

    def add(self, key: Hashable, op: Operation, to: list[Operation] | None = None) -> None:
        (self.ops if to is None else to).append(op)
        self.values[key] = op.results[0]

    def add_layer(self, index: int, op: nn.KernelOp, notes: tuple[str, ...]) -> None:
        properties = {
            "description": ops.DescriptionAttr(ops.Description(index, op.origin, notes)),
            "kernel": op.parameters,
            "signature": FunctionType.from_lists(op.operand_types, op.result_types),
        }
        self.ops.append(ops.LayerOp.create(properties=properties))

    def add_source(self, tensor: int, value: SSAValue) -> None:
        """The DRAM buffer of a constant, or of an argument of the segment."""
        kind, owner = BufferType(self.model.dram[tensor]), value.owner
        if isinstance(owner, nn.KernelOp) and isinstance(owner.kernel, nn.Constant):
            self.add(~tensor, ops.build(ops.Constant(owner.kernel.value), result=kind))
        else:
            self.add(~tensor, ops.build(ops.Input(), [value], kind))

    def add_result(self, tensor: int, value: SSAValue) -> SSAValue:
        self.ops.append(ops.build(ops.Output(), [self.values[~tensor]], value.type))
        return self.ops[-1].results[0]

    def add_group(self, group: Group) -> None:
        model, (step, blueprint) = self.model, group
        for tensor in sorted(step.sketch.stores):
            if tensor in step.resident:
                key, buffer = tensor, model.resident_buffer(tensor)
            else:
                key, buffer = ~tensor, model.dram[tensor]
            self.add(key, ops.build(ops.Alloc(), result=BufferType(buffer)))
        body: list[Operation] = []
        for key, buffer in blueprint.buffers.items():
            self.add(key, ops.build(ops.Alloc(), result=BufferType(buffer)), body)
        for key in blueprint.aliases:
            home, offset = blueprint.home(key)
            view, value = ops.View((0, 0, -offset)), self.values[home]
            self.add(key, ops.build(view, [value], value.type), body)
        for stage, keys in blueprint.stages:
            body.append(ops.build(stage, [self.values[key] for key in keys]))
        self.ops.append(ops.build(blueprint.loop, bodies=[body]))


@dataclass
class GroupSegment(RewritePattern):
    target: Target
    options: Options

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: func.FuncOp, rewriter: PatternRewriter) -> None:
        block = op.body.block
        *body, end = block.ops
        kernel_ops = [child for child in body if isinstance(child, nn.KernelOp)]
        if not body or len(kernel_ops) < len(body):
            return
        layer_ops = _used(kernel_ops, end)
        constants = [child.result for child in kernel_ops if isinstance(child.kernel, nn.Constant)]
        sources = [*block.args, *constants]
        values = [*(layer.result for layer in layer_ops), *sources]
        numbers: Numbers = {value: number for number, value in enumerate(values)}
        graph = _graph(layer_ops, numbers, end.operands)
        if not _is_in_device_form(graph):
            raise Error(f"segment {op.sym_name.data!r} is not in device form; legalize it first")

        model = Model(graph, self.target, self.options)
        groups = plan(model)

        builder = _Builder(model)
        for index, notes in enumerate(explain(model, groups)):
            builder.add_layer(index, layer_ops[index], notes)
        for value in sources:
            builder.add_source(numbers[value], value)
        for group in groups:
            builder.add_group(group)
        results = [builder.add_result(numbers[value], value) for value in end.operands]
        rewriter.replace(end, [*builder.ops, func.ReturnOp(*results)])
        for child in reversed(body):
            rewriter.erase(child)


def _used(body: list[nn.KernelOp], end: Operation) -> list[nn.KernelOp]:
    """The ops other than constants that the results depend on."""
    needed = set(end.operands)
    for op in reversed(body):
        if op.result in needed:
            needed.update(op.operands)
    return [op for op in body if op.result in needed and not isinstance(op.kernel, nn.Constant)]


@dataclass(frozen=True)
class GroupPass(ModulePass, Options):
    """Cuts each segment into groups of fused layers, and each group into a `tile.loop`.

    One search against the cost rules chooses the groups, the tensors that stay in SRAM between
    them, each group's slabs, bands, pieces and dataflow, and each buffer's layout. A layer that no
    line buffer can hold runs output-stationary, in parts. So any product fits, and another layer
    does if one window or reduction of it fits activation SRAM. No choice changes an INT8 result.

    Each Boolean option allows one optimization. `dataflow` forces `weight`, `input` or `output`
    stationary order wherever that fits. `variant` picks one of the cost model's settings.
    """

    name = "tile-group"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if self.dataflow not in ("auto", *ops.Dataflow):
            raise Error(f"{self.name}: dataflow must be auto, {', '.join(ops.Dataflow)}")
        lower_segments(op, GroupSegment(target_of(op), self))
        require_lowered(op, self.name, ("func", "tile", "npu"))
