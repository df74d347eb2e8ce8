// RUN: npu-opt %s -p nn-cancel-layouts | filecheck %s

func.func @through_a_map(%x: tensor<1x3x4x2xf32>) -> tensor<1x3x4x2xf32> {
  %nchw = nn.move %x pieces [<operand = 0, axes = [0, 3, 1, 2], runs = [[1], [2], [3], [4]]>] : tensor<1x2x3x4xf32>
  %gain = nn.constant dense<[[[[2.0]], [[3.0]]]]> : tensor<1x2x1x1xf32>
  %map = nn.map %nchw, %gain axis 1 {
  ^bb0(%p: f32, %q: f32):
    %peak = nn.reduce %p by max : f32
    %times = arith.mulf %peak, %q : f32
    %r = arith.subf %p, %times : f32
    nn.yield %r
  } : tensor<1x2x3x4xf32>
  %y = nn.move %map pieces [<operand = 0, axes = [0, 2, 3, 1], runs = [[1], [3], [4], [2]]>] : tensor<1x3x4x2xf32>
  func.return %y : tensor<1x3x4x2xf32>
}
// CHECK-LABEL: @through_a_map
// CHECK-NEXT{LITERAL}: %0 = nn.constant dense<[[[[2.0, 3.0]]]]> : tensor<1x1x1x2xf32>
// CHECK-NEXT: %y = nn.map %x, %0 axis 3 {
// CHECK:        %3 = nn.reduce %1 by max
// CHECK-NEXT:   %4 = arith.mulf %3, %2
// CHECK-NEXT:   %5 = arith.subf %1, %4
// CHECK:      } : tensor<1x3x4x2xf32>
// CHECK-NEXT: func.return %y

func.func @through_a_reshape_and_a_slice(%x: tensor<3x4x2xf32>) -> tensor<5x2xf32> {
  %planes = nn.move %x pieces [<operand = 0, axes = [2, 0, 1], runs = [[2], [3], [4]]>] : tensor<2x3x4xf32>
  %rows = nn.reshape %planes : tensor<2x12xf32>
  %some = nn.move %rows pieces [<operand = 0, axes = [0, 1], runs = [[2], [5 start 1]]>] : tensor<2x5xf32>
  %y = nn.move %some pieces [<operand = 0, axes = [1, 0], runs = [[5], [2]]>] : tensor<5x2xf32>
  func.return %y : tensor<5x2xf32>
}
// CHECK-LABEL: @through_a_reshape_and_a_slice
// CHECK-NEXT: %0 = nn.reshape %x : tensor<12x2xf32>
// CHECK-NEXT{LITERAL}: %y = nn.move %0 pieces [<operand = 0, axes = [0, 1], runs = [[5 start 1], [2]]>] : tensor<5x2xf32>
// CHECK-NEXT: func.return %y

func.func @a_rounding_point_keeps_its_grid(%x: tensor<2x3xf32>) -> tensor<3x2xf32, #nn.format<quantization = <scale = 1.0>>> {
  %t = nn.move %x pieces [<operand = 0, axes = [1, 0], runs = [[3], [2]]>] : tensor<3x2xf32>
  %y = nn.map %t { ^bb0(%p: f32): %r = math.roundeven %p : f32  nn.yield %r } : tensor<3x2xf32, #nn.format<quantization = <scale = 1.0>>>
  func.return %y : tensor<3x2xf32, #nn.format<quantization = <scale = 1.0>>>
}
// CHECK-LABEL: @a_rounding_point_keeps_its_grid
// CHECK-NEXT: %0 = nn.map %x {
// CHECK:        %2 = math.roundeven %1
// CHECK:      } : tensor<2x3xf32, #nn.format<quantization = <scale = 1.0>>>
// CHECK-NEXT{LITERAL}: %y = nn.move %0 pieces [<operand = 0, axes = [1, 0], runs = [[3], [2]]>] : tensor<3x2xf32, #nn.format<quantization = <scale = 1.0>>>
// CHECK-NEXT: func.return %y
