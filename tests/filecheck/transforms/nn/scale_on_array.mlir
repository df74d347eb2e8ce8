// RUN: npu-opt %s -p nn-scale-on-array | filecheck %s

!image = tensor<1x16x16x16xf32>

func.func @a_sum_before_a_pool(%a: !image, %b: !image) -> !image {
  %sum = nn.map %a, %b {
  ^bb0(%p: f32, %q: f32):
    %less = arith.subf %p, %q : f32
    %zero = arith.constant 0.0 : f32
    %r = arith.maximumf %less, %zero : f32
    nn.yield %r
  } : !image loc(fused["sub", "relu"])
  %y = nn.pool %sum kind max window [2, 2] : !image
  func.return %y : !image
}
// CHECK-LABEL: @a_sum_before_a_pool
// CHECK-NEXT{LITERAL}: %0 = nn.constant dense<[[[[1.0]]], [[[1.0]]],
// CHECK:      : tensor<16x1x1x1xf32>
// CHECK-NEXT: %sum = nn.conv %a, %0 residual %b groups 16 clamp [0.0, inf] macs 0 scaling [1.0, -1.0, 1.0] : {{.*}} loc(fused["sub", "relu"])
// CHECK-NEXT: %y = nn.pool %sum kind max window [2, 2] :
// CHECK-NEXT: func.return %y

func.func @a_result_keeps_its_precision(%a: !image, %b: !image) -> !image {
  %y = nn.map %a, %b { ^bb0(%p: f32, %q: f32): %r = arith.addf %p, %q : f32  nn.yield %r } : !image
  func.return %y : !image
}
// CHECK-LABEL: @a_result_keeps_its_precision
// CHECK-NEXT: %y = nn.map %a, %b {
// CHECK:        %r = arith.addf %p, %q
// CHECK:      }
// CHECK-NEXT: func.return %y
