// RUN: npu-opt %s -p nn-legalize | filecheck %s

func.func @a_sum_along_the_first_axis(%x: tensor<5x3xf16>) -> tensor<1x3xf16> {
  %y = nn.map(%x) <body = [input(0), reduce_sum(0)], axis = 0> : tensor<1x3xf16>
  func.return %y : tensor<1x3xf16>
}
// CHECK-LABEL: @a_sum_along_the_first_axis(%x: tensor<1x1x5x3xf16>) -> tensor<1x1x1x3xf16>
// CHECK-NEXT: %0 = nn.map(%x) <body = [input(0), reduce_sum(0)], axis = 2> : tensor<1x1x1x3xf16>
// CHECK-NEXT: func.return %0

func.func @axes_merge_where_broadcasts_agree(%x: tensor<2x3x4x5x6xi8>, %s: tensor<2x1x1x5x1xi8>) -> tensor<2x3x4x5x6xi8> {
  %y = nn.map(%x, %s) <body = [input(0), input(1), mul(0, 1)]> : tensor<2x3x4x5x6xi8>
  func.return %y : tensor<2x3x4x5x6xi8>
}
// CHECK-LABEL: @axes_merge_where_broadcasts_agree(%x: tensor<2x12x5x6xi8>, %s: tensor<2x1x5x1xi8>) -> tensor<2x12x5x6xi8>
// CHECK-NEXT: %0 = nn.map(%x, %s) <body = [input(0), input(1), mul(0, 1)]> : tensor<2x12x5x6xi8>
// CHECK-NEXT: func.return %0

func.func @a_transposition_of_the_first_axis(%x: tensor<2x3x4x5xi8>) -> tensor<3x2x5x4xi8> {
  %y = nn.move(%x) <pieces = [<operand = 0, axes = [1, 0, 3, 2], runs = [[3], [2], [5], [4]]>]> : tensor<3x2x5x4xi8>
  func.return %y : tensor<3x2x5x4xi8>
}
// CHECK-LABEL: @a_transposition_of_the_first_axis(%x: tensor<1x2x3x20xi8>) -> tensor<6x5x4x1xi8>
// CHECK-NEXT{LITERAL}: %0 = nn.move(%x) <pieces = [<operand = 0, axes = [0, 2, 1, 3], runs = [[1], [3], [2], [20]]>]> : tensor<1x3x2x20xi8>
// CHECK-NEXT: %1 = nn.reshape(%0) <> : tensor<6x4x5x1xi8>
// CHECK-NEXT{LITERAL}: %2 = nn.move(%1) <pieces = [<operand = 0, axes = [0, 2, 1, 3], runs = [[6], [5], [4], [1]]>]> : tensor<6x5x4x1xi8>
// CHECK-NEXT: func.return %2

func.func @a_map_takes_the_stored_shape(%x: tensor<1x4x4x8xi8>) -> tensor<4x8xi8> {
  %pool = nn.pool(%x) <kind = max, window = <kernel = [2, 2], stride = [2, 2]>> : tensor<1x2x2x8xi8>
  %rows = nn.reshape(%pool) <> : tensor<4x8xi8>
  %y = nn.map(%rows) <body = [input(0), reduce_max(0), sub(0, 1)], axis = 1> : tensor<4x8xi8>
  func.return %y : tensor<4x8xi8>
}
// CHECK-LABEL: @a_map_takes_the_stored_shape(%x: tensor<1x4x4x8xi8>) -> tensor<1x2x2x8xi8>
// CHECK-NEXT: %pool = nn.pool(%x) <kind = max, window = <kernel = [2, 2], stride = [2, 2]>> : tensor<1x2x2x8xi8>
// CHECK-NEXT: %0 = nn.map(%pool) <body = [input(0), reduce_max(0), sub(0, 1)], axis = 3> : tensor<1x2x2x8xi8>
// CHECK-NEXT: func.return %0

func.func @each_result_has_its_own_op(%x: tensor<2xi8>) -> (tensor<2xi8>, tensor<2xi8>, tensor<2xi8>) {
  %known = nn.constant() <value = array<i8 [2] [1, 2]>> : tensor<2xi8>
  func.return %x, %x, %known : tensor<2xi8>, tensor<2xi8>, tensor<2xi8>
}
// CHECK-LABEL: @each_result_has_its_own_op(%x: tensor<1x1x1x2xi8>) -> (tensor<1x1x1x2xi8>, tensor<1x1x1x2xi8>, tensor<1x1x1x2xi8>)
// CHECK-NEXT: %0 = nn.constant() <value = array<i8 [1, 1, 1, 2] [1, 2]>> : tensor<1x1x1x2xi8>
// CHECK-NEXT{LITERAL}: %1 = nn.move(%x) <pieces = [<operand = 0, axes = [0, 1, 2, 3], runs = [[1], [1], [1], [2]]>]> : tensor<1x1x1x2xi8>
// CHECK-NEXT{LITERAL}: %2 = nn.move(%x) <pieces = [<operand = 0, axes = [0, 1, 2, 3], runs = [[1], [1], [1], [2]]>]> : tensor<1x1x1x2xi8>
// CHECK-NEXT{LITERAL}: %3 = nn.move(%0) <pieces = [<operand = 0, axes = [0, 1, 2, 3], runs = [[1], [1], [1], [2]]>]> : tensor<1x1x1x2xi8>
// CHECK-NEXT: func.return %1, %2, %3
