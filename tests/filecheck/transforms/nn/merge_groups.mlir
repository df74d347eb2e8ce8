// RUN: npu-opt %s -p nn-merge-groups | filecheck %s

func.func @thin_groups(%x: tensor<1x8x8x4xf32>) -> tensor<1x8x8x2xf32> {
  %first_weights = nn.constant dense<[[[[1.0, 2.0]]], [[[3.0, 4.0]]], [[[5.0, 6.0]]], [[[7.0, 8.0]]]]> : tensor<4x1x1x2xf32>
  %first = nn.conv %x, %first_weights groups 2 : tensor<1x8x8x4xf32>
  %shuffled = nn.move %first pieces [<operand = 0, axes = [0, 1, 2, 3], runs = [[1], [8], [8], [2 step 2, 2 at 2 start 1 step 2]]>] : tensor<1x8x8x4xf32>
  %second_weights = nn.constant dense<[[[[1.0, 2.0]]], [[[3.0, 4.0]]]]> : tensor<2x1x1x2xf32>
  %second = nn.conv %shuffled, %second_weights groups 2 : tensor<1x8x8x2xf32>
  func.return %second : tensor<1x8x8x2xf32>
}
// CHECK-LABEL: @thin_groups
// CHECK-NEXT{LITERAL}: %0 = nn.constant dense<[[[[1.0, 2.0, 0.0, 0.0]]], [[[3.0, 4.0, 0.0, 0.0]]], [[[0.0, 0.0, 5.0, 6.0]]], [[[0.0, 0.0, 7.0, 8.0]]]]>
// CHECK-NEXT: %first = nn.conv %x, %0 macs 512 :
// CHECK: %second = nn.conv %shuffled, %second_weights groups 2 :
