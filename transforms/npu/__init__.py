"""Passes on the `npu` dialect."""
