"""Turns a translation's partitions into NPU segments and host steps, with ports between them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from onnx import helper
from xdsl.dialects import func

from ..dialects.manifest import HostNode, HostStep, NpuStep, Port, Signature, State
from ..errors import Error
from .batching import stacked, widen_segment
from .emission import emit_segment
from .host_models import wrap
from .operators.quantized import zero_code
from .translation import Translation, Work
from .values import Value, check_size, upstream


@dataclass(frozen=True)
class Partition:
    """Nodes that run together, and the tensors that they give to later ones or the user."""

    work: list[Work]
    outputs: list[str]

    @property
    def on_npu(self) -> bool:
        return self.work[0].partition % 2 == 1

    @property
    def reads(self) -> dict[str, Value]:
        """What it takes from outside."""
        made = {name for work in self.work for name in work.node.proto.output}
        return {k: v for work in self.work for k, v in work.node.reads.items() if k not in made}


def find_partitions(translation: Translation) -> list[Partition]:
    """The work that the outputs still need, now that shapes are folded."""
    makers = translation.makers
    wanted = dict.fromkeys(translation.graph.outputs)
    by_partition: dict[int, list[Work]] = defaultdict(list)
    needed = set(wanted)
    for work in reversed(dict.fromkeys(makers.values())):
        if needed.intersection(work.node.proto.output):
            needed.update(work.node.reads)
            by_partition[work.partition].append(work)
    groups = _merge_host_stages(
        [by_partition[partition][::-1] for partition in sorted(by_partition)]
    )
    partitions: list[Partition] = []
    for group in reversed(groups):
        made = (name for work in group for name in work.node.proto.output)
        partitions.append(
            Partition(group, [name for name in made if name in wanted and name in makers])
        )
        wanted |= dict.fromkeys(partitions[-1].reads)
    return partitions[::-1]


def _merge_host_stages(groups: list[list[Work]]) -> list[list[Work]]:
    """A first host partition that the NPU does not wait for joins the next."""
    if len(groups) > 2 and groups[0][0].partition == 0:
        made = {name for work in groups[0] for name in work.node.proto.output}
        if made.isdisjoint(Partition(groups[1], []).reads):
            return [groups[1], groups[0] + groups[2], *groups[3:]]
    return groups


def signature(name: str, value: Value, copies: int) -> Signature:
    if copies > 1 and not value.is_static:
        raise Error(f"the size of {name!r} depends on the data, so --batch cannot part its samples")
    check_size(shape := stacked(value.shape, copies))
    return Signature(name, shape, value.dtype.name)


def _port(value: Value, copies: int) -> Port:
    port = Port(signature(value.name, value, copies))
    if value.is_8_bit and value.grid:
        offset = -zero_code(value.grid, value.dtype) * value.grid.scale
        return replace(port, scale=(1 / value.grid.scale,), offset=(offset,))
    return port


def npu_step(
    name: str,
    partition: Partition,
    values: Mapping[str, Value],
    copies: int,
    states: Sequence[State],
) -> tuple[NpuStep, func.FuncOp]:
    """States come first on both sides, so that they lie at the same offsets in DRAM."""
    results = [values[output] for output in partition.outputs]
    outside = dict.fromkeys(value for value in partition.reads.values() if not value.is_constant)
    used = {x for made in upstream(results, lambda x: x not in outside) for x in made.operands}
    arguments = [value for value in outside if value in used]
    own = [(values.get(state.input), values.get(state.output)) for state in states]
    for taken, given in reversed(own):
        if taken in arguments and given in results:
            arguments.sort(key=lambda x: x is not taken)
            results.sort(key=lambda x: x is not given)
    ports = (tuple(_port(value, copies) for value in side) for side in (arguments, results))
    step = NpuStep(name, *ports)
    if copies > 1:
        arguments, results = widen_segment(arguments, results, copies)
    return step, emit_segment(name, arguments, results)


def host_step(partition: Partition, copies: int) -> HostStep:
    nodes, reads = [work.node for work in partition.work], partition.reads
    inputs = [
        signature(k, value, copies).name for k, value in reads.items() if not value.is_constant
    ]
    reported = (
        HostNode(w.node.proto.name, w.node.op_type, w.reason) for w in partition.work if w.reason
    )
    model = wrap([node.proto for node in nodes], reads, partition.outputs, nodes[0].opsets)
    return HostStep(tuple(inputs), tuple(partition.outputs), tuple(reported), model, copies)


def constants_step(names: Sequence[str], values: Mapping[str, Value], copies: int) -> HostStep:
    """A step that computes nothing, and gives the outputs that are constant."""
    stored = {f"stored {index}": values[name] for index, name in enumerate(names)}
    nodes = [helper.make_node("Identity", [a], [b]) for a, b in zip(stored, names, strict=True)]
    return HostStep((), tuple(names), (), wrap(nodes, stored, names, {"": 13}), copies)
