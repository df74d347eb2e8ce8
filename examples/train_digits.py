"""Trains the CNN of `npuc demo` with NumPy alone, and writes it and its data to tools/digits/.

    pip install scikit-learn && python examples/train_digits.py

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" (E. Alpaydin and
C. Kaynak, UCI Machine Learning Repository, CC BY 4.0).
"""

from pathlib import Path

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper, numpy_helper
from sklearn.datasets import load_digits

FOLDER = Path(__file__).parents[1] / "tools" / "digits"
CONVOLUTIONS = [(1, 32, 1), (32, 32, 1), (32, 32, 2)]  # 3 x 3: channels in, channels out, stride
FEATURES, CLASSES = 4 * 4 * 32, 10
TEST_IMAGES, CALIBRATION_IMAGES = 360, 100
EPOCHS, BATCH, LEARNING_RATE, MOMENTUM = 12, 32, 0.03, 0.9


def patches(x, stride):
    """[N, H, W, C] as [N, H', W', C * 3 * 3], with one pixel of padding."""
    padded = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    windows = sliding_window_view(padded, (3, 3), axis=(1, 2))[:, ::stride, ::stride]
    return windows.reshape(*windows.shape[:3], -1)


def patches_gradient(gradient, shape, stride):
    count, height, width, channels = shape
    taps = gradient.reshape(*gradient.shape[:3], channels, 3, 3)
    padded = np.zeros((count, height + 2, width + 2, channels), np.float32)
    for i, j in np.ndindex(3, 3):
        padded[:, i : i + height : stride, j : j + width : stride] += taps[..., i, j]
    return padded[:, 1:-1, 1:-1]


def forward(layers, images):
    """The logits, and each layer's input."""
    inputs = [images]
    for (weight, bias), (_, _, stride) in zip(layers, CONVOLUTIONS, strict=False):
        inputs.append(np.maximum(patches(inputs[-1], stride) @ weight + bias, 0))
    weight, bias = layers[-1]
    return inputs[-1].reshape(-1, FEATURES) @ weight + bias, inputs


def gradients(layers, images, labels):
    """Of the mean cross-entropy, for each layer's weight and bias."""
    logits, inputs = forward(layers, images)
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    error = odds / odds.sum(axis=1, keepdims=True)
    error[np.arange(len(labels)), labels] -= 1
    error /= len(labels)
    found = [(inputs[-1].reshape(-1, FEATURES).T @ error, error.sum(axis=0))]
    error = (error @ layers[-1][0].T).reshape(inputs[-1].shape)
    for index, (_, _, stride) in reversed(list(enumerate(CONVOLUTIONS))):
        error = error * (inputs[index + 1] > 0)
        pixels = (0, 1, 2)
        weight = np.tensordot(patches(inputs[index], stride), error, (pixels, pixels))
        found.insert(0, (weight, error.sum(axis=pixels)))
        error = patches_gradient(error @ layers[index][0].T, inputs[index].shape, stride)
    return found


def train(images, labels, generator):
    shapes = [(9 * inputs, outputs) for inputs, outputs, _ in CONVOLUTIONS] + [(FEATURES, CLASSES)]
    layers = [
        (
            np.float32(generator.normal(0, (2 / rows) ** 0.5, (rows, columns))),
            np.zeros(columns, "f"),
        )
        for rows, columns in shapes
    ]
    parameters = [array for layer in layers for array in layer]
    velocities = [np.zeros_like(array) for array in parameters]
    for epoch in range(EPOCHS):
        rate = LEARNING_RATE * (1 - epoch / EPOCHS)
        for batch in np.array_split(generator.permutation(len(images)), len(images) // BATCH):
            steps = [g for layer in gradients(layers, images[batch], labels[batch]) for g in layer]
            for array, velocity, step in zip(parameters, velocities, steps, strict=True):
                velocity[:] = MOMENTUM * velocity - rate * step
                array += velocity
    return layers


def export(layers):
    nodes, constants, x = [], {}, "image"
    for number, (inputs, outputs, stride) in enumerate(CONVOLUTIONS, 1):
        conv, relu = f"conv{number}", f"relu{number}"
        weight, bias = layers[number - 1]
        constants |= {f"{conv}.w": weight.T.reshape(outputs, inputs, 3, 3), f"{conv}.b": bias}
        window = {"pads": [1] * 4, "strides": [stride] * 2}
        nodes.append(
            helper.make_node("Conv", [x, f"{conv}.w", f"{conv}.b"], [conv], conv, **window)
        )
        nodes.append(helper.make_node("Relu", [conv], [relu], relu))
        x = relu
    weight, bias = layers[-1]
    channels_first = weight.reshape(4, 4, -1, CLASSES).transpose(2, 0, 1, 3)
    constants |= {"classify.w": channels_first.reshape(FEATURES, CLASSES), "classify.b": bias}
    nodes.append(helper.make_node("Flatten", [x], ["features"], "flatten"))
    nodes.append(
        helper.make_node("Gemm", ["features", "classify.w", "classify.b"], ["logits"], "classify")
    )
    graph = helper.make_graph(
        nodes,
        "digits",
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["N", 1, 8, 8])],
        [helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, ["N", CLASSES])],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def main():
    generator = np.random.default_rng(0)
    digits = load_digits()
    order = generator.permutation(len(digits.images))
    images, labels = np.float32(digits.images[order, ..., None] / 16), digits.target[order]
    test, training = slice(TEST_IMAGES), slice(TEST_IMAGES, None)
    layers = train(images[training], labels[training], generator)
    right = forward(layers, images[test])[0].argmax(axis=1) == labels[test]
    print(f"top-1 on {TEST_IMAGES} held-out digits: {right.mean():.1%}")

    nchw = images.transpose(0, 3, 1, 2)
    onnx.save(export(layers), FOLDER / "model.onnx")
    np.savez_compressed(FOLDER / "calib.npz", image=nchw[training][:CALIBRATION_IMAGES])
    np.savez_compressed(FOLDER / "test.npz", image=nchw[test])
    np.save(FOLDER / "labels.npy", labels[test].astype(np.uint8))


if __name__ == "__main__":
    main()
