"""FP16 passes, write-back, pooling and LRN, against arithmetic worked out here."""

from fractions import Fraction

import numpy as np
import pytest

from npuc.dialects import npu, windows
from npuc.dialects.arithmetic import DType, Rescale, WriteBack, write_back
from npuc.dialects.windows import Normalization, PoolKind, Window
from npuc.targets import load_target

ONE, ZERO = np.ones(1, np.float32), np.zeros(1, np.float32)


def add_pass(total, x, w):
    exact = Fraction(float(total)) + sum(
        Fraction(float(a) * float(b)) for a, b in zip(x, w, strict=True)
    )
    unit = Fraction(2) ** (abs(int(exact * 2**48)).bit_length() - 48 - 24)
    return np.float32(round(exact / unit) * unit)


def sum_of(total, runs, depth):
    for x, w in runs:
        for first in range(0, len(x), depth):
            total = add_pass(total, x[first : first + depth], w[first : first + depth])
    return total


def hard_values(rng, shape):
    """Of every size, and often with few bits, so that sums cancel and land on ties."""
    sizes = np.where(rng.random(shape) < 0.7, 1, rng.uniform(1, 1.99, shape))
    exponents = rng.choice([-24, -23, -12, -11, 0, 1, 12, 15], shape)
    return np.float16(np.ldexp(sizes * rng.choice([-1, 0, 1], shape), exponents))


@pytest.mark.parametrize("draw", [hard_values, lambda rng, s: np.float16(rng.normal(size=s))])
@pytest.mark.parametrize(("name", "depth"), [("edge32", 16), ("micro8", 4)])
@pytest.mark.parametrize("kind", ["spanning", "by tap", "depthwise"])
def test_a_mac_rounds_once_for_each_pass(draw, name, depth, kind):
    rng, target, channels, taps = np.random.default_rng(0), load_target(name), 7, 5
    x = draw(rng, (2, 12, channels))
    w = draw(rng, (2, taps, channels) if kind == "depthwise" else (channels, 2, taps, channels))
    before = np.float32(draw(rng, (8, channels))) * 256
    pixel = 2 * channels + 2 * (kind == "by tap")
    source = npu.Operand(npu.Memory.ACT, 0, (12 * pixel, pixel))
    places = source, npu.Operand(npu.Memory.WEIGHT, 0), npu.Operand(npu.Memory.ACC, 0)
    fields = {"window": Window((2, taps)), "dtype": DType.F16, "accumulate": True}
    build = npu.Depthwise if kind == "depthwise" else npu.Conv
    fields |= {} if kind == "depthwise" else {"filters": channels}
    mac = build(*places, x.shape, (1, 8), **fields)
    (found,) = mac.values([v.view(np.uint8)[None] for v in (x, w, before)], target)
    for column, channel in np.ndindex(before.shape):
        patch, size = x[:, column : column + taps], depth
        if kind == "depthwise":
            runs, size = (patch[..., channel], w[..., channel]), target.array.depthwise_taps
        else:
            run = channels * (taps if kind == "spanning" else 1)
            runs = patch.reshape(-1, run), w[channel].reshape(-1, run)
        expected = sum_of(before[column, channel], zip(*runs, strict=True), size)
        assert found[0, 0, column, channel] == expected


def dot(x, w):
    return windows.product(np.float16([x]), np.float16([w]))[0, 0]


def test_the_least_product_breaks_a_tie():
    big, least = 2.0**15, 2.0**-24
    assert dot([big, 8], [big, 8]) == 2.0**30  # halfway, to even
    assert dot([big, 8, least], [big, 8, least]) == 2.0**30 + 128
    assert dot([big, least, big], [big, least, -big]) == 2.0**-48
    # In the second pass, whose own sum fits float64 though the accumulator's does not.
    assert dot([big, *[0] * 15, 8, 2.0**-13], [big, *[0] * 15, 8, 2.0**-13]) == 2.0**30 + 128


def test_special_values_in_a_pass():
    assert dot([np.inf, 1], [-2, 1]) == -np.inf
    assert not np.signbit(dot([-0.0], [1]))
    for x, w in (([np.inf, 1], [0, 1]), ([np.inf, np.inf], [1, -1]), ([-np.nan], [0])):
        assert dot(x, w).view(np.uint32) == 0x7FC00000


def test_write_back_rounds_to_fp32_on_its_way_to_fp16():
    tie = 1 + 2.0**-11  # of FP16; the bias is lost in FP32, so it cannot tip the balance
    assert write_back(ONE * tie, ONE * 2.0**-30, ONE, WriteBack(), DType.F16) == 1
    sums, bias = np.int32([2**30 + 2**19]), np.int32([1])
    assert write_back(sums, bias, ONE * 2.0**-30, WriteBack(), DType.F16) == 1


def test_special_values_in_write_back():
    sums = np.float32([-np.nan, np.inf, -np.inf, -0.0])
    found = write_back(sums, -ZERO, ONE, WriteBack(clamp=(0, 6)), DType.F16)
    assert found.view(np.uint16).tolist() == [0x7E00, 0x4600, 0, 0]
    found = write_back(sums, ZERO, ONE, WriteBack(zero_point=3), DType.I8)
    assert found.tolist() == [3, 127, -128, 3]


def pool(values, kind):
    x, window = np.float16(values).reshape(1, -1, 1), Window((1, len(values)))
    return windows.pool(x, kind, window, (1, 1), Rescale(), DType.F32, 0)[0, 0, 0]


def test_a_pool_adds_in_fp32_and_multiplies_by_a_reciprocal():
    assert pool([4096, 2.0**-13, -4096, 1], PoolKind.SUM) == 1
    assert pool([1, 2, 4], PoolKind.MEAN) == np.float32(7 * round(2**23 / 3) / 2**23)
    assert [np.signbit(pool(x, PoolKind.MAX)) for x in ([0, -0.0], [-0.0, 0], [-0.0])] == [0, 0, 1]
    assert pool([1, -np.nan, 2], PoolKind.MAX).view(np.uint32) == 0x7FC00000


def test_lrn_computes_in_fp32():
    x, rule = np.float16([4096, 1, 1]), Normalization(3, 3, -1, -(2.0**24))
    # The ones are lost beside 2²⁴, so the first two bases are 0. The third is 2 - 2²⁴.
    found = windows.normalize(x, rule, Rescale(), Rescale(), DType.F32)
    assert found.tolist() == [0, 0, 2 - 2**24]
