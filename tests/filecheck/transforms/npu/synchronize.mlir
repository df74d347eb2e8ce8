// RUN: npu-opt %s -p npu-synchronize | filecheck %s
// RUN: npu-opt %s -p 'npu-synchronize{serial=true}' | filecheck %s --check-prefix SERIAL

// The store needs no event from the load: the move has waited for that.
npu.program <name = "implied"> {
  npu.core {
    npu.load_act <source = input[0], destination = act[0], shape = [64]>
    npu.move <source = act[0], destination = act[64], shape = [64]>
    npu.store <source = act[0], destination = output[0], shape = [128]>
    npu.load_weight <source = constants[0], destination = weight[0], shape = [64]>
  }
}

// CHECK-LABEL: "implied"
// CHECK:       npu.load_act <{{.*}} shape = [64], signal = [0]>
// CHECK-NEXT:  npu.move <{{.*}} shape = [64], wait = [0], signal = [1]>
// CHECK-NEXT:  npu.store <{{.*}} shape = [128], wait = [1]>
// CHECK-NEXT:  npu.load_weight <{{.*}} shape = [64]>

// SERIAL-LABEL: "implied"
// SERIAL:       npu.store <{{.*}} wait = [1], signal = [2]>
// SERIAL-NEXT:  npu.load_weight <{{.*}} wait = [2]>

// An instruction has room for two signals.
npu.program <name = "three_readers"> {
  npu.core {
    npu.load_act <source = input[0], destination = act[0], shape = [64]>
    npu.move <source = act[0], destination = act[64], shape = [64]>
    npu.store <source = act[0], destination = output[0], shape = [64]>
    npu.pool <input = act[0 by 64, 32], output = act[128 by 32, 32], extent = [1, 2, 32], size = [1, 1], kind = max, window = <kernel = [1, 2]>>
  }
}

// CHECK-LABEL: "three_readers"
// CHECK:       npu.load_act <{{.*}} signal = [0, 1]>
// CHECK-NEXT:  npu.nop <on = load_act, signal = [2]>
// CHECK:       npu.pool <{{.*}} wait = [2]>

// Interleaved bytes do not meet, and a barrier already orders what it waits for.
npu.program <name = "no_events"> {
  npu.core {
    npu.load_act <source = input[0 by 32], destination = act[0 by 64], shape = [4, 32]>
    npu.fill <destination = act[32 by 64], shape = [4, 32], value = 0.0>
    npu.barrier <engines = [load_act, vector]>
    npu.store <source = act[0], destination = output[0], shape = [256]>
  }
}

// CHECK-LABEL: "no_events"
// CHECK-NOT:   signal
