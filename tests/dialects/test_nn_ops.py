"""An `nn` op and its kernel say the same, however the op was made or changed."""

from dataclasses import asdict
from math import inf

import numpy as np
import pytest
from xdsl.builder import ImplicitBuilder
from xdsl.dialects import arith, func
from xdsl.dialects.builtin import DenseArrayBase, FloatAttr, ModuleOp, f32, i64
from xdsl.ir import Block, Region
from xdsl.irdl import irdl_op_definition
from xdsl.pattern_rewriter import (
    PatternRewriter,
    PatternRewriteWalker,
    RewritePattern,
    op_type_rewrite_pattern,
)
from xdsl.utils.exceptions import VerifyException

from npuc.compiler.ir import parse_module, print_module
from npuc.dialects import nn
from npuc.dialects.arithmetic import DType, Rescale, WriteBack, multiplier, multipliers
from npuc.dialects.expressions import Primitive, Term
from npuc.dialects.windows import Normalization, PoolKind, Window
from npuc.simulator.interpreter import interpret

SHAPE = (1, 4, 4, 4)


class RandomKernels:
    """Each method gives a kernel and its inputs' types. Their scales have nothing in common."""

    def __init__(self, seed, dtype):
        self.rng, self.dtype = np.random.default_rng(seed), dtype
        self.result = self.tensor()

    def maybe(self, value, otherwise=None):
        return value if self.rng.random() < 0.5 else otherwise

    def scale(self, *shape):
        return np.float32(10 ** self.rng.uniform(-4, 1, shape or None))

    def zero_point(self):
        return int(self.rng.integers(-128, 128)) if self.dtype is DType.I8 else 0

    def codes(self, *shape):
        return self.rng.integers(-128, 128, shape).astype(self.dtype.numpy)

    def tensor(self):
        grid = nn.Quantization(self.scale(), self.zero_point())
        return nn.Tensor(SHAPE, self.dtype, None, grid if self.dtype is DType.I8 else None)

    def rescale(self, rounded=float):
        return Rescale(rounded(self.scale() * self.maybe(1, -1)), self.zero_point())

    def product(self, factors):
        is_int8 = self.dtype is DType.I8
        table = self.maybe(self.codes(256)) if is_int8 else None
        limits = sorted(self.codes(2).tolist() if is_int8 else self.scale(2).tolist())
        clamp = self.maybe(limits[0], -inf), self.maybe(limits[1], inf)
        rounded = Rescale(multiplier(self.scale()), self.zero_point())
        steps = WriteBack(
            self.maybe(rounded) if is_int8 else None,
            self.maybe(self.rescale(multiplier)),
            self.zero_point(),
            clamp if table is None else (-inf, inf),
        )
        fields = {
            "bias": self.rng.integers(1, 1 << 20, 4).astype(np.int32 if is_int8 else np.float32),
            "multipliers": multipliers(self.scale(4) * self.maybe(1, -1)),
            "write_back": steps,
            "table": table,
            "table_scale": 1.0 if table is None else float(self.scale()),
        }
        return fields, [self.tensor() for _ in range(factors + bool(steps.residual))]

    def conv(self):
        fields, inputs = self.product(1)
        groups, window = self.maybe(1, 4), Window((3, 2), (1, 2), (2, 1), (1, 0))
        fields |= {"weights": self.codes(4, 3, 2, 4 // groups), "pad_value": self.zero_point()}
        return nn.Conv(window=window, groups=groups, **fields), inputs

    def matmul(self):
        fields, inputs = self.product(2)
        return nn.MatMul(zero_points=(self.zero_point(), self.zero_point()), **fields), inputs

    def pool(self):
        kind, window = self.maybe(PoolKind.MAX, PoolKind.MEAN), Window((3, 2), pad=(1, 0))
        return nn.Pool(kind, window, self.rescale(multiplier), self.zero_point()), [self.tensor()]

    def lrn(self):
        rule = Normalization(3, *self.scale(3).tolist())
        return nn.Lrn(rule, self.rescale(), self.rescale()), [self.tensor()]

    def map(self):
        first, second = Term(Primitive.INPUT), Term(Primitive.INPUT, value=1)
        gain = Term(Primitive.CONSTANT, value=float(self.scale()))
        body = (first, gain, Term(Primitive.MUL, (0, 1)), second, Term(Primitive.SUB, (2, 3)))
        kernel = nn.Map(body, None, (self.rescale(), self.rescale()), self.rescale())
        return kernel, [self.tensor(), self.tensor()]

    def move(self):
        return nn.moves.take(SHAPE, {1: [-1, 2, 0, 1]}, float(self.codes())), [self.result]


@pytest.mark.parametrize("dtype", [DType.I8, DType.F16, DType.F32])
@pytest.mark.parametrize("kind", ["conv", "matmul", "pool", "lrn", "map", "move"])
def test_an_op_gives_back_the_kernel_that_it_was_built_from(kind, dtype):
    block, kernels = Block(), []
    for seed in range(50):
        random = RandomKernels(seed, dtype)
        kernel, types = getattr(random, kind)()
        inputs = [block.insert_arg(tensor.type, len(block.args)) for tensor in types]
        block.add_op(nn.build(kernel, inputs, random.result))
        kernels.append(asdict(kernel))
    block.add_op(func.ReturnOp())
    module = ModuleOp([func.FuncOp("main", (block.arg_types, []), Region(block))])
    for built in (module, parse_module(print_module(module).encode())):
        found = [asdict(op.kernel) for op in built.walk() if op.name == f"nn.{kind}"]
        np.testing.assert_equal(found, kernels)


EDITED = b"""
func.func @main(%x: tensor<1x1x4x1xf32>) -> tensor<1x1x2x1xf32> {
  %two = nn.constant dense<2.0> : tensor<1x1x1x1xf32>
  %ten = nn.constant dense<10.0> : tensor<1x1x1x1xf32>
  %bias = nn.constant dense<0.5> : tensor<1xf32>
  %conv = nn.conv %x, %two : tensor<1x1x2x1xf32>
  %y = nn.map %conv {
  ^bb0(%p: f32):
    %zero = arith.constant 0.0 : f32
    %r = arith.addf %p, %zero : f32
    nn.yield %r
  } : tensor<1x1x2x1xf32>
  func.return %y : tensor<1x1x2x1xf32>
}
"""


def test_a_kernel_follows_what_a_stock_pattern_does_to_its_op():
    module = parse_module(EDITED)
    named = {value.name_hint: value for op in module.walk() for value in op.results}

    def after(change):
        class Edit(RewritePattern):
            @op_type_rewrite_pattern
            def match_and_rewrite(self, op: nn.ConvOp, rewriter: PatternRewriter):
                change(op, rewriter)

        PatternRewriteWalker(Edit(), apply_recursively=False).rewrite_module(module)
        module.verify()
        x = np.float32([1, 2, 3, 4]).reshape(1, 1, 4, 1)
        return interpret(module, {"input0": x})["output0"].ravel().tolist()

    def stride(op, rewriter):
        op.stride = DenseArrayBase.from_list(i64, [1, 2])
        assert op.kernel.window.stride == (1, 2)

    def operand(op, rewriter):
        op.operands[1] = named["ten"]
        assert op.kernel.weights.item() == 10

    def weights(op, rewriter):
        op.weights.owner.value = named["two"].owner.value

    def body(op, rewriter):
        rewriter.replace(named["zero"].owner, arith.ConstantOp(FloatAttr(100.0, f32)))

    assert after(lambda op, rewriter: None) == [2, 4]
    assert after(stride) == [2, 6]
    assert after(operand) == [10, 30]
    assert after(weights) == [2, 6]
    assert after(lambda op, rewriter: op.assign("bias", named["bias"])) == [2.5, 6.5]
    assert after(body) == [102.5, 106.5]


def test_an_op_of_a_plug_in_keeps_its_shape():
    @irdl_op_definition
    class TwiceOp(nn.FunctionOp):
        name = "my.twice"

    (x,) = Block(arg_types=[nn.Tensor((4,)).type]).args
    TwiceOp.of(x, result=x.type).verify()
    with pytest.raises(VerifyException, match="inputs need the result's shape"):
        TwiceOp.of(x, result=nn.Tensor((2, 2)).type).verify()


def test_an_implicit_builder_takes_an_op():
    with ImplicitBuilder(body := Block(arg_types=[f32])) as (x,):
        op = nn.YieldOp.of(x)
    assert list(body.ops) == [op]
    assert list(op.operands) == [x]
    assert nn.YieldOp.of(x).parent is None
