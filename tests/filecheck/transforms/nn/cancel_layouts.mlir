// RUN: npu-opt %s -p nn-cancel-layouts | filecheck %s

func.func @through_a_map(%x: tensor<1x3x4x2xf32>) -> tensor<1x3x4x2xf32> {
  %nchw = nn.move(%x) <pieces = [<operand = 0, axes = [0, 3, 1, 2], runs = [[1], [2], [3], [4]]>]> : tensor<1x2x3x4xf32>
  %gain = nn.constant() <value = array<f32 [1, 2, 1, 1] [2.0, 3.0]>> : tensor<1x2x1x1xf32>
  %map = nn.map(%nchw, %gain) <body = [input(0), reduce_max(0), input(1), mul(1, 2), sub(0, 3)], axis = 1> : tensor<1x2x3x4xf32>
  %y = nn.move(%map) <pieces = [<operand = 0, axes = [0, 2, 3, 1], runs = [[1], [3], [4], [2]]>]> : tensor<1x3x4x2xf32>
  func.return %y : tensor<1x3x4x2xf32>
}
// CHECK-LABEL: @through_a_map
// CHECK-NEXT: %0 = nn.constant() <value = array<f32 [1, 1, 1, 2] [2.0, 3.0]>> : tensor<1x1x1x2xf32>
// CHECK-NEXT: %y = nn.map(%x, %0) <body = [input(0), reduce_max(0), input(1), mul(1, 2), sub(0, 3)], axis = 3> : tensor<1x3x4x2xf32>
// CHECK-NEXT: func.return %y

func.func @through_a_reshape_and_a_slice(%x: tensor<3x4x2xf32>) -> tensor<5x2xf32> {
  %planes = nn.move(%x) <pieces = [<operand = 0, axes = [2, 0, 1], runs = [[2], [3], [4]]>]> : tensor<2x3x4xf32>
  %rows = nn.reshape(%planes) <> : tensor<2x12xf32>
  %some = nn.move(%rows) <pieces = [<operand = 0, axes = [0, 1], runs = [[2], [5 start 1]]>]> : tensor<2x5xf32>
  %y = nn.move(%some) <pieces = [<operand = 0, axes = [1, 0], runs = [[5], [2]]>]> : tensor<5x2xf32>
  func.return %y : tensor<5x2xf32>
}
// CHECK-LABEL: @through_a_reshape_and_a_slice
// CHECK-NEXT: %0 = nn.reshape(%x) <> : tensor<12x2xf32>
// CHECK-NEXT{LITERAL}: %y = nn.move(%0) <pieces = [<operand = 0, axes = [0, 1], runs = [[5 start 1], [2]]>]> : tensor<5x2xf32>
// CHECK-NEXT: func.return %y

func.func @a_rounding_point_keeps_its_grid(%x: tensor<2x3xf32>) -> tensor<3x2xf32, #nn.format<quantization = <scale = 1.0>>> {
  %t = nn.move(%x) <pieces = [<operand = 0, axes = [1, 0], runs = [[3], [2]]>]> : tensor<3x2xf32>
  %y = nn.map(%t) <body = [input(0), round(0)]> : tensor<3x2xf32, #nn.format<quantization = <scale = 1.0>>>
  func.return %y : tensor<3x2xf32, #nn.format<quantization = <scale = 1.0>>>
}
// CHECK-LABEL: @a_rounding_point_keeps_its_grid
// CHECK-NEXT: %0 = nn.map(%x) <body = [input(0), round(0)]> : tensor<2x3xf32, #nn.format<quantization = <scale = 1.0>>>
// CHECK-NEXT{LITERAL}: %y = nn.move(%0) <pieces = [<operand = 0, axes = [1, 0], runs = [[3], [2]]>]> : tensor<3x2xf32, #nn.format<quantization = <scale = 1.0>>>
// CHECK-NEXT: func.return %y
