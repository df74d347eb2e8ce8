// RUN: npu-opt %s -p tile-lower --split-input-file --verify-diagnostics | filecheck %s
// RUN: npu-opt %s -p tile-allocate,tile-lower --split-input-file --verify-diagnostics | filecheck %s --check-prefix PLACED

func.func @f(%x: tensor<1x1x1x4xi8>) -> tensor<1x1x4x1xi8> {
  %y = nn.reshape(%x) <> from <nodes = ["flat"]> : tensor<1x1x4x1xi8>
  func.return %y : tensor<1x1x4x1xi8>
}
// CHECK: tile-lower cannot lower nn.reshape (node 'flat'); run the earlier passes first

// -----

func.func @f(%x: tensor<1x1x1x4xi8>) {
  tile.layer #tile.layer<index = 0> #nn.reshape<> : (tensor<1x1x1x4xi8>) -> tensor<1x1x1x4xi8>
  %in = tile.input(%x) <> : !tile.buffer<space = dram, extent = [1, 1, 4], dtype = i8>
  tile.loop <> {
    %a = tile.alloc <> : !tile.buffer<space = act, extent = [1, 1, 4], dtype = i8>
    tile.stage(%in, %a) <band = 1>
  }
  func.return
}
// CHECK:  tile-lower needs unrolled loops; run tile-unroll first
// PLACED: tile-allocate needs unrolled loops; run tile-unroll first

// -----

func.func @f(%x: tensor<1x1x1x4xi8>) {
  tile.layer #tile.layer<index = 0> #nn.reshape<> : (tensor<1x1x1x4xi8>) -> tensor<1x1x1x4xi8>
  %in = tile.input(%x) <> : !tile.buffer<space = dram, extent = [1, 1, 4], dtype = i8>
  %a = tile.alloc <> : !tile.buffer<space = act, extent = [15000, 1, 4], dtype = i8>
  %b = tile.alloc <> : !tile.buffer<space = act, extent = [15000, 1, 4], dtype = i8>
  tile.unrolled <> {
    tile.copy(%in, %a) <layer = 0, box = [[0, 1], [0, 1], [0, 4]]>
    tile.copy(%in, %b) <layer = 0, box = [[0, 1], [0, 1], [0, 4]]>
  }
  func.return
}
// CHECK:  tile-lower needs addresses; run tile-allocate first
// PLACED: the buffers of group 0 do not fit the act memory of edge32

// -----

func.func @f(%x: tensor<1x1x512x512xi8>) {
  tile.layer #tile.layer<index = 0> #nn.matmul<> : (tensor<1x1x512x512xi8>, tensor<1x1x512x512xi8>) -> tensor<1x1x512x512xi8>
  %in = tile.input(%x) <> : !tile.buffer<space = dram, extent = [1, 512, 512], dtype = i8>
  tile.unrolled <> {
    %w = tile.weights(%in) <layer = 0, channels = [0, 512], part = [[0, 1], [0, 1], [0, 512]]> : !tile.buffer<space = weight, extent = [1, 512, 512], dtype = i8>
  }
  func.return
}
// CHECK: one block of weights does not fit the weight SRAM of edge32
