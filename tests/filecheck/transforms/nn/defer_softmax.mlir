// RUN: npu-opt %s -p nn-defer-softmax | filecheck %s

!scores = tensor<1x2x3x4xf32>
!values = tensor<1x2x5x4xf32>
!mixed = tensor<1x2x3x5xf32>

func.func @masked(%x: !scores, %mask: tensor<1x1x1x4xf32>, %v: !values) -> !mixed {
  %p = nn.map %x, %mask axis 3 {
  ^bb0(%a: f32, %m: f32):
    %s = arith.addf %a, %m : f32
    %top = nn.reduce %s by max : f32
    %below = arith.subf %s, %top : f32
    %e = math.exp %below : f32
    %sum = nn.reduce %e by add : f32
    %r = arith.divf %e, %sum : f32
    nn.yield %r
  } : !scores
  %y = nn.matmul %p, %v : !mixed
  func.return %y : !mixed
}
// CHECK-LABEL: @masked
// CHECK-NEXT: %[[LEVELLED:.*]] = nn.map %mask axis 3 {
// CHECK:      %[[E:.*]] = nn.map %x, %[[LEVELLED]] axis 3 {
// CHECK:        %[[POWER:.*]] = math.exp
// CHECK-NEXT:   nn.yield %[[POWER]]
// CHECK:      %[[WEIGHED:.*]] = nn.matmul %[[E]], %v scales
// CHECK:      %[[SUMS:.*]] = nn.conv %[[E]], {{.*}} : tensor<1x2x3x1xf32>
// CHECK-NEXT: %y = nn.map %[[WEIGHED]], %[[SUMS]] {
// CHECK:        arith.divf

func.func @probabilities_are_a_result(%x: !scores, %v: !values) -> (!scores, !mixed) {
  %p = nn.map %x axis 3 {
  ^bb0(%s: f32):
    %top = nn.reduce %s by max : f32
    %below = arith.subf %s, %top : f32
    %e = math.exp %below : f32
    %sum = nn.reduce %e by add : f32
    %r = arith.divf %e, %sum : f32
    nn.yield %r
  } : !scores
  %y = nn.matmul %p, %v : !mixed
  func.return %p, %y : !scores, !mixed
}
// CHECK-LABEL: @probabilities_are_a_result
// CHECK:        arith.divf
// CHECK:      %y = nn.matmul %p, %v :
// CHECK-NEXT: func.return
