"""Small ONNX graphs for tests, and onnxruntime as the reference for their values.

g = Graph()
x = g.input(1, 3, 8, 8)
model = g.model(g.Relu(g.Conv(x, g.weights(8, 3, 3, 3), pads=[1] * 4)))
feeds = random_feeds(model)
expected = reference(model, feeds)
"""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper


class Graph:
    """Each ONNX operator is a method that adds a node and returns its output's name.

    Inputs are names, None for an omitted one, or constants: Python floats become float32 and
    Python ints int64. `outputs=2` returns two names; `name=` and `domain=` are the node's own.
    """

    def __init__(self, opset=17, seed=0):
        self.opset = opset
        self.rng = np.random.default_rng(seed)
        self.inputs, self.nodes, self.constants = [], [], []

    def input(self, *shape, dtype=np.float32, name=None):
        """A model input: x, x1, x2 and so on. A size may be a symbol."""
        name = name or f"x{len(self.inputs) or ''}"
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def constant(self, value, dtype=None):
        array = np.asarray(value, dtype)
        if dtype is None and array.dtype == np.float64:
            array = array.astype(np.float32)
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def weights(self, *shape):
        """A random constant, scaled so that a layer keeps its input's magnitude."""
        return self.constant(self.rng.normal(size=shape) / np.sqrt(np.prod(shape[1:])))

    def conv(self, x, inputs, outputs, k=3, **attributes):
        """A biased convolution that keeps the image's size unless `attributes` say otherwise."""
        weights = self.weights(outputs, inputs // attributes.get("group", 1), k, k)
        return self.Conv(x, weights, self.weights(outputs), **({"pads": [k // 2] * 4} | attributes))

    def rounded(self, x, scale, zero_point=0, dtype=np.int8):
        """A QuantizeLinear and DequantizeLinear pair."""
        grid = self.constant(scale, np.float32), self.constant(zero_point, dtype)
        return self.DequantizeLinear(self.QuantizeLinear(x, *grid), *grid)

    def __getattr__(self, op_type):
        if not op_type[0].isupper():
            raise AttributeError(op_type)

        def add(*inputs, outputs=1, **attributes):
            names = [x or "" if isinstance(x, str | None) else self.constant(x) for x in inputs]
            index = len(self.nodes)
            results = [f"t{index}" + (f"_{k}" if k else "") for k in range(outputs)]
            attributes.setdefault("name", f"{op_type.lower()}{index}")
            self.nodes.append(helper.make_node(op_type, names, results, **attributes))
            return results[0] if outputs == 1 else results

        return add

    def model(self, *outputs):
        """The model that gives `outputs`, whose types are left for its reader to infer."""
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, results, self.constants)
        domains = {node.domain: 1 for node in self.nodes} | {"": self.opset}
        opsets = [helper.make_opsetid(*entry) for entry in domains.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def random_feeds(model, samples=1, seed=1):
    """Inputs for `samples` passes, along axis 0: floats within ±1, or any 8-bit integers."""
    rng, feeds = np.random.default_rng(seed), {}
    for value in model.graph.input:
        tensor = value.type.tensor_type
        shape = [size.dim_value or 1 for size in tensor.shape.dim]
        shape[:1] = [size * samples for size in shape[:1]]
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        data = rng.uniform(-1, 1, shape) if dtype.kind == "f" else rng.integers(0, 256, shape)
        feeds[value.name] = np.asarray(data).astype(dtype)
    return feeds


def reference(model, feeds):
    """The outputs of one pass by name, from onnxruntime with none of its own rewrites."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))


def sqnr_db(expected, actual):
    """The signal-to-noise ratio of an array, or of the worst in a dictionary of arrays."""
    if isinstance(expected, dict):
        return min(sqnr_db(expected[name], actual[name]) for name in expected)
    assert expected.shape == actual.shape, f"{actual.shape} should be {expected.shape}"
    signal = expected.astype(np.float64)
    noise = np.square(signal - actual).sum()
    if not np.isfinite(noise):
        return -np.inf
    return 10 * np.log10(max(np.square(signal).sum(), 1e-30) / noise) if noise else np.inf
