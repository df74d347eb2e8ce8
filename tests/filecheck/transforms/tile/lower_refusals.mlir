// RUN: npu-opt %s -p tile-lower --split-input-file --verify-diagnostics | filecheck %s
// RUN: npu-opt %s -p tile-allocate,tile-lower --split-input-file --verify-diagnostics | filecheck %s --check-prefix PLACED

func.func @f(%x: tensor<1x1x1x4xi8>) -> tensor<1x1x4x1xi8> {
  %y = nn.reshape %x : tensor<1x1x4x1xi8> loc("flat")
  func.return %y : tensor<1x1x4x1xi8>
}
// CHECK: node 'flat': tile-lower has no pattern for nn.reshape; run the passes before it first

// -----

func.func @f(%x: tensor<1x1x1x4xi8>) {
  %layer = tile.layer { ^bb0(%i: tensor<1x1x1x4xi8>): %o = nn.reshape %i : tensor<1x1x1x4xi8>  nn.yield %o } : !tile.layer
  %in = tile.input %x : !tile.buffer<space = dram, extent = [1, 1, 4], dtype = i8>
  %a = tile.alloc : !tile.buffer<space = act, extent = [1, 1, 4], dtype = i8>
  tile.loop %slab in [[0, 1], [0, 1], [0, 4]] {
    tile.for %band in %slab step 1 {
      tile.copy %in to %a at %band for %layer
    }
  }
  func.return
}
// CHECK:  tile-lower needs unrolled loops; run tile-unroll first
// PLACED: tile-allocate needs unrolled loops; run tile-unroll first

// -----

func.func @f(%x: tensor<1x1x1x4xi8>) {
  %layer = tile.layer { ^bb0(%i: tensor<1x1x1x4xi8>): %o = nn.reshape %i : tensor<1x1x1x4xi8>  nn.yield %o } : !tile.layer
  %in = tile.input %x : !tile.buffer<space = dram, extent = [1, 1, 4], dtype = i8>
  %a = tile.alloc : !tile.buffer<space = act, extent = [15000, 1, 4], dtype = i8>
  %b = tile.alloc : !tile.buffer<space = act, extent = [15000, 1, 4], dtype = i8>
  tile.unrolled {
    tile.copy %in to %a for %layer box [[0, 1], [0, 1], [0, 4]]
    tile.copy %in to %b for %layer box [[0, 1], [0, 1], [0, 4]]
  }
  func.return
}
// CHECK:  tile-lower needs addresses; run tile-allocate first
// PLACED: the buffers of its group do not fit the act memory of edge32

// -----

!t = tensor<1x1x512x512xi8>
func.func @f(%x: !t) {
  %layer = tile.layer { ^bb0(%a: !t, %b: !t): %c = nn.matmul %a, %b : !t  nn.yield %c } : !tile.layer
  %in = tile.input %x : !tile.buffer<space = dram, extent = [1, 512, 512], dtype = i8>
  tile.unrolled {
    %w = tile.weights %layer from %in channels [0, 512] part [[0, 1], [0, 1], [0, 512]] address 0 : !tile.buffer<space = weight, extent = [1, 512, 512], dtype = i8>
  }
  func.return
}
// CHECK: 262,144 bytes do not fit a ring of 118,784 in weight SRAM
