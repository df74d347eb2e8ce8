// RUN: npu-opt %s -p nn-legalize | filecheck %s

func.func @a_sum_along_the_first_axis(%x: tensor<5x3xf16>) -> tensor<1x3xf16> {
  %y = nn.map %x axis 0 { ^bb0(%p: f32): %r = nn.reduce %p by add : f32  nn.yield %r } : tensor<1x3xf16>
  func.return %y : tensor<1x3xf16>
}
// CHECK-LABEL: @a_sum_along_the_first_axis(%x: tensor<1x1x5x3xf16>) -> tensor<1x1x1x3xf16>
// CHECK-NEXT: %0 = nn.map %x axis 2 {
// CHECK:        %2 = nn.reduce %1 by add
// CHECK:      } : tensor<1x1x1x3xf16>
// CHECK-NEXT: func.return %0

func.func @axes_merge_where_broadcasts_agree(%x: tensor<2x3x4x5x6xi8>, %s: tensor<2x1x1x5x1xi8>) -> tensor<2x3x4x5x6xi8> {
  %y = nn.map %x, %s { ^bb0(%p: f32, %q: f32): %r = arith.mulf %p, %q : f32  nn.yield %r } : tensor<2x3x4x5x6xi8>
  func.return %y : tensor<2x3x4x5x6xi8>
}
// CHECK-LABEL: @axes_merge_where_broadcasts_agree(%x: tensor<2x12x5x6xi8>, %s: tensor<2x1x5x1xi8>) -> tensor<2x12x5x6xi8>
// CHECK-NEXT: %0 = nn.map %x, %s {
// CHECK:        %3 = arith.mulf %1, %2
// CHECK:      } : tensor<2x12x5x6xi8>
// CHECK-NEXT: func.return %0

func.func @a_transposition_of_the_first_axis(%x: tensor<2x3x4x5xi8>) -> tensor<3x2x5x4xi8> {
  %y = nn.move %x pieces [<operand = 0, axes = [1, 0, 3, 2], runs = [[3], [2], [5], [4]]>] : tensor<3x2x5x4xi8>
  func.return %y : tensor<3x2x5x4xi8>
}
// CHECK-LABEL: @a_transposition_of_the_first_axis(%x: tensor<1x2x3x20xi8>) -> tensor<6x5x4x1xi8>
// CHECK-NEXT{LITERAL}: %0 = nn.move %x pieces [<operand = 0, axes = [0, 2, 1, 3], runs = [[1], [3], [2], [20]]>] : tensor<1x3x2x20xi8>
// CHECK-NEXT: %1 = nn.reshape %0 : tensor<6x4x5x1xi8>
// CHECK-NEXT{LITERAL}: %2 = nn.move %1 pieces [<operand = 0, axes = [0, 2, 1, 3], runs = [[6], [5], [4], [1]]>] : tensor<6x5x4x1xi8>
// CHECK-NEXT: func.return %2

func.func @a_map_takes_the_stored_shape(%x: tensor<1x4x4x8xi8>) -> tensor<4x8xi8> {
  %pool = nn.pool %x kind max window [2, 2] stride [2, 2] : tensor<1x2x2x8xi8>
  %rows = nn.reshape %pool : tensor<4x8xi8>
  %y = nn.map %rows axis 1 {
  ^bb0(%p: f32):
    %peak = nn.reduce %p by max : f32
    %r = arith.subf %p, %peak : f32
    nn.yield %r
  } : tensor<4x8xi8>
  func.return %y : tensor<4x8xi8>
}
// CHECK-LABEL: @a_map_takes_the_stored_shape(%x: tensor<1x4x4x8xi8>) -> tensor<1x2x2x8xi8>
// CHECK-NEXT: %pool = nn.pool %x kind max window [2, 2] stride [2, 2] : tensor<1x2x2x8xi8>
// CHECK-NEXT: %0 = nn.map %pool axis 3 {
// CHECK:        %2 = nn.reduce %1 by max
// CHECK-NEXT:   %3 = arith.subf %1, %2
// CHECK:      } : tensor<1x2x2x8xi8>
// CHECK-NEXT: func.return %0

func.func @each_result_has_its_own_op(%x: tensor<2xi8>) -> (tensor<2xi8>, tensor<2xi8>, tensor<2xi8>) {
  %known = nn.constant dense<[1, 2]> : tensor<2xi8>
  func.return %x, %x, %known : tensor<2xi8>, tensor<2xi8>, tensor<2xi8>
}
// CHECK-LABEL: @each_result_has_its_own_op(%x: tensor<1x1x1x2xi8>) -> (tensor<1x1x1x2xi8>, tensor<1x1x1x2xi8>, tensor<1x1x1x2xi8>)
// CHECK-NEXT{LITERAL}: %0 = nn.constant dense<[[[[1, 2]]]]> : tensor<1x1x1x2xi8>
// CHECK-NEXT{LITERAL}: %1 = nn.move %x pieces [<operand = 0, axes = [0, 1, 2, 3], runs = [[1], [1], [1], [2]]>] : tensor<1x1x1x2xi8>
// CHECK-NEXT{LITERAL}: %2 = nn.move %x pieces [<operand = 0, axes = [0, 1, 2, 3], runs = [[1], [1], [1], [2]]>] : tensor<1x1x1x2xi8>
// CHECK-NEXT{LITERAL}: %3 = nn.move %0 pieces [<operand = 0, axes = [0, 1, 2, 3], runs = [[1], [1], [1], [2]]>] : tensor<1x1x1x2xi8>
// CHECK-NEXT: func.return %1, %2, %3
