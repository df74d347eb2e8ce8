// RUN: npu-opt %s -p nn-canonicalize | filecheck %s

func.func @dead_and_repeated(%x: tensor<4xf32>) -> tensor<4xf32> {
  %dead = nn.map %x { ^bb0(%p: f32): %r = arith.negf %p : f32  nn.yield %r } : tensor<4xf32>
  %a = nn.map %x { ^bb0(%p: f32): %r = math.exp %p : f32  nn.yield %r } : tensor<4xf32> loc("a")
  %b = nn.map %x { ^bb0(%p: f32): %r = math.exp %p : f32  nn.yield %r } : tensor<4xf32> loc("b")
  %y = nn.map %a, %b { ^bb0(%p: f32, %q: f32): %r = arith.mulf %p, %q : f32  nn.yield %r } : tensor<4xf32>
  func.return %y : tensor<4xf32>
}
// CHECK-LABEL: @dead_and_repeated
// CHECK-NEXT: %a = nn.map %x {
// CHECK:        %r = math.exp %p
// CHECK:      } : {{.*}} loc(fused["a", "b"])
// CHECK-NEXT: %y = nn.map %a {
// CHECK:        %1 = arith.mulf %0, %0
// CHECK:      }
// CHECK-NEXT: func.return %y

func.func @constants(%x: tensor<4xf32>) -> tensor<4xf32> {
  %two = nn.constant dense<2.0> : tensor<1xf32>
  %four = nn.map %two { ^bb0(%p: f32): %r = arith.mulf %p, %p : f32  nn.yield %r } : tensor<1xf32>
  %y = nn.map %x, %four { ^bb0(%p: f32, %q: f32): %r = arith.addf %p, %q : f32  nn.yield %r } : tensor<4xf32>
  func.return %y : tensor<4xf32>
}
// CHECK-LABEL: @constants
// CHECK-NEXT: %y = nn.map %x {
// CHECK:        %1 = arith.constant 4.000000e+00
// CHECK-NEXT:   %2 = arith.addf %0, %1
// CHECK:      }
// CHECK-NEXT: func.return %y

func.func @reshapes_cancel(%x: tensor<6xf32>) -> tensor<6xf32> {
  %a = nn.reshape %x : tensor<2x3xf32> loc("there")
  %b = nn.reshape %a : tensor<6xf32> loc("back")
  %y = nn.map %b { ^bb0(%p: f32): %r = math.exp %p : f32  nn.yield %r } : tensor<6xf32> loc("exp")
  func.return %y : tensor<6xf32>
}
// CHECK-LABEL: @reshapes_cancel
// CHECK-NEXT: %y = nn.map %x {
// CHECK:        %r = math.exp %p
// CHECK:      } : {{.*}} loc(fused["exp", "there", "back"])
// CHECK-NEXT: func.return %y

func.func @slice_of_a_join(%a: tensor<4xf32>, %b: tensor<4xf32>) -> tensor<2xf32> {
  %join = nn.move %a, %b pieces [<operand = 0, axes = [0], runs = [[4]]>, <operand = 1, axes = [0], runs = [[4 at 4]]>] : tensor<8xf32>
  %y = nn.move %join pieces [<operand = 0, axes = [0], runs = [[2 start 5 step 2]]>] : tensor<2xf32>
  func.return %y : tensor<2xf32>
}
// CHECK-LABEL: @slice_of_a_join
// CHECK-NEXT{LITERAL}: %y = nn.move %b pieces [<operand = 0, axes = [0], runs = [[2 start 1 step 2]]>]
// CHECK-NEXT: func.return %y

func.func @two_fills_stay_apart(%x: tensor<2xf32>) -> tensor<4xf32> {
  %a = nn.move %x pieces [<operand = 0, axes = [0], runs = [[2]]>] fill 1.0 : tensor<3xf32>
  %y = nn.move %a pieces [<operand = 0, axes = [0], runs = [[3]]>] fill 2.0 : tensor<4xf32>
  func.return %y : tensor<4xf32>
}
// CHECK-LABEL: @two_fills_stay_apart
// CHECK-NEXT{LITERAL}: %a = nn.move %x pieces [<operand = 0, axes = [0], runs = [[2]]>] fill 1.0
// CHECK-NEXT{LITERAL}: %y = nn.move %a pieces [<operand = 0, axes = [0], runs = [[3]]>] fill 2.0
// CHECK-NEXT: func.return %y
