// RUN: npu-opt %s --split-input-file --parsing-diagnostics | filecheck %s

// Only what differs from the base is printed.
builtin.module attributes {npu.target = #npu.target<"micro8", array = <width = 16, depth = 8>, name = "mine", errata = <stale_after_sleep = true>, quantization = <weights = "per-tensor">>} {}
// CHECK: #npu.target<"micro8", name = "mine", array = <width = 16>, quantization = <weights = "per-tensor">, errata = <stale_after_sleep = true>>

// -----

builtin.module attributes {npu.target = #npu.target<"edge32", cores = 2>} {}
// CHECK: #npu.target<"edge32", cores = 2>

// -----

builtin.module attributes {npu.target = #npu.target<"edge64">} {}
// CHECK: npu.target starts with one of ["edge32",

// -----

builtin.module attributes {npu.target = #npu.target<"edge32", array = <deep = 16>>} {}
// CHECK: array.deep: no such key

// -----

builtin.module attributes {npu.target = #npu.target<"edge32", cores = 0>} {}
// CHECK: cores: Input should be greater than or equal to 1

// -----

builtin.module attributes {npu.target = #npu.target<"edge32", cores = 1, cores = 2>} {}
// CHECK: npu.target gives cores twice
