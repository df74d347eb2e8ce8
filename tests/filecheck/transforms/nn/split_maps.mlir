// RUN: npu-opt %s -p nn-split-maps | filecheck %s

builtin.module attributes {nn.constraints = #nn.constraints<backend = "tflite", expressions = false>} {
  // tanh(x * y) / 2 is a product, a well-known function, and weights.
  func.func @main(%x: tensor<1x2x2x3xf32>, %y: tensor<1x2x2x3xf32>) -> tensor<1x2x2x3xf32> {
    %z = nn.map %x, %y {
    ^bb0(%a: f32, %b: f32):
      %half = arith.constant 0.5 : f32
      %product = arith.mulf %a, %b : f32
      %tanh = math.tanh %product : f32
      %r = arith.mulf %tanh, %half : f32
      nn.yield %r
    } : tensor<1x2x2x3xf32> loc("gate")
    func.return %z : tensor<1x2x2x3xf32>
  }
}

// CHECK: [[PRODUCT:%\w+]] = nn.map %x, %y {
// CHECK-NEXT: ^bb0
// CHECK-NEXT: arith.mulf
// CHECK-NEXT: nn.yield
// CHECK: [[TANH:%\w+]] = nn.map [[PRODUCT]] {
// CHECK-NEXT: ^bb0
// CHECK-NEXT: math.tanh
// CHECK-NEXT: nn.yield
// CHECK: [[HALF:%\w+]] = nn.constant dense<{{.*}}0.5
// CHECK-NEXT: nn.conv [[TANH]], [[HALF]] groups 3 macs 0 : tensor<1x2x2x3xf32> loc("gate")
