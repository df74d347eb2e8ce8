"""The `npuc` and `npu-opt` commands."""
