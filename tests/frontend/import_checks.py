"""Imports a model, runs its `nn` ops, and compares them with onnxruntime."""

import numpy as np
from onnx_graphs import Graph, random_feeds, reference

from npuc.dialects import nn
from npuc.dialects.manifest import HostStep
from npuc.dialects.module import manifest_of
from npuc.frontend import import_model
from npuc.simulator.interpreter import interpret


def host_nodes(module):
    return manifest_of(module).host_nodes


def step_kinds(module):
    return ["host" if isinstance(step, HostStep) else "npu" for step in manifest_of(module).steps]


def ops_of(module, kind=nn.Kernel):
    ops = (op for op in module.walk() if isinstance(op, nn.KernelOp))
    return [op for op in ops if isinstance(op.kernel, kind)]


def assert_same(actual, expected, tolerance=2e-5):
    assert list(actual) == list(expected)
    for name, values in expected.items():
        assert (actual[name].shape, actual[name].dtype) == (values.shape, values.dtype)
        found, wanted = actual[name].astype(np.float64), values.astype(np.float64)
        np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=tolerance)


def check(model, host=(), feeds=None, tolerance=2e-5, **options):
    """The imported module, once it agrees with onnxruntime and leaves only `host` to the host."""
    module = import_model(model, **options)
    module.verify()
    assert [node.op_type for node in host_nodes(module)] == list(host)
    feeds = feeds or random_feeds(model)
    assert_same(interpret(module, feeds), reference(model, feeds), tolerance)
    return module


def model_of(shape, build, opset=17, dtype=np.float32):
    """The model whose outputs `build(graph, input)` gives."""
    g = Graph(opset)
    outputs = build(g, g.input(*shape, dtype=dtype))
    return g.model(*([outputs] if isinstance(outputs, str) else outputs))
