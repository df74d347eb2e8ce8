"""ONNX's own float32 node tests for the NPU's operators, compiled in FP16 and simulated."""

import warnings

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx_graphs import reference

import npuc
from npuc.frontend.registry import NEWER, OPERATORS

# The suite divides by the taps that a window overhangs beyond the input, although this node has no
# pads. The specification lets only pads count, and onnxruntime agrees with it. On the two cases of
# dilations with auto_pad, the suite follows the specification's formula and onnxruntime does not.
SUITE_IS_WRONG = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def is_float32(values):
    return isinstance(values, np.ndarray | np.generic) and values.dtype == np.float32


def repeats_a_place(data, indices):
    places = indices.reshape(-1, depth := indices.shape[-1]) % data.shape[:depth]
    return len(np.unique(places, axis=0)) < len(places)


def suite():
    """Each case's name, model, feeds and outputs, with all inputs but the first made constant."""
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    for case in cases:
        (inputs, outputs), nodes = case.data_sets[0], case.model.graph.node
        if len(nodes) > 1 or ("", nodes[0].op_type) not in OPERATORS | NEWER:
            continue
        is_random = "training_dropout" in case.name
        if is_random or not (is_float32(inputs[0]) and is_float32(outputs[0]) and inputs[0].size):
            continue
        model = onnx.ModelProto()
        model.CopyFrom(case.model)
        first, *others = model.graph.input
        for declared, values in zip(others, inputs[1:], strict=True):
            model.graph.initializer.append(
                numpy_helper.from_array(np.asarray(values), declared.name)
            )
        if nodes[0].op_type == "ScatterND" and repeats_a_place(*inputs[:2]):
            continue  # that is for the host, and onnxruntime may not know the suite's opset
        feeds = {first.name: np.asarray(inputs[0])}
        if case.name == SUITE_IS_WRONG:
            outputs = list(reference(model, feeds).values())
        yield case.name, model, feeds, outputs


def is_close(actual, expected):
    """Within FP16's rounding of the inputs, weights and result."""
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    peak = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return np.allclose(actual, expected, rtol=5e-3, atol=2e-3 * peak, equal_nan=True)


def test_node_suite():
    problems, on_npu, count = {}, 0, 0
    for name, model, feeds, expected in suite():
        count += 1
        try:
            session = npuc.Session(npuc.compile_model(model, precision="fp16"))
            actual = session.run(None, feeds)
        except npuc.Error as error:
            problems[name] = str(error)
            continue
        if not all(map(is_close, actual, map(np.asarray, expected))):
            problems[name] = "wrong values"
        on_npu += not session.report()["host_ops"]
    assert problems == {}
    assert count > 330 and on_npu >= 0.9 * count


def test_a_scattered_mean_counts_the_old_value():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 29]>
        m (float[2, 2] x) => (float[2, 2] y) <int64[1, 1] at = {1}, float[1, 2] new = {5, 8}> {
            y = ScatterND <reduction = "mean"> (x, at, new)
        }""")
    session = npuc.Session(npuc.compile_model(model, precision="fp16"))
    (found,) = session.run(None, {"x": np.float32([[1, 2], [3, 4]])})
    assert found.tolist() == [[1, 2], [4, 6]]
