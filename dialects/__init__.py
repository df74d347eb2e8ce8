"""The `nn`, `tile` and `npu` dialects, and the arithmetic that defines them."""
