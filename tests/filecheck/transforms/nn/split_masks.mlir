// RUN: npu-opt %s -p nn-split-maps | filecheck %s

builtin.module attributes {nn.constraints = #nn.constraints<backend = "tflite", expressions = false>} {
  // The scores' scale could not hold the mask. So a row is lifted above zero, and the mask is a factor.
  func.func @main(%x: tensor<1x1x1x3xf32>) -> tensor<1x1x1x3xf32> {
    %mask = nn.constant dense<[[[[0.0, 0.0, -10000.0]]]]> : tensor<1x1x1x3xf32>
    %y = nn.map %x, %mask axis 3 {
    ^bb0(%a: f32, %m: f32):
      %s = arith.addf %a, %m : f32
      %top = nn.reduce %s by max : f32
      %below = arith.subf %s, %top : f32
      %e = math.exp %below : f32
      %sum = nn.reduce %e by add : f32
      %r = arith.divf %e, %sum : f32
      nn.yield %r
    } : tensor<1x1x1x3xf32>
    func.return %y : tensor<1x1x1x3xf32>
  }
}

// CHECK: nn.reduce {{.*}} by min
// CHECK: [[FLOOR:%\w+]] = nn.conv
// CHECK: [[LIFTED:%\w+]] = nn.map %x, [[FLOOR]] {
// CHECK: [[KEPT:%\w+]] = nn.constant dense<{{.*}}1.0{{.*}}, 1.0{{.*}}, 0.0
// CHECK: [[MASKED:%\w+]] = nn.map [[LIFTED]], [[KEPT]] {
// CHECK-NEXT: ^bb0
// CHECK-NEXT: arith.mulf
// CHECK: nn.map [[MASKED]] axis 3 {
