// RUN: npu-opt %s -p npu-roll | filecheck %s

// The source advances, and the two buffers that take turns get a window around them.
npu.program <name = "ping_pong"> {
  npu.core {
    npu.load_act <source = input[0], destination = act[0], shape = [64]>
    npu.load_act <source = input[64], destination = act[4096], shape = [64]>
    npu.load_act <source = input[128], destination = act[0], shape = [64]>
    npu.load_act <source = input[192], destination = act[4096], shape = [64]>
    npu.load_act <source = input[256], destination = act[0], shape = [64]>
    npu.load_act <source = input[320], destination = act[4096], shape = [64]>
    npu.load_act <source = input[384], destination = act[0], shape = [64]>
  }
}

// CHECK-LABEL: "ping_pong"
// CHECK:       npu.set <register = 1, value = -64>
// CHECK:       npu.set <register = 2, value = -4096>
// CHECK:       npu.loop <count = 7, bundles = 2>
// CHECK:       npu.bundle {
// CHECK-NEXT:    npu.load_act <source = input[64 + r1], destination = act[4096 + r2 wrap 0, 8192], shape = [64]>
// CHECK-NEXT:    npu.add <register = 1, value = 64>
// CHECK:         npu.add <register = 2, value = 4096>
// CHECK-NOT:   npu.load_act

// Setting up this loop would take more than it saves.
npu.program <name = "short"> {
  npu.core {
    npu.load_act <source = input[0], destination = act[0], shape = [64]>
    npu.load_act <source = input[64], destination = act[64], shape = [64]>
  }
}

// CHECK-LABEL: "short"
// CHECK-NOT:   npu.loop
