"""Passes that take float `nn` to INT8 and FP16."""
