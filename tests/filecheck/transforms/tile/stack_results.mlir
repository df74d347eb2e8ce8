// RUN: npu-opt %s -p nn-stack-results --split-input-file --check-results | filecheck %s
// RUN: npu-opt %s -p nn-stack-results,tile-group --split-input-file --check-results | filecheck %s --check-prefix TILE
// RUN: npu-opt %s -p nn-stack-results,tile-group,tile-to-npu,npu-to-bundles --split-input-file --check-results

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
