// RUN: npu-opt %s -p nn-tabulate-exponentials | filecheck %s

!heads = tensor<1x1x4x8xi8>
!scores = tensor<1x1x4x4xf16>
!codes = tensor<1x1x4x4xi8, #nn.format<quantization = <scale = 0.125>>>
!powers = tensor<1x1x4x4xi8, #nn.format<quantization = <scale = 0.003937008, zero_point = -127>>>

func.func @with_a_constant_mask(%q: !heads, %k: !heads) -> !powers {
  %mask = nn.constant dense<[[[[0.0, 0.0, -1.0, -1.0e+30]]]]> : tensor<1x1x1x4xf32>
  %x = nn.matmul %q, %k : !scores
  %e = nn.map %x, %mask axis 3 {
  ^bb0(%a: f32, %m: f32):
    %s = arith.addf %a, %m : f32
    %top = nn.reduce %s by max : f32
    %below = arith.subf %s, %top : f32
    %r = math.exp %below : f32
    nn.yield %r
  } : !powers
  func.return %e : !powers
}
// CHECK-LABEL: @with_a_constant_mask
// CHECK-NEXT: %[[MASK:.*]] = nn.constant {{.*}} : tensor<1x1x1x4xf16>
// CHECK-NEXT: %[[X:.*]] = nn.matmul %q, %k residual %[[MASK]]
// CHECK-NEXT: %e = nn.map %[[X]] axis 3
// CHECK:        by max : f16
// CHECK-NEXT:   by sub : f16
// CHECK-NEXT:   arith.constant 40.767
// CHECK-NEXT:   by convert zero_points [0, -128] : i8
// CHECK-NEXT:   by lookup table

func.func @of_int8_scores(%x: !codes) -> !powers {
  %e = nn.map %x axis 3 {
  ^bb0(%a: f32):
    %top = nn.reduce %a by max : f32
    %below = arith.subf %a, %top : f32
    %r = math.exp %below : f32
    nn.yield %r
  } : !powers
  func.return %e : !powers
}
// CHECK-LABEL: @of_int8_scores
// CHECK:        by max : i8
// CHECK-NEXT:   by distance : i8
// CHECK-NEXT:   by lookup table
