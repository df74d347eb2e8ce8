// RUN: npu-opt %s --split-input-file --verify-diagnostics --parsing-diagnostics | filecheck %s

npu.program <name = "main"> { npu.core { npu.bundle {
  npu.fill <destination = act[0], shape = [64], value = 0.0>
  npu.nop <on = mac>
}}}
// CHECK: a bundle has one compute slot

// -----

npu.program <name = "main"> { npu.core { npu.bundle {
  npu.set <register = 1, value = 0>
  npu.loop <count = 2, bundles = 1>
}}}
// CHECK: a bundle has one scalar slot

// -----

npu.program <name = "main"> {
  npu.nop <on = mac>
}
// CHECK: 'npu.nop' expects parent op to be one of 'npu.core', 'npu.bundle'

// -----

npu.program <name = "main"> {
  npu.program <name = "inner"> {}
}
// CHECK: npu.program cannot hold npu.program

// -----

npu.set <register = 1, value = 18446744073709551615>
// CHECK: 18446744073709551615 does not fit 64 bits

// -----

npu.store <source = act[0], shape = [64]>
// CHECK: missing field 'destination'

// -----

npu.store <source = act[0 + v1], destination = output[0], shape = [64]>
// CHECK: expected a scalar register, such as r1

// -----

npu.store <source = act[0 wrap 64], destination = output[0], shape = [64]>
// CHECK: a window has a start and a size
