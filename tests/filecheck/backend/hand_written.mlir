// RUN: npuc verify %s | filecheck %s --check-prefix VERIFY
// RUN: npuc compile %s -o %t.npu
// RUN: npuc dump %t.npu -o %t.mlir
// RUN: filecheck %s < %t.mlir
// RUN: npuc compile %t.mlir -o %t.again.npu
// RUN: cmp %t.npu %t.again.npu

// Reverses the order of four rows of 32 bytes, through a ring of two buffers.
npu.program <
  name = "reverse", input_bytes = 128, output_bytes = 128,
  inputs = [<operand = input[0 by 128, 32, 32], shape = [1, 4, 1, 32], dtype = i8>],
  outputs = [<operand = output[0 by 128, 32, 32], shape = [1, 4, 1, 32], dtype = i8>]
> {
  npu.core {
    npu.bundle {
      npu.nop <on = store, signal = [1, 1]>
      npu.loop <count = 4, bundles = 2>
    }
    npu.bundle {
      npu.load_act <source = input[0 + r1], destination = act[0 + r1 wrap 0, 64], shape = [32], wait = [1], signal = [0]>
      npu.add <register = 2, value = -32>
    }
    npu.bundle {
      npu.store <source = act[0 + r1 wrap 0, 64], destination = output[128 + r2], shape = [32], wait = [0], signal = [1]>
      npu.add <register = 1, value = 32>
    }
  }
}

// VERIFY: verified 3 bundles in 1 program

// CHECK:      // target 'edge32', bundles of 96 bytes, batch 1
// CHECK-NEXT: // input 'input0': int8 [1, 4, 1, 32]
// CHECK-NEXT: // output 'output0': int8 [1, 4, 1, 32]
// CHECK-NEXT: // program 'reverse'
// CHECK-NEXT: //   code 0 288 bytes
// CHECK:      //   output 128 bytes
// CHECK-NEXT: //     'output0': i8 [1, 4, 1, 32] at output[0 by 128, 32, 32]
// CHECK:      npu.bundle { // 2
// CHECK-NEXT:   npu.store <source = act[0 + r1 wrap 0, 64], destination = output[128 + r2], shape = [32], wait = [0], signal = [1]>
// CHECK-NEXT:   npu.add <register = 1, value = 32>
