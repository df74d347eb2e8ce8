// RUN: npu-opt %s -p nn-label-layouts | filecheck %s

func.func @main(%x: tensor<1x2x3x4xf32>) -> tensor<24xf32> {
  %image = nn.move %x pieces [<operand = 0, axes = [0, 2, 3, 1], runs = [[1], [3], [4], [2]]>] : tensor<1x3x4x2xf32>
  %pool = nn.pool %image kind max window [2, 2] : tensor<1x3x4x2xf32>
  %exp = nn.map %pool { ^bb0(%p: f32): %r = math.exp %p : f32  nn.yield %r } : tensor<1x3x4x2xf32>
  %flat = nn.reshape %exp : tensor<24xf32>
  func.return %flat : tensor<24xf32>
}
// CHECK:      @main(%x: tensor<1x2x3x4xf32, #nn.format<layout = NCHW>>)
// CHECK-NEXT:   %image = {{.*}} : tensor<1x3x4x2xf32, #nn.format<layout = NHWC>>
// CHECK-NEXT:   %pool = {{.*}} : tensor<1x3x4x2xf32, #nn.format<layout = NHWC>>
// CHECK-NEXT:   %exp = nn.map %pool {
// CHECK:        } : tensor<1x3x4x2xf32, #nn.format<layout = NHWC>>
// CHECK-NEXT:   %flat = nn.reshape %exp : tensor<24xf32>
