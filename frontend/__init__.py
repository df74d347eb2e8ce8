"""ONNX to the `nn` dialect."""
