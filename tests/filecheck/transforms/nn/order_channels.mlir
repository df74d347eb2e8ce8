// RUN: npu-opt %s -p nn-order-channels | filecheck %s

func.func @gathers_become_slices(%x: tensor<1x2x2x1xf32>) -> (tensor<1x2x2x2xf32>, tensor<1x2x2x2xf32>) {
  %dense_weights = nn.constant dense<[[[[1.0]]], [[[2.0]]], [[[3.0]]], [[[4.0]]]]> : tensor<4x1x1x1xf32>
  %dense = nn.conv %x, %dense_weights : tensor<1x2x2x4xf32>
  %depthwise_weights = nn.constant dense<[[[[5.0]]], [[[6.0]]], [[[7.0]]], [[[8.0]]]]> : tensor<4x1x1x1xf32>
  %depthwise = nn.conv %dense, %depthwise_weights groups 4 : tensor<1x2x2x4xf32>
  %even = nn.move %depthwise pieces [<operand = 0, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [2 step 2]]>] : tensor<1x2x2x2xf32>
  %odd = nn.move %depthwise pieces [<operand = 0, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [2 start 1 step 2]]>] : tensor<1x2x2x2xf32>
  func.return %even, %odd : tensor<1x2x2x2xf32>, tensor<1x2x2x2xf32>
}
// CHECK-LABEL: @gathers_become_slices
// CHECK-NEXT{LITERAL}: %0 = nn.constant dense<[[[[2.0]]], [[[4.0]]], [[[1.0]]], [[[3.0]]]]>
// CHECK-NEXT: %dense = nn.conv %x, %0 :
// CHECK-NEXT{LITERAL}: %1 = nn.constant dense<[[[[6.0]]], [[[8.0]]], [[[5.0]]], [[[7.0]]]]>
// CHECK-NEXT: %depthwise = nn.conv %dense, %1 groups 4 :
// CHECK-NEXT{LITERAL}: %even = nn.move %depthwise pieces [<operand = 0, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [2 start 2]]>]
// CHECK-NEXT{LITERAL}: %odd = nn.move %depthwise pieces [<operand = 0, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [2]]>]
// CHECK-NEXT: func.return %even, %odd

func.func @an_interleaving_becomes_a_join(%a: tensor<1x2x2x2xf32>, %b: tensor<1x2x2x2xf32>) -> tensor<1x2x2x1xf32> {
  %mixed = nn.move %a, %b pieces [<operand = 0, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [1, 1 at 2 start 1]]>, <operand = 1, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [1 at 1, 1 at 3 start 1]]>] : tensor<1x2x2x4xf32>
  %weights = nn.constant dense<[[[[1.0, 2.0, 3.0, 4.0]]]]> : tensor<1x1x1x4xf32>
  %y = nn.conv %mixed, %weights : tensor<1x2x2x1xf32>
  func.return %y : tensor<1x2x2x1xf32>
}
// CHECK-LABEL: @an_interleaving_becomes_a_join
// CHECK-NEXT{LITERAL}: %mixed = nn.move %a, %b pieces [<operand = 0, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [2]]>, <operand = 1, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [2 at 2]]>]
// CHECK-NEXT{LITERAL}: %0 = nn.constant dense<[[[[1.0, 3.0, 2.0, 4.0]]]]>
// CHECK-NEXT: %y = nn.conv %mixed, %0 :
// CHECK-NEXT: func.return %y

func.func @a_result_keeps_its_order(%x: tensor<1x2x2x1xf32>) -> (tensor<1x2x2x4xf32>, tensor<1x2x2x2xf32>) {
  %weights = nn.constant dense<[[[[1.0]]], [[[2.0]]], [[[3.0]]], [[[4.0]]]]> : tensor<4x1x1x1xf32>
  %dense = nn.conv %x, %weights : tensor<1x2x2x4xf32>
  %even = nn.move %dense pieces [<operand = 0, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [2 step 2]]>] : tensor<1x2x2x2xf32>
  func.return %dense, %even : tensor<1x2x2x4xf32>, tensor<1x2x2x2xf32>
}
// CHECK-LABEL: @a_result_keeps_its_order
// CHECK-NEXT{LITERAL}: %weights = nn.constant dense<[[[[1.0]]], [[[2.0]]], [[[3.0]]], [[[4.0]]]]>
// CHECK-NEXT: %dense = nn.conv %x, %weights :
// CHECK-NEXT{LITERAL}: %even = nn.move %dense pieces [<operand = 0, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [2 step 2]]>]
// CHECK-NEXT: func.return %dense, %even
