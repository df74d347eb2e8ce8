"""Standard architectures as ONNX models, with dense random weights."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper


@dataclass(frozen=True)
class Value:
    name: str
    channels: int


class Network:
    """Builds an NCHW model node by node."""

    def __init__(self, height: int, width: int, channels: int = 3) -> None:
        self.rng = np.random.default_rng(0)
        self.shape = [1, channels, height, width]
        self.input = Value("image", channels)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def constant(self, value: object, dtype: type = np.float32) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def weights(self, *shape: int) -> str:
        spread = np.sqrt(2 / np.prod(shape[1:])) if shape[1:] else 0.1
        return self.constant(self.rng.standard_normal(shape, np.float32) * spread)

    def node(
        self, kind: str, *inputs: Value | str, channels: int = 0, **attributes: object
    ) -> Value:
        name = f"{kind.lower()}{len(self.nodes)}"
        names = [x.name if isinstance(x, Value) else x for x in inputs]
        self.nodes.append(helper.make_node(kind, names, [name], name, **attributes))
        return Value(name, channels or next(x.channels for x in inputs if isinstance(x, Value)))

    def activate(self, x: Value, kind: str | None) -> Value:
        if kind == "Swish":
            return self.node("Mul", x, self.node("Sigmoid", x))
        if kind == "Relu6":
            return self.node("Clip", x, self.constant(0), self.constant(6))
        return self.node(kind, x) if kind else x

    def conv(
        self,
        x: Value,
        filters: int,
        k: int = 1,
        stride: int = 1,
        then: str | None = "Relu",
        groups: int = 1,
    ) -> Value:
        weights, bias = self.weights(filters, x.channels // groups, k, k), self.weights(filters)
        window = {"strides": [stride] * 2, "pads": [k // 2] * 4, "group": groups}
        return self.activate(self.node("Conv", x, weights, bias, channels=filters, **window), then)

    def depthwise(self, x: Value, k: int, stride: int, then: str | None = "Relu") -> Value:
        return self.conv(x, x.channels, k, stride, then, groups=x.channels)

    def pool(self, x: Value, k: int = 2, stride: int = 2, pad: int = 0) -> Value:
        return self.node("MaxPool", x, kernel_shape=[k, k], strides=[stride] * 2, pads=[pad] * 4)

    def concat(self, *parts: Value) -> Value:
        return self.node("Concat", *parts, channels=sum(x.channels for x in parts), axis=1)

    def channels(self, x: Value, start: int, end: int) -> Value:
        bounds = (self.constant([value], np.int64) for value in (start, end, 1))
        return self.node("Slice", x, *bounds, channels=end - start)

    def shuffle(self, x: Value, groups: int, side: int) -> Value:
        x = self.node("Reshape", x, self.constant([1, groups, -1, side, side], np.int64))
        x = self.node("Transpose", x, perm=[0, 2, 1, 3, 4])
        return self.node("Reshape", x, self.constant([1, -1, side, side], np.int64))

    def dense(self, x: Value, features: int, then: str | None = None, pixels: int = 1) -> Value:
        operands = (self.node("Flatten", x), self.weights(features, x.channels * pixels))
        return self.activate(
            self.node("Gemm", *operands, self.weights(features), channels=features, transB=1), then
        )

    def classify(self, x: Value) -> onnx.ModelProto:
        return self.model(self.dense(self.node("GlobalAveragePool", x), 1000))

    def model(self, output: Value) -> onnx.ModelProto:
        image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, self.shape)
        result = helper.make_tensor_value_info(output.name, onnx.TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "network", [image], [result], self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


def vgg11() -> onnx.ModelProto:
    net = Network(224, 224)
    x = net.input
    for stage in ([64], [128], [256, 256], [512, 512], [512, 512]):
        for filters in stage:
            x = net.conv(x, filters, 3)
        x = net.pool(x)
    return net.model(
        net.dense(net.dense(net.dense(x, 4096, "Relu", pixels=49), 4096, "Relu"), 1000)
    )


def resnet18() -> onnx.ModelProto:
    net = Network(224, 224)
    x = net.pool(net.conv(net.input, 64, 7, 2), 3, 2, 1)
    for filters in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = filters // x.channels
        y = net.conv(net.conv(x, filters, 3, stride), filters, 3, then=None)
        shortcut = net.conv(x, filters, 1, stride, None) if stride > 1 else x
        x = net.node("Relu", net.node("Add", y, shortcut))
    return net.classify(x)


def mobilenet_v1() -> onnx.ModelProto:
    net = Network(224, 224)
    x = net.conv(net.input, 32, 3, 2)
    for filters in (64, 128, 128, 256, 256, *[512] * 6, 1024, 1024):
        x = net.conv(net.depthwise(x, 3, 2 if filters > x.channels > 32 else 1), filters)
    return net.classify(x)


def inverted_residual(
    net: Network,
    x: Value,
    k: int,
    wide: int,
    filters: int,
    stride: int,
    then: str,
    squeezed: int = 0,
) -> Value:
    y = net.depthwise(net.conv(x, wide, then=then) if wide != x.channels else x, k, stride, then)
    if squeezed:
        inner, gate = ("Swish", "Sigmoid") if then == "Swish" else ("Relu", "HardSigmoid")
        summary = net.conv(net.node("GlobalAveragePool", y), squeezed, then=inner)
        y = net.node("Mul", y, net.conv(summary, wide, then=gate))
    y = net.conv(y, filters, then=None)
    return net.node("Add", x, y) if stride == 1 and filters == x.channels else y


def mobilenet_v2() -> onnx.ModelProto:
    net = Network(224, 224)
    x = inverted_residual(net, net.conv(net.input, 32, 3, 2, "Relu6"), 3, 32, 16, 1, "Relu6")
    for filters, blocks, stride in (
        (24, 2, 2),
        (32, 3, 2),
        (64, 4, 2),
        (96, 3, 1),
        (160, 3, 2),
        (320, 1, 1),
    ):
        for block in range(blocks):
            x = inverted_residual(
                net, x, 3, 6 * x.channels, filters, 1 if block else stride, "Relu6"
            )
    return net.classify(net.conv(x, 1280, then="Relu6"))


def mobilenet_v3() -> onnx.ModelProto:
    """The large variant."""
    net = Network(224, 224)
    x = net.conv(net.input, 16, 3, 2, "HardSwish")
    blocks = [
        (3, 16, 16, 1, 0), (3, 64, 24, 2, 0), (3, 72, 24, 1, 0), (5, 72, 40, 2, 24),
        (5, 120, 40, 1, 32), (5, 120, 40, 1, 32), (3, 240, 80, 2, 0), (3, 200, 80, 1, 0),
        (3, 184, 80, 1, 0), (3, 184, 80, 1, 0), (3, 480, 112, 1, 120), (3, 672, 112, 1, 168),
        (5, 672, 160, 2, 168), (5, 960, 160, 1, 240), (5, 960, 160, 1, 240),
    ]  # fmt: skip
    for number, (k, wide, filters, stride, squeezed) in enumerate(blocks):
        then = "Relu" if number < 6 else "HardSwish"
        x = inverted_residual(net, x, k, wide, filters, stride, then, squeezed)
    x = net.node("GlobalAveragePool", net.conv(x, 960, then="HardSwish"))
    return net.model(net.dense(net.dense(x, 1280, "HardSwish"), 1000))


def efficientnet_b0() -> onnx.ModelProto:
    net = Network(224, 224)
    x = inverted_residual(net, net.conv(net.input, 32, 3, 2, "Swish"), 3, 32, 16, 1, "Swish", 8)
    stages = (
        (3, 24, 2, 2),
        (5, 40, 2, 2),
        (3, 80, 3, 2),
        (5, 112, 3, 1),
        (5, 192, 4, 2),
        (3, 320, 1, 1),
    )
    for k, filters, blocks, stride in stages:
        for block in range(blocks):
            step = 1 if block else stride
            x = inverted_residual(
                net, x, k, 6 * x.channels, filters, step, "Swish", x.channels // 4
            )
    return net.classify(net.conv(x, 1280, then="Swish"))


def shufflenet_v1(groups: int = 3, width: int = 240, bottleneck: bool = True) -> onnx.ModelProto:
    net = Network(224, 224)
    x, side = net.pool(net.conv(net.input, 24, 3, 2), 3, 2, 1), 56
    for filters, blocks in ((width, 4), (2 * width, 8), (4 * width, 4)):
        for block in range(blocks):
            made = filters if block else filters - x.channels
            is_dense = bottleneck and x.channels == 24
            y = net.conv(x, filters // 4 if bottleneck else made, groups=1 if is_dense else groups)
            y = net.depthwise(net.shuffle(y, groups, side), 3, 1 if block else 2, None)
            y = net.conv(y, made, then=None, groups=groups)
            if block:
                x = net.node("Relu", net.node("Add", x, y))
                continue
            window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
            shortcut = net.node("AveragePool", x, **window)
            x, side = net.node("Relu", net.concat(y, shortcut)), side // 2
    return net.classify(x)


def shufflenet_v2() -> onnx.ModelProto:
    net = Network(224, 224)
    x, side = net.pool(net.conv(net.input, 24, 3, 2), 3, 2, 1), 56
    for half, blocks in ((58, 4), (116, 8), (232, 4)):
        for block in range(blocks):
            if block:
                kept, y = net.channels(x, 0, half), net.channels(x, half, 2 * half)
            else:
                kept, y, side = net.conv(net.depthwise(x, 3, 2, None), half), x, side // 2
            y = net.conv(net.depthwise(net.conv(y, half), 3, 1 if block else 2, None), half)
            x = net.shuffle(net.concat(kept, y), 2, side)
    return net.classify(net.conv(x, 1024))


def unet() -> onnx.ModelProto:
    net = Network(128, 128)
    x, skips = net.input, list[Value]()
    for filters in (32, 64, 128, 256):
        x = net.conv(net.conv(net.pool(x) if skips else x, filters, 3), filters, 3)
        skips.append(x)
    for skip in reversed(skips[:-1]):
        weights = net.weights(x.channels, skip.channels, 2, 2)
        up = net.node("ConvTranspose", x, weights, channels=skip.channels, strides=[2, 2])
        x = net.conv(net.conv(net.concat(skip, up), skip.channels, 3), skip.channels, 3)
    return net.model(net.conv(x, 2, then=None))


def chain(layers: int = 6, height: int = 64) -> onnx.ModelProto:
    """Equal convolutions, for seeing how compile time and program size scale."""
    net = Network(height, 64, 32)
    x = net.input
    for _ in range(layers):
        x = net.conv(x, 32, 3)
    return net.model(x)


def branches(count: int) -> onnx.ModelProto:
    """One join of many convolutions."""
    net = Network(16, 16, 32)
    return net.model(net.conv(net.concat(*(net.conv(net.input, 32) for _ in range(count))), 32))


ARCHITECTURES: dict[str, Callable[[], onnx.ModelProto]] = {
    build.__name__: build
    for build in (
        vgg11,
        resnet18,
        mobilenet_v1,
        mobilenet_v2,
        mobilenet_v3,
        efficientnet_b0,
        unet,
    )
}


def load(name: str) -> onnx.ModelProto:
    """A standard architecture, or else an ONNX file."""
    return ARCHITECTURES[name]() if name in ARCHITECTURES else onnx.load(name)
