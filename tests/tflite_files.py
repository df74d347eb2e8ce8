"""Builds small TFLite files, and runs them by LiteRT's reference kernels."""

from dataclasses import dataclass, field

import flatbuffers
import numpy as np
import tflite
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from npuc.backend.tflite.flatbuffer import Operator, Tensor, serialize

SAME, VALID = tflite.Padding.SAME, tflite.Padding.VALID
ACTIVATIONS = tflite.ActivationFunctionType
# The axis of the output channels, and the positions of the input and the bias.
PRODUCTS = {
    "CONV_2D": (0, 0, 2),
    "DEPTHWISE_CONV_2D": (3, 0, 2),
    "FULLY_CONNECTED": (0, 0, 2),
    "TRANSPOSE_CONV": (0, 2, 3),
}
# The range that TFLite fixes for a result.
FIXED = {
    "SOFTMAX": (0, 255 / 256),
    "LOGISTIC": (0, 255 / 256),
    "TANH": (-1, 127 / 128),
    "L2_NORMALIZATION": (-1, 127 / 128),
    "LOG_SOFTMAX": (-255 / 16, 0),
}


def litert(data, feeds, kernels=OpResolverType.BUILTIN_REF):
    runner = Interpreter(model_content=data, experimental_op_resolver_type=kernels)
    for port in runner.get_input_details():
        runner.resize_tensor_input(port["index"], feeds[port["name"]].shape)
    runner.allocate_tensors()
    for port in runner.get_input_details():
        runner.set_tensor(port["index"], feeds[port["name"]])
    runner.invoke()
    return {port["name"]: runner.get_tensor(port["index"]) for port in runner.get_output_details()}


def edited(data, change):
    """The file, once `change` has edited it and its graph as LiteRT's objects."""
    model, builder = schema.ModelT.InitFromPackedBuf(data), flatbuffers.Builder()
    change(model, model.subgraphs[0])
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def stored(name, values):
    return Tensor(name, np.shape(values), values.dtype, data=np.asarray(values))


def on_grid(name, shape, dtype, low, high):
    low, high = min(low, 0), max(high, 0)
    scale = float(np.float32((high - low) / 255))
    return Tensor(name, shape, dtype, [scale], [round(-low / scale) + np.iinfo(dtype).min])


def codes(values, tensor):
    """Real values on the grid of `tensor`."""
    along = [-1 if axis == tensor.axis else 1 for axis in range(np.ndim(values))]
    scales = np.reshape(tensor.scales, along) if tensor.scales[1:] else tensor.scales[0]
    limits = np.iinfo(tensor.dtype)
    rounded = np.rint(values / scales) + tensor.zero_points[0]
    return np.asarray(rounded.clip(limits.min, limits.max).astype(tensor.dtype))


def symmetric(name, values, axis=None):
    """INT8 weights, with a scale for each position along any `axis`."""
    others = tuple(a for a in range(values.ndim) if a != axis)
    scales = np.ravel(np.abs(values).max(others) / 127).astype(np.float32).tolist()
    tensor = Tensor(name, values.shape, np.int8, scales, [0] * len(scales), axis or 0)
    tensor.data = codes(values, tensor)
    return tensor


@dataclass
class Input:
    values: np.ndarray


