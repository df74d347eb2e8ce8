// RUN: npu-opt %s -p nn-hoist-over-joins | filecheck %s

func.func @column(%x: tensor<1x8x8x1xf32>) -> tensor<128x1xf32> {
  %weights = nn.constant dense<[[[[1.0]]], [[[2.0]]], [[[4.0]]], [[[8.0]]]]> : tensor<4x1x1x1xf32>
  %head = nn.conv %x, %weights : tensor<1x8x8x4xf32>
  %rows = nn.reshape %head : tensor<128x2xf32>
  %y = nn.move %rows pieces [<operand = 0, axes = [0, 1], runs = [[128], [1 start 1]]>] : tensor<128x1xf32>
  func.return %y : tensor<128x1xf32>
}
// CHECK-LABEL: @column
// CHECK-NEXT{LITERAL}: %weights = nn.constant dense<[[[[1.0]]], [[[2.0]]], [[[4.0]]], [[[8.0]]]]> : tensor<4x1x1x1xf32>
// CHECK-NEXT: %head = nn.conv %x, %weights : tensor<1x8x8x4xf32>
// CHECK-NEXT{LITERAL}: %0 = nn.move %head pieces [<operand = 0, axes = [0, 1, 2, 3], runs = [[1], [8], [8], [2 start 1 step 2]]>] : tensor<1x8x8x2xf32>
// CHECK-NEXT: %y = nn.reshape %0 : tensor<128x1xf32>
// CHECK-NEXT: func.return %y

func.func @two_classes(%x: tensor<1x8x8x1xf32>) -> tensor<128x2xf32> {
  %weights = nn.constant dense<[[[[1.0]]], [[[2.0]]], [[[4.0]]], [[[8.0]]]]> : tensor<4x1x1x1xf32>
  %head = nn.conv %x, %weights : tensor<1x8x8x4xf32> loc("logits"("head"))
  %rows = nn.reshape %head : tensor<128x2xf32>
  %y = nn.map %rows axis 1 {
  ^bb0(%p: f32):
    %peak = nn.reduce %p by max : f32
    %less = arith.subf %p, %peak : f32
    %power = math.exp %less : f32
    %total = nn.reduce %power by add : f32
    %r = arith.divf %power, %total : f32
    nn.yield %r
  } : tensor<128x2xf32> loc("softmax")
  func.return %y : tensor<128x2xf32>
}
// CHECK-LABEL: @two_classes
// CHECK-NEXT{LITERAL}: %0 = nn.constant dense<[[[[1.0]]], [[[-1.0]]], [[[4.0]]], [[[-4.0]]]]> : tensor<4x1x1x1xf32>
// CHECK-NEXT: %1 = nn.conv %x, %0 : tensor<1x8x8x4xf32> loc("head")
// CHECK-NEXT: %2 = nn.map %1 {
// CHECK:        %4 = math.exp %3
// CHECK-NEXT:   %5 = arith.constant 1.000000e+00
// CHECK-NEXT:   %6 = arith.addf %4, %5
// CHECK-NEXT:   %7 = arith.divf %5, %6
// CHECK:      } : tensor<1x8x8x4xf32> loc("softmax")
// CHECK-NEXT: %y = nn.reshape %2 : tensor<128x2xf32>
// CHECK-NEXT: func.return %y

func.func @head_by_head(%a: tensor<60x2xf32>, %b: tensor<4x2xf32>) -> tensor<64x2xf32> {
  %rows = nn.move %a, %b pieces [<operand = 0, axes = [0, 1], runs = [[60], [2]]>, <operand = 1, axes = [0, 1], runs = [[4 at 60], [2]]>] : tensor<64x2xf32>
  %y = nn.map %rows { ^bb0(%p: f32): %r = math.exp %p : f32  nn.yield %r } : tensor<64x2xf32>
  func.return %y : tensor<64x2xf32>
}
// CHECK-LABEL: @head_by_head
// CHECK-NEXT: %0 = nn.map %a {
// CHECK:        %2 = math.exp %1
// CHECK:      } : tensor<60x2xf32>
// CHECK-NEXT: %1 = nn.map %b {
// CHECK:        %3 = math.exp %2
// CHECK:      } : tensor<4x2xf32>
// CHECK-NEXT{LITERAL}: %y = nn.move %0, %1 pieces [<operand = 0, axes = [0, 1], runs = [[60], [2]]>, <operand = 1, axes = [0, 1], runs = [[4 at 60], [2]]>] : tensor<64x2xf32>
// CHECK-NEXT: func.return %y
