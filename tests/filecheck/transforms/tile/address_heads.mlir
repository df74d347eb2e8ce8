// RUN: npu-opt %s -p nn-address-heads | filecheck %s

!tokens = tensor<1x1x80x64xi8>
!split = tensor<1x80x2x32xi8>
!heads = tensor<1x2x80x32xi8>
!scores = tensor<1x2x80x80xi8>

func.func @queries_and_keys(%x: !tokens) -> !scores {
  %split = nn.reshape %x : !split
  %heads = nn.move %split pieces [<operand = 0, axes = [0, 2, 1, 3], runs = [[1], [2], [80], [32]]>] : !heads
  %y = nn.matmul %heads, %heads : !scores
  func.return %y : !scores
}
// CHECK-LABEL: @queries_and_keys
// CHECK-NEXT: %y = nn.matmul %x, %x : tensor<1x2x80x80xi8>

func.func @values(%p: !scores, %x: !tokens) -> !heads {
  %split = nn.reshape %x : !split
  %v = nn.move %split pieces [<operand = 0, axes = [0, 2, 3, 1], runs = [[1], [2], [32], [80]]>] : tensor<1x2x32x80xi8>
  %y = nn.matmul %p, %v : !heads
  func.return %y : !heads
}
// CHECK-LABEL: @values
// CHECK-NEXT: %[[IDENTITY:.*]] = nn.constant
// CHECK:      %v = nn.matmul %[[IDENTITY]], %x : tensor<1x2x32x80xi8>
// CHECK-NEXT: %y = nn.matmul %p, %v :

func.func @merged(%x: !heads) -> tensor<1x1x80x1xi8> {
  %split = nn.move %x pieces [<operand = 0, axes = [0, 2, 1, 3], runs = [[1], [80], [2], [32]]>] : !split
  %tokens = nn.reshape %split : !tokens
  %weights = nn.constant dense<1> : tensor<1x1x1x64xi8>
  %y = nn.conv %tokens, %weights : tensor<1x1x80x1xi8>
  func.return %y : tensor<1x1x80x1xi8>
}
// CHECK-LABEL: @merged
// CHECK:      tensor<1x2x1x32xi8>
// CHECK-NEXT: %y = nn.conv %x,
