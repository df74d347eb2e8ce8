// RUN: npu-opt %s | npu-opt | filecheck %s
// RUN: npu-opt %s --print-op-generic | npu-opt | filecheck %s

!image = tensor<1x4x4x2xi8, #nn.format<layout = NHWC, quantization = <scale = 0.5, zero_point = -3>>>
!small = tensor<1x2x2x2xi8>

// Clauses come in any order, and those at their default are not printed.
func.func @main(%x: !image) -> tensor<1x8xf16> {
  %weights = nn.constant dense<[[[[1, 2]]], [[[3, -4]]]]> : tensor<2x1x1x2xi8>
  %bias = nn.constant dense<7> : tensor<2xi32>
  %table = nn.constant dense<0> : tensor<256xi8>
  %conv = nn.conv %x, %weights clamp [0.0, inf] residual %x stride [1, 1] bias %bias macs 48 : tensor<1x4x4x2xi8> loc("sum"(fused["conv", "add"]))
  %pool = nn.pool %conv kind max window [2, 2] stride [2, 2] {note = "mine"} : !small loc("pool")
  %lrn = nn.lrn %pool size 3 alpha 1.0e-4 beta 0.75 bias 1.0 : !small
  %scores = nn.matmul %lrn, %pool table %table domain <scale = 0.1> : !small
  %looked = nn.lookup %scores, %table : !small
  %move = nn.move %looked pieces [<operand = 0, axes = [0, 2, 1, 3], runs = [[1], [2 start 1 step -1], [2 repeat 2], [1 at 1]]>] fill -3.0 : !small
  %flat = nn.reshape %move : tensor<1x8xi8>
  %y = nn.map %flat axis 1 scaling [0.25, 1.0] offsets [2, 0] {
  ^bb0(%p: f32):
    %peak = nn.reduce %p by max : f32
    %r = arith.subf %p, %peak : f32
    nn.yield %r
  } : tensor<1x8xf16>
  func.return %y : tensor<1x8xf16>
}

// CHECK:      func.func @main(%x: tensor<1x4x4x2xi8, #nn.format<layout = NHWC, quantization = <scale = 0.5, zero_point = -3>>>
// CHECK-NEXT{LITERAL}: %weights = nn.constant dense<[[[[1, 2]]], [[[3, -4]]]]> : tensor<2x1x1x2xi8>
// CHECK-NEXT: %bias = nn.constant dense<[7, 7]> : tensor<2xi32>
// CHECK-NEXT: %table = nn.constant dense<"0x{{0+}}">
// CHECK:      %conv = nn.conv %x, %weights bias %bias residual %x clamp [0.0, inf] macs 48 : tensor<1x4x4x2xi8> loc("sum"(fused["conv", "add"]))
// CHECK-NEXT: %pool = nn.pool %conv kind max window [2, 2] stride [2, 2] {note = "mine"} : tensor<1x2x2x2xi8> loc("pool")
// CHECK-NEXT: %lrn = nn.lrn %pool size 3 alpha 0.0001 beta 0.75 bias 1.0 :
// CHECK-NEXT: %scores = nn.matmul %lrn, %pool table %table domain <scale = 0.1> :
// CHECK-NEXT: %looked = nn.lookup %scores, %table :
// CHECK-NEXT{LITERAL}: %move = nn.move %looked pieces [<operand = 0, axes = [0, 2, 1, 3], runs = [[1], [2 start 1 step -1], [2 repeat 2], [1 at 1]]>] fill -3.0 :
// CHECK-NEXT: %flat = nn.reshape %move : tensor<1x8xi8>
// CHECK-NEXT: %y = nn.map %flat axis 1 scaling [0.25, 1.0] offsets [2, 0] {
// CHECK-NEXT: ^bb0(%p: f32):
// CHECK-NEXT:   %peak = nn.reduce %p by max : f32
// CHECK-NEXT:   %r = arith.subf %p, %peak : f32
// CHECK-NEXT:   nn.yield %r
// CHECK-NEXT: } : tensor<1x8xf16>
