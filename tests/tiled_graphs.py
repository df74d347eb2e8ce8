"""Quantized graphs in device form, and what becomes of them on the way to a binary."""

from itertools import count
from types import SimpleNamespace

import numpy as np
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Region

from npuc.backend.loadable import Loadable
from npuc.backend.verifier import verify
from npuc.compiler import pipelines
from npuc.compiler.driver import build
from npuc.compiler.pipelines import Optimizations
from npuc.dialects import nn, npu
from npuc.dialects.arithmetic import DType, Rescale, WriteBack, multipliers
from npuc.dialects.expressions import Primitive, Term
from npuc.dialects.module import set_target
from npuc.dialects.nn import Tensor, moves
from npuc.dialects.syntax import plain
from npuc.dialects.tile.buffers import BufferType
from npuc.dialects.tile.schedule import schedule_of
from npuc.dialects.windows import PoolKind, Window
from npuc.runtime.session import Session
from npuc.simulator.interpreter import interpret
from npuc.simulator.report import report
from npuc.targets import load_target
from npuc.transforms import tile

SPREAD = 74  # the standard deviation of a uniform INT8 value


def shape(value):
    return Tensor.of(value).shape


class Int8Graph:
    """Each method adds one `nn` op, scaled so that its result neither saturates nor fades."""

    def __init__(self):
        self.rng, self.block, self.numbers = np.random.default_rng(0), Block(), count()

    def input(self, *sizes):
        return self.block.insert_arg(Tensor(sizes, DType.I8).type, len(self.block.args))

    def add(self, kernel, inputs, sizes):
        origin = nn.Origin((f"{kernel.mnemonic}{next(self.numbers)}",))
        op = nn.build(kernel, inputs, Tensor(tuple(map(int, sizes)), DType.I8), origin)
        self.block.add_op(op)
        return op.result

    def scales(self, channels, terms):
        return multipliers(self.rng.uniform(0.7, 1, channels) / SPREAD / np.sqrt(terms))

    def conv(self, x, filters, k=3, stride=1, groups=1, residual=None, wide=False, density=1.0):
        samples, rows, columns, depth = shape(x)
        sizes = (filters, k, k, depth // groups)
        weights = self.rng.integers(-127, 128, sizes) * (self.rng.random(sizes) < density)
        kernel = nn.Conv(
            weights=(2 * weights).astype(np.int16) if wide else weights.astype(np.int8),
            bias=self.rng.integers(-999, 999, filters, np.int32),
            multipliers=self.scales(filters, np.prod(sizes[1:]) * density * (4 if wide else 1)),
            window=Window((k, k), (stride, stride), pad=(k // 2, k // 2)),
            groups=groups,
            pad_value=-3,
            write_back=WriteBack(residual=residual and Rescale(0.5)),
        )
        result = (samples, -(-rows // stride), -(-columns // stride), filters)
        return self.add(kernel, [x, residual] if residual else [x], result)

    def depthwise(self, x, k=3):
        return self.conv(x, shape(x)[3], k, groups=shape(x)[3])

    def matmul(self, a, b):
        kernel = nn.MatMul(multipliers=self.scales(shape(b)[2], shape(a)[3]))
        return self.add(kernel, [a, b], (*shape(a)[:3], shape(b)[2]))

    def pool(self, x, kernel, stride, kind=PoolKind.MAX, gain=1.0):
        samples, *size, depth = shape(x)
        size = [(n - k) // s + 1 for n, k, s in zip(size, kernel, stride, strict=True)]
        pool = nn.Pool(kind, Window(kernel, stride), Rescale(gain))
        return self.add(pool, [x], (samples, *size, depth))

    def average(self, a, b):
        body = (Term(Primitive.INPUT), Term(Primitive.INPUT, value=1), Term(Primitive.ADD, (0, 1)))
        return self.add(nn.Map(body, result=Rescale(0.5)), [a, b], shape(a))

    def lookup(self, x):
        table = self.rng.permutation(256).astype(np.int8)
        return self.add(nn.Lookup(table), [x], shape(x))

    def join(self, *parts):
        sizes = (*shape(parts[0])[:3], sum(shape(part)[3] for part in parts))
        return self.add(moves.concatenate([shape(part) for part in parts], 3), parts, sizes)

    def take(self, x, axis, indices):
        sizes = [len(indices) if a == axis else size for a, size in enumerate(shape(x))]
        return self.add(moves.take(shape(x), {axis: indices}), [x], sizes)

    def transpose(self, x, axes):
        return self.add(moves.transpose(shape(x), axes), [x], [shape(x)[a] for a in axes])

    def reshape(self, x, *sizes):
        return self.add(nn.Reshape(), [x], sizes)


def module_of(network, target="micro8", overrides=None):
    """`network` takes an Int8Graph, and gives a result or a tuple of them."""
    graph = Int8Graph()
    results = found if isinstance(found := network(graph), tuple) else (found,)
    graph.block.add_op(func.ReturnOp(*results))
    types = [x.type for x in graph.block.args], [y.type for y in results]
    module = ModuleOp([func.FuncOp("main", types, Region(graph.block))])
    set_target(module, load_target(target, overrides))
    module.verify()
    return module


def figures(module, schedule=Optimizations(), tune=False):
    return report(build(module.clone(), schedule, tune))


def kept_loops(loadable):
    """The count of each loop that ends its turns with a barrier."""
    found = []
    for core in loadable.programs[0].cores:
        for index, bundle in enumerate(core):
            loop = bundle.scalar
            if isinstance(loop, npu.Loop) and not core[index + loop.bundles].slots:
                found += [loop.count] * isinstance(core[index + loop.bundles].scalar, npu.Barrier)
    return found


def tiles(module, kind):
    """The properties of each `tile` op of a kind, and the `node` that it works for."""
    names = kind.get_irdl_definition().properties.keys() - {"later", "narrow"}  # mere flags
    return [
        SimpleNamespace(
            node=nn.Origin.at(op.location).nodes[0],
            **{name: plain(op.properties.get(name)) for name in names},
        )
        for op in module.walk()
        if isinstance(op, kind)
    ]


class Descent:
    """Compiles a module, requires the bits of `nn` at each level, and keeps what it saw there."""

    def __init__(self, module, schedule=Optimizations(), jitter=None):
        rng, (segment,) = np.random.default_rng(1), module.ops
        self.feeds = {
            f"input{index}": rng.integers(-128, 128, shape(x), np.int8)
            for index, x in enumerate(segment.args)
        }
        self.expected = interpret(module, self.feeds)
        assert all(len(np.unique(values)) > 2 for values in self.expected.values())

        module = module.clone()
        pipelines.run_passes(module, pipelines.plan(schedule))
        self.loops = [loop for op in module.walk() if (loop := schedule_of(op).loop)]
        self._descend(module, [tile.GroupPass()])
        self._descend(module, [tile.UnrollPass()])
        self.unrolled = module.clone()
        types = (kind for op in module.walk() for kind in op.result_types)
        self.buffers = [kind.data for kind in types if isinstance(kind, BufferType)]
        self._descend(module, pipelines.to_npu(schedule))
        pipelines.run_passes(module, pipelines.to_bundles(schedule))
        self.loadable = Loadable.from_bytes(Loadable.from_module(module).to_bytes())
        verify(self.loadable)
        with Session(self.loadable, jitter=jitter) as session:
            outputs = session.run(list(self.expected), self.feeds)
        self._compare(dict(zip(self.expected, outputs, strict=True)), "the binary")

    def _descend(self, module, passes):
        pipelines.run_passes(module, passes)
        module.verify()
        self._compare(interpret(module, self.feeds), passes[-1].name)

    def _compare(self, outputs, level):
        for name, values in self.expected.items():
            np.testing.assert_array_equal(outputs[name], values, f"{name} from {level}")

    def tiles(self, kind):
        return tiles(self.unrolled, kind)

    def instructions(self, kind):
        (program,) = self.loadable.programs
        bundles = (npu.program.as_bundle(item) for core in program.cores for item in core)
        return [i for b in bundles for i in (*b.slots, b.scalar) if isinstance(i, kind)]
