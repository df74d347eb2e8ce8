"""Quantizes ONNX graphs, and measures the result against onnxruntime."""

import numpy as np
from onnx_graphs import Graph, reference, sqnr_db

from npuc.compiler.driver import prepare
from npuc.compiler.quantization import QuantizationOptions, quantize
from npuc.simulator.interpreter import interpret
from npuc.transforms.quantize.graph import kernel_ops


def quantized(model, calib=None, precision=None, target=None, **options):
    module = prepare(model, target)
    quantize(module, precision, calib, QuantizationOptions(**options))
    module.verify()
    return module


def kernels(module, kind):
    return [op.kernel for op in kernel_ops(module) if isinstance(op.kernel, kind)]


def both_outputs(model, module, samples):
    """onnxruntime's outputs and the module's, for a model whose only input is `x`."""
    runs = [(reference(model, {"x": x[None]}), interpret(module, {"x": x[None]})) for x in samples]
    return [
        {name: np.concatenate([outputs[name] for outputs in side]) for name in side[0]}
        for side in zip(*runs, strict=True)
    ]


def accuracy(model, module, samples):
    return sqnr_db(*both_outputs(model, module, samples))


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def small_cnn(seed=0):
    """Takes `[1, 4, 8, 8]`. Its convolutions are called first, second and third."""
    g = Graph(seed=seed)
    first = g.Relu(g.conv(g.input(1, 4, 8, 8), 4, 8, name="first"))
    second = g.Relu(g.Add(g.conv(first, 8, 8, name="second"), first))
    return g.model(g.conv(second, 8, 5, name="third"))
