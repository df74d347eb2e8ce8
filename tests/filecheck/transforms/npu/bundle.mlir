// RUN: npu-opt %s -p npu-bundle | filecheck %s

// The fill writes the bank that the load writes, so it moves on, and shares with the store.
npu.program <name = "port_conflict"> {
  npu.core {
    npu.load_weight <source = constants[0], destination = weight[0], shape = [64]>
    npu.load_act <source = input[0], destination = act[0], shape = [64], signal = [0]>
    npu.fill <destination = act[64], shape = [64], value = 0.0>
    npu.store <source = act[0], destination = output[0], shape = [64], wait = [0]>
  }
}

// CHECK-LABEL: "port_conflict"
// CHECK:       npu.bundle {
// CHECK-NEXT:    npu.load_weight
// CHECK-NEXT:    npu.load_act
// CHECK-NEXT:  }
// CHECK-NEXT:  npu.bundle {
// CHECK-NEXT:    npu.fill
// CHECK-NEXT:    npu.store
// CHECK-NEXT:  }

// Two engines share the compute slot, and nothing may pass a barrier.
npu.program <name = "slots"> {
  npu.core {
    npu.nop <on = mac>
    npu.nop <on = pool>
    npu.barrier <engines = [pool]>
    npu.nop <on = store>
  }
}

// CHECK-LABEL: "slots"
// CHECK:       npu.bundle {
// CHECK-NEXT:    npu.nop <on = mac>
// CHECK-NEXT:  }
// CHECK-NEXT:  npu.bundle {
// CHECK-NEXT:    npu.nop <on = pool>
// CHECK-NEXT:    npu.barrier <engines = [pool]>
// CHECK-NEXT:  }
// CHECK-NEXT:  npu.bundle {
// CHECK-NEXT:    npu.nop <on = store>
// CHECK-NEXT:  }
