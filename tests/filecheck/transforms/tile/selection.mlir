// RUN: npu-opt %s -p tile-lower --split-input-file | filecheck %s

// A row has 8 bytes, and a pixel 2.
!t = tensor<1x2x4x2xi8>
!near = !tile.buffer<space = act, extent = [2, 4, 2], dtype = i8>
func.func @pool() {
  %layer = tile.layer { ^bb0(%x: !t): %y = nn.pool %x kind max window [1, 3] pad [0, 1] : !t  nn.yield %y } : !tile.layer
  %a = tile.alloc address 64 : !near
  %b = tile.alloc address 128 : !near
  tile.unrolled {
    tile.compute %layer from %a to %b box [[0, 2], [0, 4], [0, 2]]
  }
  func.return
}
// CHECK-LABEL: name = "pool"
// CHECK:       npu.core {
// CHECK-NEXT:  npu.pool <input = act[64 by 8, 2 wrap 64, 16], output = act[128 by 8, 2 wrap 128, 16], extent = [2, 4, 2], size = [2, 4], kind = max, window = <kernel = [1, 3], pad = [0, 1]>>

// -----

// The rule passes unchanged.
!t = tensor<1x2x4x2xi8>
!near = !tile.buffer<space = act, extent = [2, 4, 2], dtype = i8>
func.func @lrn() {
  %layer = tile.layer { ^bb0(%x: !t): %y = nn.lrn %x size 3 alpha 0.5 beta 0.75 bias 1.0 : !t  nn.yield %y } : !tile.layer
  %a = tile.alloc address 64 : !near
  %b = tile.alloc address 128 : !near
  tile.unrolled {
    tile.compute %layer from %a to %b box [[0, 2], [0, 4], [0, 2]]
  }
  func.return
}
// CHECK-LABEL: name = "lrn"
// CHECK:       npu.core {
// CHECK-NEXT:  npu.lrn <input = act[64 by 8, 2 wrap 64, 16], output = act[128 by 8, 2 wrap 128, 16], extent = [2, 4, 2], rule = <size = 3, alpha = 0.5, beta = 0.75, bias = 1.0>>

// -----

// The table lies where it was loaded.
!t = tensor<1x2x4x2xi8>
!near = !tile.buffer<space = act, extent = [2, 4, 2], dtype = i8>
func.func @lookup() {
  %table = nn.constant dense<7> : tensor<256xi8>
  %layer = tile.layer { ^bb0(%x: !t): %y = nn.lookup %x, %table : !t  nn.yield %y } : !tile.layer
  %a = tile.alloc address 64 : !near
  %b = tile.alloc address 128 : !near
  tile.unrolled {
    %loaded = tile.parameters %layer channels [0, 0] address 118784 : !tile.buffer<space = weight, extent = [1, 1, 256], dtype = i8>
    tile.compute %layer from %a to %b table %loaded box [[0, 2], [0, 4], [0, 2]]
  }
  func.return
}
// CHECK-LABEL: name = "lookup"
// CHECK:       npu.core {
// CHECK-NEXT:  npu.load_weight <source = constants[0], destination = weight[118784 wrap {{.*}}], shape = [256]>
// CHECK-NEXT:  npu.lookup <source = act[64 by 8 wrap 64, 16], destination = act[128 by 8 wrap 128, 16], table = weight[118784 wrap {{.*}}], shape = [2, 8]>

// -----

// The body becomes a vector program.
!t = tensor<1x2x4x2xi8>
!near = !tile.buffer<space = act, extent = [2, 4, 2], dtype = i8>
func.func @map() {
  %layer = tile.layer { ^bb0(%x: !t): %y = nn.map %x { ^bb0(%v: f32): %s = arith.mulf %v, %v : f32  nn.yield %s } : !t  nn.yield %y } : !tile.layer
  %a = tile.alloc address 64 : !near
  %b = tile.alloc address 128 : !near
  tile.unrolled {
    tile.compute %layer from %a to %b box [[0, 2], [0, 4], [0, 2]]
  }
  func.return
}
// CHECK-LABEL: name = "map"
// CHECK:       npu.core {
// CHECK-NEXT:  npu.vector
// CHECK:       scale.i8.i8.f32

// -----

// A pad fills the tile, and then moves three pixels of each row one to the right.
!t = tensor<1x2x4x2xi8>
!near = !tile.buffer<space = act, extent = [2, 4, 2], dtype = i8>
func.func @move() {
  %layer = tile.layer { ^bb0(%x: !t): %y = nn.move %x pieces [<operand = 0, axes = [0, 1, 2, 3], runs = [[1], [2], [3 at 1], [2]]>] fill 5.0 : !t  nn.yield %y } : !tile.layer
  %a = tile.alloc address 64 : !near
  %b = tile.alloc address 128 : !near
  tile.unrolled {
    tile.compute %layer from %a to %b box [[0, 2], [0, 4], [0, 2]]
  }
  func.return
}
// CHECK-LABEL: name = "move"
// CHECK:       npu.core {
// CHECK-NEXT:  npu.fill <destination = act[128 by 8 wrap 128, 16], shape = [2, 8], value = 5.0>
// CHECK-NEXT:  npu.move <source = act[64 by 8 wrap 64, 16], destination = act[130 by 8 wrap 128, 16], shape = [2, 6]>

// -----

// Dense buffers take one run of bytes.
!t = tensor<1x2x4x2xi8>
!near = !tile.buffer<space = act, extent = [2, 4, 2], dtype = i8>
func.func @reshape() {
  %layer = tile.layer { ^bb0(%x: !t): %y = nn.reshape %x : tensor<2x1x4x2xi8>  nn.yield %y } : !tile.layer
  %a = tile.alloc address 64 : !near
  %b = tile.alloc address 128 : !near
  tile.unrolled {
    tile.compute %layer from %a to %b box [[0, 2], [0, 4], [0, 2]]
  }
  func.return
}
// CHECK-LABEL: name = "reshape"
// CHECK:       npu.core {
// CHECK-NEXT:  npu.move <source = act[64 wrap 64, 16], destination = act[128 wrap 128, 16], shape = [16]>