@dataclass
class Case:
    """One operator. An operand is an `Input`, an array that is stored, INT32 numbers, or None.

    With `shares_grid`, all its 8-bit tensors have one scale and zero point.
    """

    code: str
    operands: list
    table: str = ""
    options: dict = field(default_factory=dict)
    results: tuple = (np.float32,)
    shares_grid: bool = False

    def file(self, dtype=np.float32):
        """The bytes and the inputs, with `dtype` in place of float32."""
        arrays = [x.values if isinstance(x, Input) else x for x in self.operands]
        arrays = [np.int32(x) if isinstance(x, int | list) else x for x in arrays]
        tensors = [x if x is None else stored(f"x{k}", x) for k, x in enumerate(arrays)]
        results = [Tensor(f"y{k}", [], kind) for k, kind in enumerate(self.results)]
        if dtype != np.float32:
            self._quantize(tensors, results, dtype)
        inputs = [t for t, x in zip(tensors, self.operands, strict=True) if isinstance(x, Input)]
        feeds = {tensor.name: tensor.data for tensor in inputs}
        for tensor in inputs:
            tensor.data = None
        operator = Operator(self.code, tensors, results, self.table, self.options)
        operator.version += self.code == "BROADCAST_TO"  # which has no version 1
        return serialize(inputs, results, [operator]), feeds

    def _quantize(self, tensors, results, dtype):
        outputs = litert(*self.file())
        axis, source, bias = PRODUCTS.get(self.code, (None, None, None))
        real = {k: t.data for k, t in enumerate(tensors) if t and t.dtype == np.float32}
        everything = np.concatenate([x.ravel() for x in real.values()])

        def gridded(name, values):
            limits = everything if self.shares_grid else values
            return on_grid(name, values.shape, dtype, float(limits.min()), float(limits.max()))

        for k, values in real.items():
            if k == bias:
                units = np.multiply(tensors[source].scales, tensors[1].scales).tolist()
                tensors[k] = Tensor(f"x{k}", values.shape, np.int32, units, [0] * len(units))
            elif k == 1 and bias and dtype == np.int8:
                tensors[k] = symmetric(f"x{k}", values, axis)
            else:
                tensors[k] = gridded(f"x{k}", values)
            tensors[k].data = codes(values, tensors[k])
        for k, (name, values) in enumerate(outputs.items()):
            if self.code in FIXED:
                results[k] = on_grid(name, values.shape, dtype, *FIXED[self.code])
            elif values.dtype == np.float32:
                results[k] = gridded(name, values)


def classifier(kind):
    """A convolution, a pool, a dense layer and a softmax, from `image` to `scores`.

    `kind` is the type of the whole model, or else that of the weights of a float32 one.
    """
    rng, operators = np.random.default_rng(0), []
    is_integer = kind in ("int8", "uint8")

    def tensor(name, shape, low, high):
        return (
            on_grid(name, shape, kind, low, high) if is_integer else Tensor(name, shape, "float32")
        )

    def add(code, inputs, result, table="", **options):
        operators.append(Operator(code, inputs, [result], table and f"{table}Options", options))
        return result

    def parameters(name, x, shape):
        values = rng.normal(0, 0.25, shape).astype(np.float32)
        weights, bias = (
            stored(f"{name}/weights", values),
            stored(f"{name}/bias", values.ravel()[: shape[0]]),
        )
        if kind == "float16 weights":
            half = stored(f"{name}/half", values.astype(np.float16))
            weights = add("DEQUANTIZE", [half], Tensor(weights.name, shape, "float32"))
        elif kind == "uint8":
            weights = on_grid(weights.name, shape, kind, values.min(), values.max())
            weights.data = codes(values, weights)
        elif kind != "float32":
            weights = symmetric(weights.name, values, 0)
        if is_integer:
            units = np.multiply(x.scales, weights.scales).tolist()
            real, bias = bias.data, Tensor(bias.name, bias.shape, np.int32, units, [0] * len(units))
            bias.data = codes(real, bias)
        return [x, weights, bias]

    image, steps = tensor("image", (1, 6, 6, 3), -1, 1), {"StrideH": 1, "StrideW": 1}
    x = tensor("features", (1, 6, 6, 8), 0, 3)
    operands = parameters("conv", image, (8, 3, 3, 3))
    add("CONV_2D", operands, x, "Conv2D", FusedActivationFunction=ACTIVATIONS.RELU, **steps)
    window = dict.fromkeys(("StrideH", "StrideW", "FilterHeight", "FilterWidth"), 3)
    x = add("MAX_POOL_2D", [x], tensor("pooled", (1, 2, 2, 8), 0, 3), "Pool2D", **window)
    operands = parameters("dense", x, (4, 32))
    x = add("FULLY_CONNECTED", operands, tensor("logits", (1, 4), -5, 5), "FullyConnected")
    x = add("SOFTMAX", [x], tensor("scores", (1, 4), *FIXED["SOFTMAX"]), "Softmax", Beta=1.0)
    values = rng.uniform(-1, 1, image.shape).astype(np.float32)
    return serialize([image], [x], operators), {
        "image": codes(values, image) if is_integer else values
    }
