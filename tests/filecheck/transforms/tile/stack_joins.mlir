// RUN: npu-opt %s -p nn-stack-joins --split-input-file --check-results | filecheck %s
// RUN: npu-opt %s -p nn-stack-joins,tile-group --split-input-file --check-results | filecheck %s --check-prefix TILE
// RUN: npu-opt %s -p nn-stack-joins,tile-group,tile-to-npu,npu-to-bundles --split-input-file --check-results

// Pixels of 40 bytes are padded alike in a head and in the rows.
func.func @padded(%a: tensor<1x4x4x40xi8>, %b: tensor<1x2x3x40xi8>) -> tensor<1x1x13x40xi8> {
  %p = nn.pool %a kind max window [2, 2] : tensor<1x3x3x40xi8>
  %q = nn.pool %b kind max window [1, 2] : tensor<1x2x2x40xi8>
  %r = nn.reshape %p : tensor<1x1x9x40xi8>
  %s = nn.reshape %q : tensor<1x1x4x40xi8>
  %y = nn.move %r, %s pieces [<operand = 0, axes = [0, 1, 2, 3], runs = [[1], [1], [9], [40]]>, <operand = 1, axes = [0, 1, 2, 3], runs = [[1], [1], [4 at 9], [40]]>] : tensor<1x1x13x40xi8>
  func.return %y : tensor<1x1x13x40xi8>
}
// CHECK-LABEL: @padded
// CHECK-NOT:   nn.reshape
// CHECK:       %y = nn.stack %p, %q : tensor<1x1x13x40xi8>
// TILE-LABEL:  @padded
// TILE:        tile.output %{{.*}} then %{{.*}} : tensor<1x1x13x40xi8>

// -----

// The rows have no padding. The first head must lose its own, and the second has none.
func.func @thin(%a: tensor<1x3x4x40xi8>, %b: tensor<1x3x4x8xi8>) -> tensor<1x1x96x4xi8> {
  %p = nn.pool %a kind max window [2, 1] : tensor<1x2x4x40xi8>
  %q = nn.pool %b kind max window [2, 1] : tensor<1x2x4x8xi8>
  %r = nn.reshape %p : tensor<1x1x80x4xi8>
  %s = nn.reshape %q : tensor<1x1x16x4xi8>
  %y = nn.move %r, %s pieces [<operand = 0, axes = [0, 1, 2, 3], runs = [[1], [1], [80], [4]]>, <operand = 1, axes = [0, 1, 2, 3], runs = [[1], [1], [16 at 80], [4]]>] : tensor<1x1x96x4xi8>
  func.return %y : tensor<1x1x96x4xi8>
}
// CHECK-LABEL: @thin
// CHECK:       %[[ROWS:.*]] = nn.reshape %p : tensor<1x2x40x4xi8>
// CHECK:       %y = nn.stack %[[ROWS]], %q

// -----

// The second part would start in the middle of a beat.
func.func @misaligned(%a: tensor<1x2x5x4xi8>) -> tensor<1x1x9x4xi8> {
  %p = nn.pool %a kind max window [2, 1] : tensor<1x1x5x4xi8>
  %q = nn.pool %a kind max window [2, 2] : tensor<1x1x4x4xi8>
  %y = nn.move %p, %q pieces [<operand = 0, axes = [0, 1, 2, 3], runs = [[1], [1], [5], [4]]>, <operand = 1, axes = [0, 1, 2, 3], runs = [[1], [1], [4 at 5], [4]]>] : tensor<1x1x9x4xi8>
  func.return %y : tensor<1x1x9x4xi8>
}
// CHECK-LABEL: @misaligned
// CHECK:       %y = nn.move %p, %q

// -----

// Two parts fill a beat.
!part = tensor<1x2x2x16xi8>
func.func @wide(%x: tensor<1x3x2x16xi8>) -> tensor<1x2x2x272xi8> {
  %p0 = nn.pool %x kind max window [2, 1] : !part
  %p1 = nn.pool %x kind max window [2, 1] : !part
  %p2 = nn.pool %x kind max window [2, 1] : !part
  %p3 = nn.pool %x kind max window [2, 1] : !part
  %p4 = nn.pool %x kind max window [2, 1] : !part
  %p5 = nn.pool %x kind max window [2, 1] : !part
  %p6 = nn.pool %x kind max window [2, 1] : !part
  %p7 = nn.pool %x kind max window [2, 1] : !part
  %p8 = nn.pool %x kind max window [2, 1] : !part
  %p9 = nn.pool %x kind max window [2, 1] : !part
  %p10 = nn.pool %x kind max window [2, 1] : !part
  %p11 = nn.pool %x kind max window [2, 1] : !part
  %p12 = nn.pool %x kind max window [2, 1] : !part
  %p13 = nn.pool %x kind max window [2, 1] : !part
  %p14 = nn.pool %x kind max window [2, 1] : !part
  %p15 = nn.pool %x kind max window [2, 1] : !part
  %p16 = nn.pool %x kind max window [2, 1] : !part
  %y = nn.move %p0, %p1, %p2, %p3, %p4, %p5, %p6, %p7, %p8, %p9, %p10, %p11, %p12, %p13, %p14, %p15, %p16 pieces [<operand = 0, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [16]]>, <operand = 1, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [16 at 16]]>, <operand = 2, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [16 at 32]]>, <operand = 3, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [16 at 48]]>, <operand = 4, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [16 at 64]]>, <operand = 5, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [16 at 80]]>, <operand = 6, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [16 at 96]]>, <operand = 7, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [16 at 112]]>, <operand = 8, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [16 at 128]]>, <operand = 9, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [16 at 144]]>, <operand = 10, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [16 at 160]]>, <operand = 11, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [16 at 176]]>, <operand = 12, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [16 at 192]]>, <operand = 13, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [16 at 208]]>, <operand = 14, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [16 at 224]]>, <operand = 15, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [16 at 240]]>, <operand = 16, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [16 at 256]]>] : tensor<1x2x2x272xi8>
  func.return %y : tensor<1x2x2x272xi8>
}
// CHECK-LABEL: @wide
// CHECK:       %p1 = nn.pool
// CHECK-NEXT:  %[[PAIR:.*]] = nn.move %p0, %p1 {{.*}} : tensor<1x2x2x32xi8>
// CHECK:       %y = nn.stack %[[PAIR]], {{.*}}, %p16 channels
// TILE-LABEL:  @wide
// TILE:        %[[WHOLE:.*]] = tile.alloc : !tile.buffer<space = dram, extent = [2, 2, 272]
// TILE:        tile.alloc inside %[[WHOLE]] channel 256 : !tile.buffer<space = dram, extent = [2, 2, 16], dtype = i8, gap = 272>
