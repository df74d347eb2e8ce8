"""`compile_model` takes arguments as people write them."""

import numpy as np
import pytest
from quantized_models import small_cnn

import npuc
from npuc.compiler import driver, ir


def test_one_name_or_number_needs_no_list():
    model = small_cnn()
    name = model.graph.node[0].output[0]
    bare = npuc.compile_model(model, precision="fp16", outputs=name, disable="fusion", std=255)
    listed = npuc.compile_model(model, None, "fp16", outputs=[name], disable=["fusion"], std=[255])
    assert bare.to_bytes() == listed.to_bytes()


def test_a_target_field_may_be_a_numpy_integer():
    assert npuc.load_target("edge32", {"array.width": np.int64(64)}).array.width == 64


def test_a_model_as_bytes_is_refused():
    with pytest.raises(npuc.Error, match=r"a path or an onnx\.ModelProto, not bytes"):
        npuc.compile_model(small_cnn().SerializeToString())


def test_a_precision_for_quantized_ir_is_pointed_out(tmp_path):
    path = tmp_path / "model.mlir"
    path.write_text(ir.print_module(driver.quantize_model(small_cnn(), precision="fp16")))
    with pytest.warns(UserWarning, match="quantized already"):
        npuc.compile_model(path, precision="int8")
