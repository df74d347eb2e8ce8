"""Graphs of `nn` ops for tests: built op by op, or at random."""

import numpy as np
from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Region

from npuc.dialects import nn
from npuc.dialects.expressions import Primitive, Term
from npuc.dialects.manifest import Manifest, NpuStep, Port, Signature
from npuc.dialects.module import set_manifest
from npuc.dialects.nn import Tensor, moves
from npuc.dialects.windows import PoolKind, Window


def shape(value):
    return Tensor.of(value).shape


def apply(passes, module):
    for step in passes:
        step.apply(Context(), module)
        module.verify()


class RandomGraph:
    """Grows by one random step at a time. Convolutions and pools come as the importer has them."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.block = Block()
        self.values = []
        self.nodes = set()

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def input(self, sizes):
        self.values.append(self.block.insert_arg(Tensor(tuple(sizes)).type, len(self.block.args)))
        return self.values[-1]

    def add(self, kernel, inputs, sizes, layout=None):
        origin = nn.Origin((f"n{len(self.nodes)}",)) if inputs else nn.Origin()
        self.nodes.update(origin.nodes)
        op = nn.build(kernel, inputs, Tensor(tuple(map(int, sizes)), layout=layout), origin)
        self.block.add_op(op)
        return op.result

    def random(self, *sizes):
        return self.rng.uniform(-1, 1, sizes).astype(np.float32)

    def transpose(self, x, axes=None, layout=None):
        axes = axes or self.rng.permutation(len(shape(x))).tolist()
        return self.add(moves.transpose(shape(x), axes), [x], [shape(x)[a] for a in axes], layout)

    def reshape(self, x):
        factors = []
        for size in shape(x):
            first = self.pick([d for d in range(1, size + 1) if size % d == 0])
            factors += [first, size // first]
        if self.rng.random() < 0.2:
            self.rng.shuffle(factors)
        cuts = np.sort(self.rng.integers(0, len(factors) + 1, self.rng.integers(6)))
        return self.add(nn.Reshape(), [x], [np.prod(part) for part in np.split(factors, cuts)])

    def take(self, x):
        """A slice, gather, repeat or pad along one axis."""
        axis = int(self.rng.integers(len(shape(x))))
        every = np.arange(shape(x)[axis])
        take = self.pick(
            [
                every[self.rng.integers(len(every)) :: self.pick([1, 2, -1])],
                self.rng.permutation(every),
                every.repeat(2),
                np.pad(every, self.rng.integers(2, size=2), constant_values=-1),
            ]
        )
        sizes = [len(take) if a == axis else size for a, size in enumerate(shape(x))]
        return self.add(moves.take(shape(x), {axis: take}, self.pick([0.0, 0.0, 0.5])), [x], sizes)

    def concatenate(self, x):
        axis = int(self.rng.integers(len(shape(x))))
        rest = [np.delete(shape(x), axis).tolist(), len(shape(x))]
        alike = [
            y
            for y in self.values
            if len(shape(y)) > axis and [np.delete(shape(y), axis).tolist(), len(shape(y))] == rest
        ]
        operands = [x, self.pick(alike)][:: self.pick([1, -1])]
        sizes = list(shape(x))
        sizes[axis] = sum(shape(y)[axis] for y in operands)
        return self.add(moves.concatenate([shape(y) for y in operands], axis), operands, sizes)

    def binary(self, x):
        sizes = [self.pick([1, size]) for size in shape(x)]
        sizes = self.pick([sizes, [size if a == 1 else 1 for a, size in enumerate(shape(x))]])
        match self.rng.integers(4):
            case 0:
                y = self.add(nn.Constant(self.random(*sizes)), [], sizes)
            case 1:
                y = self.input(sizes)
            case _:
                y = self.pick([y for y in self.values if shape(y) == shape(x)])
        primitive = Primitive(self.pick(["add", "add", "sub", "mul", "max"]))
        body = (Term(Primitive.INPUT), Term(Primitive.INPUT, value=1), Term(primitive, (0, 1)))
        return self.add(nn.Map(body), [x, y][:: self.pick([1, -1])], shape(x))

    def unary(self, x):
        primitive = Primitive(self.pick(["max", "min", "mul", "add", "tanh"]))
        operands = (0,) if primitive is Primitive.TANH else (0, 1)
        scalar = Term(Primitive.CONSTANT, value=self.pick([0.0, 0.5, -0.25]))
        body = (Term(Primitive.INPUT), scalar, Term(primitive, operands))
        return self.add(nn.Map(body), [x], shape(x))

    def reduce(self, x):
        axis = int(self.rng.integers(len(shape(x))))
        sizes = [1 if a == axis else size for a, size in enumerate(shape(x))]
        body = (Term(Primitive.INPUT), Term(Primitive.REDUCE_SUM, (0,)))
        total = self.add(nn.Map(body, axis), [x], sizes)
        body = (Term(Primitive.INPUT), Term(Primitive.INPUT, value=1), Term(Primitive.SUB, (0, 1)))
        return self.pick([total, self.add(nn.Map(body), [x, total], shape(x))])

    def window(self, x):
        """A dense or depthwise convolution, or a pool; on other ranks, a matrix product."""
        if len(shape(x)) != 4:
            rows = (Tensor.of(x).size // shape(x)[-1], 1, 1)
            matrix = self.add(nn.Reshape(), [x], (*rows, shape(x)[-1]))
            kernel = nn.Conv(weights=self.random(4, 1, 1, shape(x)[-1]))
            product = self.add(kernel, [matrix], (*rows, 4))
            return self.add(nn.Reshape(), [product], (*shape(x)[:-1], 4))
        image = self.transpose(x, (0, 2, 3, 1), nn.Layout.NHWC)
        *pixels, depth = shape(image)
        k, outputs = self.pick([1, 3]), self.pick([depth, 4, 6])
        window = Window((k, k), pad=(k // 2, k // 2))
        dense = nn.Conv(
            weights=self.random(outputs, k, k, depth) / k, bias=self.random(outputs), window=window
        )
        depthwise = nn.Conv(weights=self.random(depth, k, k, 1), window=window, groups=depth)
        pool = nn.Pool(self.pick(list(PoolKind)), window)
        kernel = self.pick([dense, dense, depthwise, pool])
        y = self.add(kernel, [image], (*pixels, outputs if kernel is dense else depth))
        return self.transpose(y, (0, 3, 1, 2), nn.Layout.NCHW)

    def grow(self, steps, kinds):
        for _ in range(steps):
            x = self.pick(self.values[-1:] * 2 + self.values[-4:])
            if Tensor.of(x).size < 5000:
                self.values.append(getattr(self, self.pick(kinds))(x))

    def module(self, results):
        """The module that gives `results`, and random inputs for it."""
        self.block.add_op(func.ReturnOp(*results))
        types = [x.type for x in self.block.args], [y.type for y in results]
        module = ModuleOp([func.FuncOp("main", types, Region(self.block))])
        inputs, outputs = (
            tuple(Signature(f"{name}{k}", shape(x), "float32") for k, x in enumerate(values))
            for name, values in (("x", self.block.args), ("y", results))
        )
        step = NpuStep("main", tuple(map(Port, inputs)), tuple(map(Port, outputs)))
        set_manifest(module, Manifest(inputs, outputs, (step,)))
        module.verify()
        return module, {x.name: self.random(*x.shape) for x in inputs}
