// RUN: npu-opt %s -p nn-absorb-rounding | filecheck %s

!real = tensor<1x1x1x1xf32>
!halves = tensor<1x1x1x1xf32, #nn.format<quantization = <scale = 0.5>>>
!pair = tensor<1x1x1x2xf32, #nn.format<quantization = <scale = 0.5>>>

func.func @the_producer_rounds(%x: !real) -> !halves {
  %sum = nn.conv(%x) <weights = array<f32 [1, 1, 1, 1] [3.0]>> : !real
  %y = nn.map(%sum) <body = [input(0), constant(0.5), div(0, 1), round(2), constant(-128.0), max(3, 4), constant(127.0), min(5, 6), mul(7, 1)]> : !halves
  func.return %y : !halves
}
// CHECK-LABEL: @the_producer_rounds
// CHECK-NEXT: %y = nn.conv(%x) {{.*}}quantization = <scale = 0.5>
// CHECK-NEXT: func.return %y

func.func @narrower_limits_stay(%x: !real) -> !halves {
  %y = nn.map(%x) <body = [input(0), constant(0.5), div(0, 1), round(2), constant(-8.0), max(3, 4), constant(7.0), min(5, 6), mul(7, 1)]> : !halves
  func.return %y : !halves
}
// CHECK-LABEL: @narrower_limits_stay
// CHECK-NEXT: constant(-8.0)

func.func @rounding_climbs_through_a_join_to_an_input(%a: !halves, %b: !real) -> !pair {
  %both = nn.move(%a, %b) <pieces = [<operand = 0, axes = [0, 1, 2, 3], runs = [[1], [1], [1], [1]]>, <operand = 1, axes = [0, 1, 2, 3], runs = [[1], [1], [1], [1 at 1]]>]> : tensor<1x1x1x2xf32>
  %y = nn.map(%both) <body = [input(0)]> : !pair
  func.return %y : !pair
}
// CHECK-LABEL: @rounding_climbs_through_a_join_to_an_input
// CHECK-SAME: %b: tensor<1x1x1x1xf32, #nn.format<quantization = <scale = 0.5>>>
// CHECK-NEXT: %y = nn.move(%a, %b)
// CHECK-NEXT: func.return %y
