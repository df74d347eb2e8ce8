// RUN: npu-opt %s -p npu-schedule | filecheck %s

// The second load runs ahead of the store, and the load that overwrites its source does not.
npu.program <name = "prefetch"> {
  npu.core {
    npu.load_act <source = input[0], destination = act[0], shape = [64]>
    npu.move <source = act[0], destination = act[4096], shape = [64]>
    npu.store <source = act[4096], destination = output[0], shape = [64]>
    npu.load_act <source = input[64], destination = act[8192], shape = [64]>
    npu.load_act <source = input[128], destination = act[4096], shape = [64]>
  }
}

// CHECK-LABEL: "prefetch"
// CHECK:       npu.load_act <source = input[64]
// CHECK:       npu.store
// CHECK-NEXT:  npu.load_act <source = input[128]

// Weights that continue each other come in one transfer, and each sum gets a bank of its own.
npu.program <name = "sums"> {
  npu.core {
    npu.load_weight <source = constants[0], destination = weight[0 wrap 0, 65536], shape = [1024]>
    npu.conv <input = act[0 by 128, 32], weights = weight[0], sums = acc[0], extent = [4, 4, 32], size = [4, 4], filters = 32>
    npu.drain <sums = acc[0], parameters = weight[65536], destination = act[4096 by 128, 32], extent = [4, 4, 32]>
    npu.load_weight <source = constants[1024], destination = weight[1024 wrap 0, 65536], shape = [1024]>
    npu.conv <input = act[0 by 128, 32], weights = weight[1024], sums = acc[0], extent = [4, 4, 32], size = [4, 4], filters = 32>
    npu.drain <sums = acc[0], parameters = weight[65536], destination = act[8192 by 128, 32], extent = [4, 4, 32]>
  }
}

// CHECK-LABEL: "sums"
// CHECK:       npu.load_weight <source = constants[0], destination = weight[0 wrap 0, 65536], shape = [2048]>
// CHECK-NEXT:  npu.conv <{{.*}} sums = acc[0 wrap 0, 65536]
// CHECK-NEXT:  npu.conv <{{.*}} sums = acc[4096 wrap 0, 65536]
// CHECK-NEXT:  npu.drain <sums = acc[0 wrap 0, 65536]
// CHECK-NEXT:  npu.drain <sums = acc[4096 wrap 0, 65536]

// A barrier waits only for what another core needs, and other work crosses it.
npu.program <name = "barrier"> {
  npu.core {
    npu.store <source = act[0], destination = arena[0], shape = [64]>
    npu.barrier <engines = [load_act, load_weight, mac, vector, pool, channel, store], all_cores = true>
    npu.load_act <source = input[0], destination = act[4096], shape = [64]>
  }
  npu.core {
    npu.barrier <engines = [load_act, load_weight, mac, vector, pool, channel, store], all_cores = true>
    npu.load_act <source = arena[0], destination = act[4096], shape = [64]>
  }
}

// CHECK-LABEL: "barrier"
// CHECK:       npu.load_act <source = input[0]
// CHECK:       npu.barrier <engines = [store], all_cores = true>
// CHECK:       npu.barrier <engines = [], all_cores = true>
// CHECK-NEXT:  npu.load_act <source = arena[0]
