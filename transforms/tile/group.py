"""Lowers `nn` to rolled `tile` loops."""

from collections.abc import Hashable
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


class _Builder:
    """Writes a plan as ops. It knows buffers by the keys of `Blueprint`."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.ops: list[Operation] = []
        self.values: dict[Hashable, SSAValue] = {}

    def add(self, key: Hashable, op: Operation, to: list[Operation] | None = None) -> None:
        (self.ops if to is None else to).append(op)
        self.values[key] = op.results[0]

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
        body += [
            ops.build(stage, [self.values[k] for k in keys]) for stage, keys in blueprint.stages
        ]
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
        constants: dict[SSAValue, nn.Kernel] = {
            c.result: c.kernel for c in kernel_ops if isinstance(c.kernel, nn.Constant)
        }
        layer_ops = _used(kernel_ops, end)
        values = [*(layer.result for layer in layer_ops), *block.args, *constants]
        numbers: dict[SSAValue, int] = {value: number for number, value in enumerate(values)}
        graph = Graph(
            tuple(map(_layer, layer_ops)),
            tuple(tuple(numbers[value] for value in layer.inputs) for layer in layer_ops),
            tuple(map(nn.Tensor.of, values)),
            tuple(numbers[value] for value in end.operands),
            tuple(map(_name, layer_ops)),
        )
        made = {number for number in graph.results if number < len(layer_ops)}
        if any(len(t.shape) != 4 for t in graph.tensors) or not 0 < len(made) == len(graph.results):
            raise Error(f"segment {op.sym_name.data!r} is not in device form; legalize it first")
        model = Model(graph, self.target, self.options)
        groups = plan(model)
        builder, notes = _Builder(model), explain(model, groups)
        for index, layer in enumerate(layer_ops):
            signature = FunctionType.from_lists(layer.operand_types, layer.result_types)
            about = ops.DescriptionAttr(ops.Description(index, layer.origin, notes[index]))
            properties = {"description": about, "kernel": layer.parameters, "signature": signature}
            builder.ops.append(ops.LayerOp.create(properties=properties))
        for value in values[len(layer_ops) :]:
            kind = BufferType(model.dram[numbers[value]])
            if isinstance(kernel := constants.get(value), nn.Constant):
                builder.add(~numbers[value], ops.build(ops.Constant(kernel.value), result=kind))
            else:
                builder.add(~numbers[value], ops.build(ops.Input(), [value], kind))
        for group in groups:
            builder.add_group(group)
        outputs = [
            ops.build(ops.Output(), [builder.values[~numbers[v]]], v.type) for v in end.operands
        ]
        returned = func.ReturnOp(*(output.results[0] for output in outputs))
        rewriter.replace(end, [*builder.ops, *outputs, returned])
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
    them, each group's slabs, bands, pieces and dataflow, and each buffer's layout. Any layer fits:
    if no line buffer does, it runs output-stationary, in parts. No choice changes an INT8 result.

    Each Boolean option allows one optimization. `dataflow` forces `weight`, `input` or `output`
    stationary order wherever that fits. `variant` picks one of the cost model's settings.
    """

    name = "tile-group"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if self.dataflow not in ("auto", *ops.Dataflow):
            raise Error(f"{self.name}: dataflow must be auto, {', '.join(ops.Dataflow)}")
        lower_segments(op, GroupSegment(target_of(op), self))
        require_lowered(op, self.name, ("func", "tile", "npu"))
