// RUN: npu-opt %s -p nn-trace-moves | filecheck %s

func.func @channel_shuffle(%x: tensor<1x6x5xf32>) -> tensor<1x6x5xf32> {
  %groups = nn.reshape %x : tensor<2x3x5xf32>
  %mixed = nn.move %groups pieces [<operand = 0, axes = [1, 0, 2], runs = [[3], [2], [5]]>] : tensor<3x2x5xf32> loc("shuffle")
  %y = nn.reshape %mixed : tensor<1x6x5xf32>
  func.return %y : tensor<1x6x5xf32>
}
// CHECK-LABEL: @channel_shuffle
// CHECK-NEXT{LITERAL}: %y = nn.move %x pieces [<operand = 0, axes = [0, 1, 2], runs = [[1], [2 step 3, 2 at 2 start 1 step 3, 2 at 4 start 2 step 3], [5]]>]
// CHECK-SAME: loc("shuffle")
// CHECK-NEXT: func.return %y

func.func @axes_that_mix(%x: tensor<2x6xf32>) -> tensor<2x6xf32> {
  %split = nn.reshape %x : tensor<2x2x3xf32>
  %mixed = nn.move %split pieces [<operand = 0, axes = [1, 0, 2], runs = [[2], [2], [3]]>] : tensor<2x2x3xf32>
  %y = nn.reshape %mixed : tensor<2x6xf32>
  func.return %y : tensor<2x6xf32>
}
// CHECK-LABEL: @axes_that_mix
// CHECK-NEXT: %split = nn.reshape %x
// CHECK-NEXT{LITERAL}: %mixed = nn.move %split pieces [<operand = 0, axes = [1, 0, 2], runs = [[2], [2], [3]]>]
// CHECK-NEXT: %y = nn.reshape %mixed
// CHECK-NEXT: func.return %y
