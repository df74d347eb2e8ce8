// RUN: npu-opt %s -p canonicalize,cse,dce | filecheck %s

// What does nothing goes, unless a loop counts it. Equal instructions both stay.

npu.program <name = "main"> attributes {mine = 1 : i32} {
  npu.core attributes {mine} {
    npu.nop <on = mac>
    npu.add <register = 1, value = 0>
    npu.set <register = 0, value = 5>
    npu.nop <on = mac, signal = [0]> {mine = "kept"}
    npu.nop <on = mac, signal = [0]>
  }
  npu.core {
    npu.loop <count = 2, bundles = 2>
    npu.nop <on = mac>
    npu.bundle attributes {mine} {
      npu.nop <on = mac>
    }
  }
}

// CHECK:      npu.program <name = "main"> attributes {mine = 1 : i32} {
// CHECK-NEXT:   npu.core attributes {mine} {
// CHECK-NEXT:     npu.nop <on = mac, signal = [0]> {mine = "kept"}
// CHECK-NEXT:     npu.nop <on = mac, signal = [0]>
// CHECK-NEXT:   }
// CHECK-NEXT:   npu.core {
// CHECK-NEXT:     npu.loop <count = 2, bundles = 2>
// CHECK-NEXT:     npu.nop <on = mac>
// CHECK-NEXT:     npu.bundle attributes {mine} {
// CHECK-NEXT:     }
// CHECK-NEXT:   }
