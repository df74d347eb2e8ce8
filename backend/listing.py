"""A loadable as text: its tensors and memory map in comments, then its assembly."""

from collections.abc import Iterator
from io import StringIO
from itertools import count

from xdsl.printer import Printer

from ..dialects.manifest import HostStep, NpuStep, Signature
from ..dialects.npu import BundleOp, CoreOp
from .descriptors import region_bytes
from .encoding import bundle_bytes
from .loadable import Loadable


def listing(loadable: Loadable) -> str:
    """It assembles back to the same bytes. Bundles are numbered as faults name them."""
    assembly = StringIO()
    Printer(assembly).print_op(loadable.to_module())
    lines, numbers = [f"// {line}" for line in _summary(loadable)], count()
    for line in assembly.getvalue().split("\n"):
        if line.lstrip().startswith(CoreOp.name):
            numbers = count()
        is_bundle = line.lstrip().startswith(BundleOp.name)
        lines.append(f"{line}  // {next(numbers)}" if is_bundle else line)
    return "\n".join(lines) + "\n"


def _summary(loadable: Loadable) -> Iterator[str]:
    manifest, target = loadable.manifest, loadable.target
    yield f"target {target.name!r}, bundles of {bundle_bytes(target)} bytes, batch {manifest.batch}"
    yield from (f"input {_tensor(tensor)}" for tensor in manifest.inputs)
    yield from (f"output {_tensor(tensor)}" for tensor in manifest.outputs)
    yield from (f"state {state.input!r}, from {state.output!r}" for state in manifest.states)
    for step in manifest.steps:
        if isinstance(step, HostStep):
            yield f"host step: {list(step.inputs)} -> {list(step.outputs)}"
        else:
            yield from _memory_map(loadable, step)


def _memory_map(loadable: Loadable, step: NpuStep) -> Iterator[str]:
    index = [header.name for header in loadable.headers].index(step.segment)
    header = loadable.headers[index]
    yield f"program {header.name!r}"
    for core, code in enumerate(loadable.code[index]):
        yield f"  {f'code {core}':<10}{len(code):>13,} bytes"
    ports = list(zip((*step.inputs, *step.outputs), (*header.inputs, *header.outputs), strict=True))
    for memory, size in region_bytes(header).items():
        yield f"  {memory:<10}{size:>13,} bytes"
        for port, tensor in ports:
            if tensor.operand.memory is memory:
                name = port.tensor.name
                yield f"    {name!r}: {tensor.dtype} {list(tensor.shape)} at {tensor.operand}"


def _tensor(tensor: Signature) -> str:
    return f"{tensor.name!r}: {tensor.dtype} {list(tensor.shape)}"
