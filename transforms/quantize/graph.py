"""Questions that quantization asks of a module's tensors."""

from collections import Counter
from collections.abc import Iterable, Iterator
from difflib import get_close_matches

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, TensorType, f32
from xdsl.ir import Operation, SSAValue
from xdsl.utils.hints import isa

from ...dialects import nn
from ...dialects.locations import describe as describe
from ...dialects.manifest import NpuStep, Port
from ...dialects.module import manifest_of, segments
from ...dialects.nn.scans import EXITS, scans_of
from ...dialects.npu.sections import sections_of
from ...dialects.windows import PoolKind
from ...errors import Error

RECIPE = "quantization"  # the section that `nn-quantize` leaves
Copying = nn.Move | nn.Reshape | nn.Scanning  # the kernels that compute nothing


def is_quantized(module: ModuleOp) -> bool:
    """Whether the module is past `nn-quantize`, which leaves its recipe and few float32 results."""
    if RECIPE in sections_of(module):
        return True
    results = (kind for segment in segments(module) for kind in segment.function_type.outputs)
    return not any(isa(kind, TensorType) and kind.element_type == f32 for kind in results)


def kernel_ops(module: ModuleOp) -> list[nn.KernelOp]:
    return [op for segment in segments(module) for op in segment_ops(segment)]


def segment_ops(segment: func.FuncOp) -> Iterator[nn.KernelOp]:
    """Weights and other parameters count as part of the op that reads them."""
    for op in segment.body.ops:
        if isinstance(op, nn.KernelOp) and not (isinstance(op, nn.ConstantOp) and op.is_parameter):
            yield op


def tensors(module: ModuleOp) -> Iterator[SSAValue]:
    """Every argument and result, each before its uses."""
    for segment in segments(module):
        yield from segment.args
        yield from (op.result for op in segment_ops(segment))


def repeats(module: ModuleOp) -> dict[Operation, int]:
    """How often each op inside a scan makes its result, in one pass."""
    scans = (scans_of(segment.body.block) for segment in segments(module))
    return {op: x.times for found in scans for op, x in found.items() if not isinstance(op, EXITS)}


def values_made(module: ModuleOp) -> int:
    """By all ops in one pass. It is at least 1."""
    times = repeats(module)
    return max(sum(op.tensor.size * times.get(op, 1) for op in kernel_ops(module)), 1)


def kernel_of(item: SSAValue | Operation) -> nn.Kernel | None:
    op = item.owner if isinstance(item, SSAValue) else item
    return op.kernel if isinstance(op, nn.KernelOp) else None


def keeps_values(kernel: nn.Kernel | None) -> bool:
    """Whether each value of the result is one of an operand's, so that a scale carries over."""
    if isinstance(kernel, nn.Pool):
        return kernel.kind is PoolKind.MAX and kernel.rescale.multiplier == 1
    return isinstance(kernel, Copying)


def computing_readers(value: SSAValue) -> list[nn.KernelOp]:
    """The ops that compute with `value`, or with any rearrangement of it."""
    found: list[nn.KernelOp] = []
    pending = [value]
    while pending:
        for op in dict.fromkeys(use.operation for use in pending.pop().uses):
            if isinstance(op, nn.KernelOp) and op not in found:
                found.append(op)
                pending += [op.result] * isinstance(op.kernel, Copying)
    return [op for op in found if not isinstance(op.kernel, Copying)]


def is_join(op: object) -> bool:
    return isinstance(op, nn.KernelOp) and isinstance(op.kernel, nn.Move) and len(op.inputs) > 1


def is_one_input_chain(op: nn.KernelOp) -> bool:
    kernel = op.kernel
    return isinstance(kernel, nn.Map) and kernel.axis is None and len(set(op.inputs)) == 1


def npu_steps(module: ModuleOp) -> dict[str, NpuStep]:
    manifest = manifest_of(module)
    steps = manifest.steps if manifest else ()
    return {step.segment: step for step in steps if isinstance(step, NpuStep)}


def results_of(segment: func.FuncOp) -> tuple[SSAValue, ...]:
    end = segment.get_return_op()
    return tuple(end.operands) if end else ()


def input_ports(module: ModuleOp) -> dict[SSAValue, Port]:
    steps = npu_steps(module)
    return {
        argument: port
        for segment in segments(module)
        if (step := steps.get(segment.sym_name.data))
        for argument, port in zip(segment.args, step.inputs, strict=True)
    }


def model_ports(module: ModuleOp) -> set[SSAValue]:
    return {value for _, value in own_ports(module)}


def own_ports(module: ModuleOp) -> list[tuple[Port, SSAValue]]:
    """The arguments and results that are the model's own inputs and outputs."""
    manifest, steps = manifest_of(module), npu_steps(module)
    names = {tensor.name for tensor in (*manifest.inputs, *manifest.outputs)} if manifest else ()
    return [
        (port, value)
        for segment in segments(module)
        if (step := steps.get(segment.sym_name.data))
        for port, value in zip(
            (*step.inputs, *step.outputs), (*segment.args, *results_of(segment)), strict=True
        )
        if port.tensor.name in names
    ]


def tensor_names(module: ModuleOp) -> dict[SSAValue, str]:
    """Each tensor's ONNX name. The second to hold `x`, as after a transpose, is `x#2`."""
    ports = input_ports(module)
    names: dict[SSAValue, str] = {}
    taken: set[str] = set()
    repeats = Counter[str]()
    for value in tensors(module):
        if isinstance(op := value.owner, nn.KernelOp):
            stem = op.origin.tensor or next(reversed(op.origin.nodes), op.kernel.mnemonic)
        else:
            stem = ports[value].tensor.name if value in ports else "input"
        name = stem
        while name in taken:
            repeats[stem] += 1
            name = f"{stem}#{repeats[stem] + 1}"
        taken.add(name)
        names[value] = name
    return names


def require_nodes(module: ModuleOp, nodes: Iterable[str]) -> None:
    known = {node for op in kernel_ops(module) for node in op.origin.nodes}
    for node in nodes:
        if node not in known:
            close = get_close_matches(node, sorted(known), 1)
            hint = f"did you mean {close[0]!r}?" if close else "npuc compare lists them"
            raise Error(f"no layer on the NPU has a node {node!r}; {hint}")
