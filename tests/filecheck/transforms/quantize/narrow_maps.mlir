// RUN: npu-opt %s -p nn-narrow-maps | filecheck %s

// The gate takes all three scales, once for each channel. Each pixel is then one conversion.
!x = tensor<1x4x4x8xi8, #nn.format<quantization = <scale = 0.5, zero_point = 3>>>
!gate = tensor<1x1x1x8xi8, #nn.format<quantization = <scale = 0.00390625, zero_point = -128>>>
!y = tensor<1x4x4x8xi8, #nn.format<quantization = <scale = 0.25>>>
func.func @main(%x: !x, %gate: !gate) -> !y {
  %y = nn.map %x, %gate {
  ^bb0(%a: f32, %b: f32):
    %r = arith.mulf %a, %b : f32
    nn.yield %r
  } : !y
  func.return %y : !y
}

// CHECK:      nn.map %x, %gate scaling [2.0, 256.0, 4.0] {
// CHECK:      arith.constant 7.812500e-03 : f32
// CHECK-NEXT: %[[FACTOR:.*]] = nn.apply {{.*}} by convert : f16
// CHECK-NEXT: nn.apply %{{.*}}, %[[FACTOR]] by convert : f32
