"""The bytes of a TFLite model, as LiteRT and the schema's own reader see them."""

import numpy as np
import tflite
from ai_edge_litert.interpreter import Interpreter

from npuc.backend.tflite.flatbuffer import Operator, Tensor, serialize


def scaled_sum():
    x = Tensor("x", [1, 3], np.int8, [0.5], [1])
    k = Tensor("k", [1, 3], np.int8, [1.0], [0], data=np.array([[1, 2, -9]]))
    total = Tensor("total", [1, 3], np.int8, [0.25], [-3])
    y = Tensor("y", [3], np.int8, [0.25], [-3])
    relu = {"FusedActivationFunction": tflite.ActivationFunctionType.RELU}
    operators = [
        Operator("ADD", [x, k], [total], "AddOptions", relu),
        Operator("RESHAPE", [total], [y], "ReshapeOptions", {"NewShape": [3]}),
    ]
    return serialize([x], [y], operators)


def test_litert_runs_it_by_its_signature():
    run = Interpreter(model_content=scaled_sum()).get_signature_runner()
    assert run(x=np.int8([[3, 5, 7]]))["y"].tolist() == [2 * 4 - 3, 4 * 4 - 3, -3]


def test_data_is_aligned_in_the_file():
    assert scaled_sum().index(np.int8([1, 2, -9]).tobytes()) % 16 == 0
