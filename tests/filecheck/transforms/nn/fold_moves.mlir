// RUN: npu-opt %s -p nn-fold-moves | filecheck %s

func.func @padding(%x: tensor<1x2x2x1xf32>) -> (tensor<1x2x2x1xf32>, tensor<1x2x2x1xf32>, tensor<1x2x2x1xf32>) {
  %padded = nn.move %x pieces [<operand = 0, axes = [0, 1, 2, 3], runs = [[1], [2 at 1], [2], [1]]>] : tensor<1x3x3x1xf32>
  %weights = nn.constant dense<[[[[1.0], [2.0]], [[3.0], [4.0]]]]> : tensor<1x2x2x1xf32>
  %conv = nn.conv %padded, %weights : tensor<1x2x2x1xf32>
  %mean = nn.pool %padded kind mean window [2, 2] : tensor<1x2x2x1xf32>
  %max = nn.pool %padded kind max window [2, 2] : tensor<1x2x2x1xf32>
  func.return %conv, %mean, %max : tensor<1x2x2x1xf32>, tensor<1x2x2x1xf32>, tensor<1x2x2x1xf32>
}
// CHECK-LABEL: @padding
// CHECK-NEXT{LITERAL}: %padded = nn.move %x pieces [<operand = 0, axes = [0, 1, 2, 3], runs = [[1], [2 at 1], [2], [1]]>]
// CHECK-NEXT{LITERAL}: %0 = nn.constant dense<[[[[1.0], [2.0]], [[3.0], [4.0]]]]>
// CHECK-NEXT: %conv = nn.conv %x, %0 pad [1, 0] :
// CHECK-NEXT: %mean = nn.pool %x kind sum window [2, 2] pad [1, 0] scaling [0.25, 1.0] :
// CHECK-NEXT: %max = nn.pool %padded kind max window [2, 2] :
// CHECK-NEXT: func.return %conv, %mean, %max

func.func @channels(%x: tensor<1x2x2x3xf32>) -> tensor<1x2x2x2xf32> {
  %picked = nn.move %x pieces [<operand = 0, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [2 start 2 step -2]]>] : tensor<1x2x2x2xf32>
  %weights = nn.constant dense<[[[[1.0, 2.0]]], [[[3.0, 4.0]]]]> : tensor<2x1x1x2xf32>
  %conv = nn.conv %picked, %weights : tensor<1x2x2x2xf32>
  %y = nn.move %conv pieces [<operand = 0, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [1 at 1]]>] : tensor<1x2x2x2xf32>
  func.return %y : tensor<1x2x2x2xf32>
}
// CHECK-LABEL: @channels
// CHECK-NEXT{LITERAL}: %0 = nn.constant dense<[[[[0.0, 0.0, 0.0]]], [[[2.0, 0.0, 1.0]]]]>
// CHECK-NEXT: %y = nn.conv %x, %0 macs 8 :
// CHECK-NEXT: func.return %y

func.func @a_slice_that_saves_passes(%x: tensor<1x2x2x64xf32>) -> tensor<1x2x2x1xf32> {
  %picked = nn.move %x pieces [<operand = 0, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [1]]>] : tensor<1x2x2x1xf32>
  %weights = nn.constant dense<2.0> : tensor<1x1x1x1xf32>
  %y = nn.conv %picked, %weights : tensor<1x2x2x1xf32>
  func.return %y : tensor<1x2x2x1xf32>
}
// CHECK-LABEL: @a_slice_that_saves_passes
// CHECK-NEXT{LITERAL}: %picked = nn.move %x pieces [<operand = 0, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [1]]>]
// CHECK-NEXT{LITERAL}: %weights = nn.constant dense<[[[[2.0]]]]>
// CHECK-NEXT: %y = nn.conv %picked, %weights :
// CHECK-NEXT: func.return %y

func.func @flatten(%x: tensor<1x1x3x2xf32>) -> tensor<1x1x1x1xf32> {
  %image = nn.map %x { ^bb0(%p: f32): %r = math.exp %p : f32  nn.yield %r } : tensor<1x1x3x2xf32>
  %nchw = nn.move %image pieces [<operand = 0, axes = [0, 3, 1, 2], runs = [[1], [2], [1], [3]]>] : tensor<1x2x1x3xf32>
  %flat = nn.reshape %nchw : tensor<1x1x1x6xf32>
  %weights = nn.constant dense<[[[[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]]]]> : tensor<1x1x1x6xf32>
  %y = nn.conv %flat, %weights : tensor<1x1x1x1xf32>
  func.return %y : tensor<1x1x1x1xf32>
}
// CHECK-LABEL: @flatten
// CHECK-NEXT: %image = nn.map %x {
// CHECK:        %r = math.exp %p
// CHECK:      }
// CHECK-NEXT{LITERAL}: %0 = nn.constant dense<[[[[1.0, 4.0], [2.0, 5.0], [3.0, 6.0]]]]>
// CHECK-NEXT: %y = nn.conv %image, %0 :
// CHECK-NEXT: func.return %y
