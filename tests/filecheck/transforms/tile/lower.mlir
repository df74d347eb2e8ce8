// RUN: npu-opt %s -p tile-lower --check-results | filecheck %s

!image = !tile.buffer<space = dram, extent = [2, 4, 1], dtype = i8>
func.func @main(%x: tensor<1x2x4x1xi8>) -> tensor<1x2x4x1xi8> {
  tile.layer #tile.layer<index = 0> #nn.conv<weights = array<i8 [1, 1, 1, 1] [-3]>> : (tensor<1x2x4x1xi8>) -> tensor<1x2x4x1xi8>
  %in = tile.input(%x) <> : !image
  %out = tile.alloc <> : !image
  %lines = tile.alloc <address = 64> : !tile.buffer<space = act, extent = [2, 4, 1], dtype = i8>
  tile.unrolled <> {
    tile.copy(%in, %lines) <layer = 0, box = [[0, 2], [0, 4], [0, 1]]>
    %parameters = tile.parameters <layer = 0, channels = [0, 1]> : !tile.buffer<space = weight, extent = [1, 1, 8], dtype = i8>
    %weights = tile.weights <layer = 0, channels = [0, 1], part = [[0, 1], [0, 1], [0, 1]]> : !tile.buffer<space = weight, extent = [1, 1, 1], dtype = i8>
    %sums = tile.multiply(%lines, %weights) <box = [[0, 2], [0, 4], [0, 1]]> : !tile.buffer<space = acc, extent = [2, 4, 1], dtype = i32>
    tile.write_back(%sums, %parameters, %out) <box = [[0, 2], [0, 4], [0, 1]]>
  }
  %y = tile.output(%out) <> : tensor<1x2x4x1xi8>
  func.return %y : tensor<1x2x4x1xi8>
}

// Each row in DRAM starts on a beat, and so does each constant.
// CHECK:      npu.program <name = "main", {{.*}}input_bytes = 64, output_bytes = 64, {{.*}}constants = "0xFD00
// CHECK-NEXT:   npu.core {
// CHECK-NEXT:     npu.load_act <source = input[0 by 32], destination = act[64 by 4 wrap 64, 8], shape = [2, 4]>
// CHECK-NEXT:     npu.load_weight <source = constants[32], destination = weight[118784 wrap {{.*}}], shape = [8]>
// CHECK-NEXT:     npu.load_weight <source = constants[0], destination = weight[0 wrap {{.*}}], shape = [1]>
// CHECK-NEXT:     npu.conv <input = act[64 by 4, 1 wrap 64, 8], weights = weight[0 wrap {{.*}}], sums = acc[0], extent = [2, 4, 1], size = [2, 4], filters = 1>
// CHECK-NEXT:     npu.drain <sums = acc[0], parameters = weight[118784 wrap {{.*}}], destination = output[0 by 32, 1], extent = [2, 4, 1]>
// CHECK-NEXT:   }
