// RUN: npu-opt %s -p nn-absorb-rounding | filecheck %s

!real = tensor<1x1x1x1xf32>
!halves = tensor<1x1x1x1xf32, #nn.format<quantization = <scale = 0.5>>>
!pair = tensor<1x1x1x2xf32, #nn.format<quantization = <scale = 0.5>>>

func.func @the_producer_rounds(%x: !real) -> !halves {
  %weights = nn.constant dense<3.0> : tensor<1x1x1x1xf32>
  %sum = nn.conv %x, %weights : !real
  %y = nn.map %sum {
  ^bb0(%p: f32):
    %half = arith.constant 0.5 : f32
    %ratio = arith.divf %p, %half : f32
    %whole = math.roundeven %ratio : f32
    %low = arith.constant -128.0 : f32
    %raised = arith.maximumf %whole, %low : f32
    %high = arith.constant 127.0 : f32
    %capped = arith.minimumf %raised, %high : f32
    %r = arith.mulf %capped, %half : f32
    nn.yield %r
  } : !halves
  func.return %y : !halves
}
// CHECK-LABEL: @the_producer_rounds
// CHECK-NEXT: nn.constant
// CHECK-NEXT: %y = nn.conv %x, {{.*}}quantization = <scale = 0.5>
// CHECK-NEXT: func.return %y

func.func @narrower_limits_stay(%x: !real) -> !halves {
  %y = nn.map %x {
  ^bb0(%p: f32):
    %half = arith.constant 0.5 : f32
    %ratio = arith.divf %p, %half : f32
    %whole = math.roundeven %ratio : f32
    %low = arith.constant -8.0 : f32
    %raised = arith.maximumf %whole, %low : f32
    %high = arith.constant 7.0 : f32
    %capped = arith.minimumf %raised, %high : f32
    %r = arith.mulf %capped, %half : f32
    nn.yield %r
  } : !halves
  func.return %y : !halves
}
// CHECK-LABEL: @narrower_limits_stay
// CHECK-NEXT: %y = nn.map %x
// CHECK:        arith.constant -8.0

func.func @rounding_climbs_through_a_join_to_an_input(%a: !halves, %b: !real) -> !pair {
  %both = nn.move %a, %b pieces [<operand = 0, axes = [0, 1, 2, 3], runs = [[1], [1], [1], [1]]>, <operand = 1, axes = [0, 1, 2, 3], runs = [[1], [1], [1], [1 at 1]]>] : tensor<1x1x1x2xf32>
  %y = nn.map %both { ^bb0(%p: f32): nn.yield %p } : !pair
  func.return %y : !pair
}
// CHECK-LABEL: @rounding_climbs_through_a_join_to_an_input
// CHECK-SAME: %b: tensor<1x1x1x1xf32, #nn.format<quantization = <scale = 0.5>>>
// CHECK-NOT: nn.map
// CHECK:      %y = nn.move %a, %b
// CHECK-NOT: nn.map
// CHECK:      func.return %y
