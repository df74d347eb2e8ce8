// RUN: npu-opt %s -p nn-tabulate-exponentials | filecheck %s

!scores = tensor<1x1x2x4xf16>
!powers = tensor<1x1x2x4xi8, #nn.format<quantization = <scale = 0.003937008, zero_point = -127>>>

func.func @with_a_constant_mask(%x: !scores) -> !powers {
  %mask = nn.constant dense<[[[[0.0, 0.0, -1.0, -1.0e+30]]]]> : tensor<1x1x1x4xf32>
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
// CHECK-NEXT: %e = nn.map %x, %[[MASK]] axis 3
// CHECK:        by add : f16
// CHECK-NEXT:   by max : f16
// CHECK-NEXT:   by sub : f16
// CHECK-NEXT:   arith.constant 40.767
// CHECK-NEXT:   by convert zero_points [0, -128] : i8
// CHECK-NEXT:   by lookup table

!codes = tensor<1x1x2x4xi8, #nn.format<quantization = <scale = 0.125>>>

func.func @of_int8_scores(%x: !codes) -> !powers {
  %mask = nn.constant dense<[[[[0.0, 0.0, -1.0, -1.0e+30]]]]> : tensor<1x1x1x4xf32>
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
// CHECK-LABEL: @of_int8_scores
// CHECK-NEXT: nn.constant dense<{{.*}}0, 0, -4, -128{{.*}}> : tensor<1x1x1x4xi8>
// CHECK:        by add : i8
// CHECK-NEXT:   by add : i8
// CHECK-NEXT:   by max : i8
// CHECK-NEXT:   by distance : i8
// CHECK-NEXT:   by lookup table
