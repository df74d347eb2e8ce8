// RUN: npu-opt %s -p nn-decode-in-place | filecheck %s

// The sum of two columns of joined rows becomes that of two channels of each head.
func.func @two_heads(%a: tensor<1x8x8x2xf32>, %b: tensor<1x2x2x2xf32>) -> tensor<1x68x1xf32> {
  %p = nn.reshape %a : tensor<1x64x2xf32>
  %q = nn.reshape %b : tensor<1x4x2xf32>
  %rows = nn.move %p, %q pieces [<operand = 0, axes = [0, 1, 2], runs = [[1], [64], [2]]>, <operand = 1, axes = [0, 1, 2], runs = [[1], [4 at 64], [2]]>] : tensor<1x68x2xf32>
  %left = nn.move %rows pieces [<operand = 0, axes = [0, 1, 2], runs = [[1], [68], [1]]>] : tensor<1x68x1xf32>
  %right = nn.move %rows pieces [<operand = 0, axes = [0, 1, 2], runs = [[1], [68], [1 start 1]]>] : tensor<1x68x1xf32>
  %y = nn.map %left, %right {
  ^bb0(%l: f32, %r: f32):
    %sum = arith.addf %l, %r : f32
    nn.yield %sum
  } : tensor<1x68x1xf32>
  func.return %y : tensor<1x68x1xf32>
}
// CHECK-LABEL: @two_heads
// CHECK:       %[[LEFT:.*]] = nn.move %a {{.*}}[8], [8], [1]]
// CHECK-NEXT:  %[[RIGHT:.*]] = nn.move %a {{.*}}[8], [8], [1 start 1]]
// CHECK-NEXT:  nn.map %[[LEFT]], %[[RIGHT]]
// CHECK:       } : tensor<1x8x8x1xf32>
// CHECK:       } : tensor<1x2x2x1xf32>
// CHECK:       %[[Y:.*]] = nn.move {{.*}}[4 at 64]{{.*}} : tensor<1x68x1xf32>
// CHECK-NEXT:  func.return %[[Y]]

// Neighbouring pixels meet, so this stays.
func.func @differences(%a: tensor<1x8x8x2xf32>) -> tensor<1x63x2xf32> {
  %rows = nn.reshape %a : tensor<1x64x2xf32>
  %left = nn.move %rows pieces [<operand = 0, axes = [0, 1, 2], runs = [[1], [63], [2]]>] : tensor<1x63x2xf32>
  %right = nn.move %rows pieces [<operand = 0, axes = [0, 1, 2], runs = [[1], [63 start 1], [2]]>] : tensor<1x63x2xf32>
  %y = nn.map %left, %right {
  ^bb0(%l: f32, %r: f32):
    %step = arith.subf %l, %r : f32
    nn.yield %step
  } : tensor<1x63x2xf32>
  func.return %y : tensor<1x63x2xf32>
}
// CHECK-LABEL: @differences
// CHECK-NEXT:  %rows = nn.reshape %a
// CHECK:       } : tensor<1x63x2xf32>
// CHECK-NEXT:  func.return %y

// Two softmaxes of three bins in each pixel, each weighed by 0, 1 and 2.
func.func @distances(%a: tensor<1x8x8x6xf32>) -> tensor<1x64x2x1xf32> {
  %bins = nn.reshape %a : tensor<1x64x2x3xf32>
  %odds = nn.map %bins axis 3 {
  ^bb0(%p: f32):
    %peak = nn.reduce %p by max : f32
    %less = arith.subf %p, %peak : f32
    %power = math.exp %less : f32
    %total = nn.reduce %power by add : f32
    %r = arith.divf %power, %total : f32
    nn.yield %r
  } : tensor<1x64x2x3xf32>
  %weights = nn.constant dense<[[[[0.0, 1.0, 2.0]]]]> : tensor<1x1x1x3xf32>
  %y = nn.conv %odds, %weights : tensor<1x64x2x1xf32>
  func.return %y : tensor<1x64x2x1xf32>
}
// CHECK-LABEL: @distances
// CHECK:       nn.pool {{.*}}kind max window [1, 3] stride [1, 3] : tensor<1x8x8x2xf32>
// CHECK:       nn.conv {{.*}}residual{{.*}} : tensor<1x8x8x6xf32>
// CHECK:       math.exp
// CHECK:       nn.conv {{.*}} : tensor<1x8x8x4xf32>
// CHECK:       arith.divf
// CHECK:       } : tensor<1x8x8x2xf32>
