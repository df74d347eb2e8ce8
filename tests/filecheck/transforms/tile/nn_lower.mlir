// RUN: npu-opt %s -p nn-lower --split-input-file --check-results | filecheck %s

// The op moves into a layer, and its schedule becomes a loop that loads, computes and stores.
!t = tensor<1x4x4x2xi8>
#plan = #tile.schedule<group = 0, band = 2, loop = <>, store = 2, buffer = <space = act, extent = [4, 4, 2], dtype = i8>,
  loads = [<input = 0, band = 2, buffer = <space = act, extent = [4, 4, 2], dtype = i8>>]>
func.func @pool(%x: !t) -> !t {
  %y = nn.pool %x kind max window [3, 1] pad [1, 0] {schedule = #plan} : !t
  func.return %y : !t
}
// CHECK-LABEL: @pool
// CHECK-NEXT:  %[[IN:.*]] = tile.input %x
// CHECK-NEXT:  %pool = tile.layer {
// CHECK-NEXT:  ^bb0(%[[ARG:.*]]: tensor<1x4x4x2xi8>):
// CHECK-NEXT:    %y = nn.pool %[[ARG]] kind max window [3, 1] pad [1, 0] : tensor<1x4x4x2xi8>
// CHECK-NEXT:    nn.yield %y
// CHECK-NEXT:  }
// CHECK-NEXT:  %[[OUT:.*]] = tile.alloc : !tile.buffer<space = dram
// CHECK-NEXT{LITERAL}: tile.loop %slab in [[0, 4], [0, 4], [0, 2]] {
// CHECK-NEXT:    %[[A:.*]] = tile.alloc : !tile.buffer<space = act
// CHECK-NEXT:    %[[B:.*]] = tile.alloc : !tile.buffer<space = act
// CHECK-NEXT:    tile.for %band in %slab step 2 {
// CHECK-NEXT:      tile.copy %[[IN]] to %[[A]] for %pool band 2
// CHECK-NEXT:      tile.compute %pool from %[[A]] to %[[B]] band 2
// CHECK-NEXT:      tile.copy %[[B]] to %[[OUT]] at %band for %pool
// CHECK:       %[[RESULT:.*]] = tile.output %[[OUT]]
// CHECK-NEXT:  func.return %[[RESULT]]

// -----

// Weights stay a constant. With no buffer, a product writes to DRAM itself.
!t = tensor<1x4x4x2xi8>
#plan = #tile.schedule<group = 0, band = 1, piece = [1, 4, 2], depth = [1, 1, 1], loop = <splits = [2, 1, 1]>,
  loads = [<input = 0, band = 2, buffer = <space = act, extent = [4, 4, 2], dtype = i8>>]>
func.func @conv(%x: !t) -> !t {
  %w = nn.constant dense<1> : tensor<2x1x1x2xi8>
  %y = nn.conv %x, %w {schedule = #plan} : !t
  func.return %y : !t
}
// CHECK-LABEL: @conv
// CHECK-NOT:   tile.constant
// CHECK:       nn.conv %{{[0-9]+}}, %w
// CHECK:       %[[OUT:.*]] = tile.alloc : !tile.buffer<space = dram
// CHECK:       splits [2, 1, 1]
// CHECK:       tile.for %band in %slab step 1
// CHECK:       tile.compute %conv from %{{[0-9]+}} to %[[OUT]] at %band piece [1, 4, 2] depth [1, 1, 1]

// -----

// The second factor is read where it lies in DRAM. An output-stationary loop has no bands.
!t = tensor<1x4x4x2xi8>
#plan = #tile.schedule<group = 0, loop = <splits = [4, 1, 1], dataflow = output>,
  loads = [<input = 0, band = 1, buffer = <space = act, extent = [1, 4, 2], dtype = i8>>]>
func.func @matmul(%x: !t) -> tensor<1x4x4x4xi8> {
  %y = nn.matmul %x, %x {schedule = #plan} : tensor<1x4x4x4xi8>
  func.return %y : tensor<1x4x4x4xi8>
}
// CHECK-LABEL: @matmul
// CHECK:       %[[IN:.*]] = tile.input %x
// CHECK:       tile.loop
// CHECK-NEXT:    %[[A:.*]] = tile.alloc
// CHECK-NEXT:    tile.copy %[[IN]] to %[[A]] for %matmul
// CHECK-NEXT:    tile.compute %matmul from %[[A]], %[[IN]] to %{{[0-9]+}} at %slab

// -----

// A constant that is data gets a buffer in DRAM.
!t = tensor<1x4x4x2xi8>
#plan = #tile.schedule<group = 0, band = 2, loop = <>, store = 2, buffer = <space = act, extent = [4, 4, 2], dtype = i8>,
  loads = [<input = 0, band = 2, buffer = <space = act, extent = [4, 4, 2], dtype = i8>>, <input = 1, band = 2, buffer = <space = act, extent = [4, 4, 2], dtype = i8>>]>
func.func @map(%x: !t) -> !t {
  %c = nn.constant dense<3> : !t
  %y = nn.map %x, %c { ^bb0(%a: f32, %b: f32): %s = arith.addf %a, %b : f32  nn.yield %s } {schedule = #plan} : !t
  func.return %y : !t
}
// CHECK-LABEL: @map
// CHECK:       %[[C:.*]] = tile.constant %c : !tile.buffer<space = dram
// CHECK:       %map = tile.layer
// CHECK:           arith.addf
// CHECK:       tile.copy %[[C]] to %[[LINES:.*]] for %map
// CHECK-NEXT:  tile.compute %map from %{{[0-9]+}}, %[[LINES]] to

// -----

// The table stays a constant.
!t = tensor<1x4x4x2xi8>
#plan = #tile.schedule<group = 0, band = 2, loop = <>, store = 2, buffer = <space = act, extent = [4, 4, 2], dtype = i8>,
  loads = [<input = 0, band = 2, buffer = <space = act, extent = [4, 4, 2], dtype = i8>>]>
func.func @lookup(%x: !t) -> !t {
  %table = nn.constant dense<7> : tensor<256xi8>
  %y = nn.lookup %x, %table {schedule = #plan} : !t
  func.return %y : !t
}
// CHECK-LABEL: @lookup
// CHECK-NOT:   tile.constant
// CHECK:       %lookup = tile.layer
// CHECK:         nn.lookup %{{[0-9]+}}, %table
// CHECK:       tile.compute %lookup from %{{[0-9]+}} to %{{[0-9]+}} band 2

// -----

// An op keeps its properties.
!t = tensor<1x4x4x2xi8>
#plan = #tile.schedule<group = 0, band = 2, loop = <>, store = 2, buffer = <space = act, extent = [4, 4, 2], dtype = i8>,
  loads = [<input = 0, band = 2, buffer = <space = act, extent = [4, 4, 2], dtype = i8>>]>
func.func @lrn(%x: !t) -> !t {
  %y = nn.lrn %x size 3 alpha 0.001 beta 0.75 bias 1.0 {schedule = #plan} : !t
  func.return %y : !t
}
// CHECK-LABEL: @lrn
// CHECK:       %lrn = tile.layer
// CHECK:         nn.lrn %{{[0-9]+}} size 3 alpha 0.001 beta 0.75 bias 1.0
// CHECK:       tile.compute %lrn from %{{[0-9]+}} to %{{[0-9]+}} band 2

// -----

// A slice `within` its input is a view of that.
!t = tensor<1x4x4x2xi8>
#plan = #tile.schedule<group = 0, band = 2, loop = <>, store = 2, within = 0,
  loads = [<input = 0, band = 2, buffer = <space = act, extent = [4, 4, 2], dtype = i8>>]>
func.func @move(%x: !t) -> tensor<1x4x4x1xi8> {
  %y = nn.move %x pieces [<operand = 0, axes = [0, 1, 2, 3], runs = [[1], [4], [4], [1 start 1]]>] {schedule = #plan} : tensor<1x4x4x1xi8>
  func.return %y : tensor<1x4x4x1xi8>
}
// CHECK-LABEL: @move
// CHECK:       %[[A:.*]] = tile.alloc : !tile.buffer<space = act
// CHECK-NEXT:  %[[SLICE:.*]] = tile.view %[[A]] origin [0, 0, -1]
// CHECK:       tile.compute %move from %[[A]] to %[[SLICE]]

// -----

// The loop's bounds are those of the result.
!t = tensor<1x4x4x2xi8>
#plan = #tile.schedule<group = 0, band = 2, loop = <>, store = 2, buffer = <space = act, extent = [2, 2, 8], dtype = i8>,
  loads = [<input = 0, band = 2, buffer = <space = act, extent = [4, 4, 2], dtype = i8>>]>
func.func @reshape(%x: !t) -> tensor<1x2x2x8xi8> {
  %y = nn.reshape %x {schedule = #plan} : tensor<1x2x2x8xi8>
  func.return %y : tensor<1x2x2x8xi8>
}
// CHECK-LABEL: @reshape
// CHECK:       %reshape = tile.layer
// CHECK{LITERAL}: tile.loop %slab in [[0, 2], [0, 2], [0, 8]]
// CHECK:       tile.compute %reshape from
