"""Writes quantized `nn` as a TFLite model."""
