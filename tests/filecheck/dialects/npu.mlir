// RUN: npu-opt %s --print-op-generic | npu-opt | filecheck %s

npu.program <name = "main", layers = [<nodes = ["stem"], kind = "conv">], constants = "0x01FF"> {
  npu.core {
    npu.bundle {
      npu.load_act <source = input[0 by 256], destination = act[0 + r1 by 128 wrap 0, 512], shape = [4, 128], signal = [0]>
      npu.load_weight <source = constants[0], destination = weight[0], shape = [9216], compressed = 4000>
      npu.set <register = 1, value = 128>
    }
    npu.conv <input = act[0 by 128, 32], weights = weight[0], sums = acc[0], extent = [4, 4, 32], size = [4, 4], filters = 32, wait = [0, 1], window = <kernel = [3, 3], pad = [1, 1]>, pad_value = -128>
    npu.depthwise <input = act[0 by 128, 32, 512], weights = weight[0], sums = acc[0], extent = [4, 4, 32], size = [4, 4], dtype = f16, accumulate = true>
    npu.drain <sums = acc[0], parameters = weight[9216], destination = act[4096 by 128, 32], extent = [4, 4, 32], write_back = <residual = <multiplier = 0.5>, clamp = [0.0, inf]>, residual = act[0 by 128, 32]>
    npu.pool <input = act[0 by 128, 32], output = act[4096 by 64, 32], extent = [4, 4, 32], size = [2, 2], kind = max, window = <kernel = [2, 2], stride = [2, 2]>>
    npu.lrn <input = act[0 by 128, 32], output = act[4096 by 128, 32], extent = [4, 4, 32], rule = <size = 5, alpha = 0.125, beta = 0.75, bias = 1.0>>
    npu.move <source = act[96 by -32], destination = act[4096 by 32], shape = [4, 32]>
    npu.fill <destination = act[0], shape = [64], value = 1.5, dtype = f16>
    npu.lookup <source = act[0], destination = act[4096], table = weight[0], shape = [64]>
    npu.nop <on = store, wait = [2, 3, 4]>
    npu.loop <count = 8, bundles = 2>
    npu.store <source = act[0], destination = output[0 + r2], shape = [64]>
    npu.add <register = 2, value = 64>
    npu.barrier <engines = [store], all_cores = true>
  }
}

// CHECK:      npu.program <name = "main", layers = [<nodes = ["stem"], kind = "conv">], constants = "0x01FF"> {
// CHECK-NEXT:   npu.core {
// CHECK-NEXT:     npu.bundle {
// CHECK-NEXT:       npu.load_act <source = input[0 by 256], destination = act[0 + r1 by 128 wrap 0, 512], shape = [4, 128], signal = [0]>
// CHECK-NEXT:       npu.load_weight <source = constants[0], destination = weight[0], shape = [9216], compressed = 4000>
// CHECK-NEXT:       npu.set <register = 1, value = 128>
// CHECK-NEXT:     }
// CHECK-NEXT:     npu.conv <input = act[0 by 128, 32], weights = weight[0], sums = acc[0], extent = [4, 4, 32], size = [4, 4], filters = 32, wait = [0, 1], window = <kernel = [3, 3], pad = [1, 1]>,
// CHECK-NEXT:         pad_value = -128>
// CHECK-NEXT:     npu.depthwise <input = act[0 by 128, 32, 512], weights = weight[0], sums = acc[0], extent = [4, 4, 32], size = [4, 4], dtype = f16, accumulate = true>
// CHECK-NEXT:     npu.drain <sums = acc[0], parameters = weight[9216], destination = act[4096 by 128, 32], extent = [4, 4, 32], write_back = <residual = <multiplier = 0.5>, clamp = [0.0, inf]>,
// CHECK-NEXT:         residual = act[0 by 128, 32]>
// CHECK-NEXT:     npu.pool <input = act[0 by 128, 32], output = act[4096 by 64, 32], extent = [4, 4, 32], size = [2, 2], kind = max, window = <kernel = [2, 2], stride = [2, 2]>>
// CHECK-NEXT:     npu.lrn <input = act[0 by 128, 32], output = act[4096 by 128, 32], extent = [4, 4, 32], rule = <size = 5, alpha = 0.125, beta = 0.75, bias = 1.0>>
// CHECK-NEXT:     npu.move <source = act[96 by -32], destination = act[4096 by 32], shape = [4, 32]>
// CHECK-NEXT:     npu.fill <destination = act[0], shape = [64], value = 1.5, dtype = f16>
// CHECK-NEXT:     npu.lookup <source = act[0], destination = act[4096], table = weight[0], shape = [64]>
// CHECK-NEXT:     npu.nop <on = store, wait = [2, 3, 4]>
// CHECK-NEXT:     npu.loop <count = 8, bundles = 2>
// CHECK-NEXT:     npu.store <source = act[0], destination = output[0 + r2], shape = [64]>
// CHECK-NEXT:     npu.add <register = 2, value = 64>
// CHECK-NEXT:     npu.barrier <engines = [store], all_cores = true>
// CHECK-NEXT:   }
// CHECK-NEXT: }

npu.program <name = "listed", layers = [<nodes = ["a"]>, <nodes = ["b"]>]> {
  npu.core {
    npu.vector <inputs = [act[0 by 0, 0, 1]], input_dtypes = [i8], output = act[64 by 0, 0, 1], dtype = i8, shape = [1, 1, 8], block = [1, 1, 8], steps = [v0 = load(in0), store(v0)], layer = 1> {note = "kept"}
  }
}

// CHECK-NEXT: npu.program <name = "listed", layers = [
// CHECK-NEXT:   <nodes = ["a"]>,
// CHECK-NEXT:   <nodes = ["b"]>
// CHECK-NEXT: ]> {
// CHECK-NEXT:   npu.core {
// CHECK-NEXT:     npu.vector <inputs = [act[0 by 0, 0, 1]], {{.*}}, steps = [
// CHECK-NEXT:       v0 = load(in0),
// CHECK-NEXT:       store(v0)
// CHECK-NEXT:     ], layer = 1> {note = "kept"}
