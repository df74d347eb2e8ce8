"""Finds what a model carries from one time step to the next, where rounding errors would add up.

Steps follow each other either in the graph, unrolled or around a scan, or from pass to pass,
through a state that the model takes and gives back. Both show in the graph's structure.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ...dialects import nn
from ...dialects.manifest import Signature
from ...dialects.module import manifest_of, segments
from ...dialects.nn.scans import ScanNextOp, scans_of
from .graph import kernel_ops, npu_steps, results_of

Marks = defaultdict[SSAValue, frozenset[int]]


def _passed_on(op: nn.KernelOp) -> Sequence[SSAValue]:
    """The operands that reach the result without going through the array."""
    return op.inputs[op.kernel.factors :] if isinstance(op.kernel, nn.Product) else op.inputs


def _reached(ops: Sequence[nn.KernelOp], starts: Iterable[Iterable[SSAValue]]) -> Marks:
    """For each tensor, the indices of the `starts` that are passed on to it."""
    marks = Marks(frozenset)
    for index, values in enumerate(starts):
        for value in values:
            marks[value] |= {index}
    has_scans = any(isinstance(op, nn.ScanningOp) for op in ops)
    for op in [*ops] * (1 + has_scans) if marks else ():  # a second round goes on from the states
        marks[op.result] = marks[op.result].union(*(marks[x] for x in _passed_on(op)))
        if isinstance(op, ScanNextOp):
            marks[op.carried] |= marks[op.result]
    return marks


def recurrences(ops: Sequence[nn.KernelOp]) -> list[list[nn.KernelOp]]:
    """The steps of each: convolutions with the same parameters, one of which feeds another."""
    alike = defaultdict[Hashable, list[nn.KernelOp]](list)
    for op in ops:
        if isinstance(conv := op.kernel, nn.Conv):
            owners = (x.owner for x in op.operands if x not in op.inputs)
            contents = tuple(x.value.data.data for x in owners if isinstance(x, nn.ConstantOp))
            alike[contents, conv.window, conv.groups, op.tensor.shape].append(op)
    scanned = {op for block in {op.parent for op in ops} if block for op in scans_of(block)}
    repeated = [steps for steps in alike.values() if len(steps) > 1 or steps[0] in scanned]
    marks = _reached(ops, ([op.result for op in steps] for steps in repeated))
    return [
        steps for k, steps in enumerate(repeated) if any(k in marks[op.inputs[0]] for op in steps)
    ]


def recurrent_values(ops: Sequence[nn.KernelOp]) -> set[SSAValue]:
    """What maps read on the way from one step's product to the next: gates and cells."""
    found = recurrences(ops)
    after = _reached(ops, ([op.result for op in steps] for steps in found))
    before, values = Marks(frozenset), set[SSAValue]()
    for index, steps in enumerate(found):
        for op in steps:
            before[op.inputs[0]] |= {index}
    for op in reversed(ops) if found else ():
        for x in _passed_on(op):
            before[x] |= before[op.result]
            if isinstance(op.kernel, nn.Map) and after[x] & before[op.result]:
                values.add(x)
    return values.union(x.value for x in ops if isinstance(x, ScanNextOp) and x.carried in values)


def _ports(module: ModuleOp) -> Iterator[tuple[SSAValue, Signature, SSAValue, Signature]]:
    """Each pair of an argument and a result of one segment, with their tensors on the host."""
    steps = npu_steps(module)
    for segment in segments(module):
        if step := steps.get(segment.sym_name.data):
            for argument, taken in zip(segment.args, step.inputs, strict=True):
                for result, given in zip(results_of(segment), step.outputs, strict=True):
                    yield argument, taken.tensor, result, given.tensor


def declared_states(module: ModuleOp) -> list[tuple[SSAValue, SSAValue]]:
    """The argument and the result of each that `--state` names, if one segment has both."""
    manifest = manifest_of(module)
    names = {(state.input, state.output) for state in manifest.states} if manifest else ()
    return [(x, y) for x, taken, y, given in _ports(module) if (taken.name, given.name) in names]


def _may_return_as(given: Signature, taken: Signature) -> bool:
    """As it is, or without the oldest entries along one axis."""
    if (given.dtype, len(given.shape)) != (taken.dtype, len(taken.shape)):
        return False
    growth = [a - b for a, b in zip(given.shape, taken.shape, strict=True) if a != b]
    return len(growth) <= 1 and sum(growth) >= 0


def states(module: ModuleOp) -> list[tuple[SSAValue, SSAValue]]:
    """Also those that an application may feed back itself: an input is passed on to an output."""
    found, manifest = declared_states(module), manifest_of(module)
    if not manifest or min(len(manifest.inputs), len(manifest.outputs)) < 2:
        return found
    inputs, outputs = ({x.name for x in side} for side in (manifest.inputs, manifest.outputs))
    pairs = [
        (x, y)
        for x, taken, y, given in _ports(module)
        if taken.name in inputs and given.name in outputs and _may_return_as(given, taken)
    ]
    index = {x: k for k, x in enumerate(dict.fromkeys(x for x, _ in pairs))}
    marks = _reached(kernel_ops(module), ([x] for x in index))
    return found + [(x, y) for x, y in pairs if index[x] in marks[y]]


def is_only_moved(argument: SSAValue, result: SSAValue) -> bool:
    """Whether moves alone take `argument` to `result`, as they do a cache."""
    seen, pending = {result}, [result]
    while pending:
        if isinstance(op := pending.pop().owner, nn.MoveOp | nn.ReshapeOp):
            pending += [x for x in op.inputs if x not in seen]
            seen.update(op.inputs)
    return argument in seen
