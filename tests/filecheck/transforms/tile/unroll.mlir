// RUN: npu-opt %s -p tile-unroll --split-input-file --check-results | filecheck %s

!image = !tile.buffer<space = dram, extent = [4, 8, 1], dtype = i8>
func.func @halo(%x: tensor<1x4x8x1xi8>) -> tensor<1x4x8x1xi8> {
  tile.layer #tile.layer<index = 0> #nn.conv<weights = array<i8 [1, 3, 1, 1] [1, -2, 1]>, window = <kernel = [3, 1], pad = [1, 0]>> : (tensor<1x4x8x1xi8>) -> tensor<1x4x8x1xi8>
  %in = tile.input(%x) <> : !image
  %out = tile.alloc <> : !image
  tile.loop <> {
    %lines = tile.alloc <> : !tile.buffer<space = act, extent = [3, 8, 1], dtype = i8>
    tile.stage(%in, %lines) <band = 3>
    tile.stage(%lines, %out) <band = 2, layer = 0>
  }
  %y = tile.output(%out) <> : tensor<1x4x8x1xi8>
  func.return %y : tensor<1x4x8x1xi8>
}

// Each row is loaded once, just before it is needed. So are the weights.
// CHECK-LABEL: @halo
// CHECK:       %lines = tile.alloc
// CHECK-NEXT:  tile.unrolled <> {
// CHECK-NEXT{LITERAL}: tile.copy(%in, %lines) <layer = 0, box = [[0, 3], [0, 8], [0, 1]]>
// CHECK-NEXT:    tile.parameters
// CHECK-NEXT:    %[[WEIGHTS:.*]] = tile.weights
// CHECK-NEXT:    tile.multiply(%lines, %[[WEIGHTS]]) <box = {{..}}0, 2],
// CHECK-NEXT:    tile.write_back
// CHECK-NEXT{LITERAL}: tile.copy(%in, %lines) <layer = 0, box = [[3, 4], [0, 8], [0, 1]]>
// CHECK-NEXT:    tile.multiply(%lines, %[[WEIGHTS]]) <box = {{..}}2, 4],
// CHECK-NEXT:    tile.write_back
// CHECK-NEXT:  }

// -----

builtin.module attributes {npu.target = "edge32x2"} {
  func.func @cores(%x: tensor<1x2x1x32xi8>) -> tensor<1x2x1x32xi8> {
    tile.layer #tile.layer<index = 0> #nn.map<body = [input(0), mul(0, 0)]> : (tensor<1x2x1x32xi8>) -> tensor<1x2x1x32xi8>
    %in = tile.input(%x) <> : !tile.buffer<space = dram, extent = [2, 1, 32], dtype = i8>
    %out = tile.alloc <> : !tile.buffer<space = dram, extent = [2, 1, 32], dtype = i8>
    tile.loop <splits = [2, 1, 1], cores = 2> {
      %a = tile.alloc <> : !tile.buffer<space = act, extent = [1, 1, 32], dtype = i8>
      %b = tile.alloc <> : !tile.buffer<space = act, extent = [1, 1, 32], dtype = i8>
      tile.stage(%in, %a) <band = 1>
      tile.stage(%a, %b) <band = 1, layer = 0>
      tile.stage(%b, %out) <band = 1>
    }
    %y = tile.output(%out) <> : tensor<1x2x1x32xi8>
    func.return %y : tensor<1x2x1x32xi8>
  }
}

// CHECK-LABEL: @cores
// CHECK{LITERAL}: tile.compute(%a, %b) <layer = 0, box = [[0, 1], [0, 1], [0, 32]]>
// CHECK:       } {
// CHECK-NEXT:    tile.view(%a) <origin = [1, 0, 0]>
// CHECK:         tile.compute({{.*}}) <layer = 0, box = {{..}}1, 2],
