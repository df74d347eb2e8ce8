// RUN: npu-opt %s -p nn-canonicalize | filecheck %s

func.func @dead_and_repeated(%x: tensor<4xf32>) -> tensor<4xf32> {
  %dead = nn.map(%x) <body = [input(0), neg(0)]> : tensor<4xf32>
  %a = nn.map(%x) <body = [input(0), exp(0)]> from <nodes = ["a"]> : tensor<4xf32>
  %b = nn.map(%x) <body = [input(0), exp(0)]> from <nodes = ["b"]> : tensor<4xf32>
  %y = nn.map(%a, %b) <body = [input(0), input(1), mul(0, 1)]> : tensor<4xf32>
  func.return %y : tensor<4xf32>
}
// CHECK-LABEL: @dead_and_repeated
// CHECK-NEXT: %a = nn.map(%x) <body = [input(0), exp(0)]> from <nodes = ["a", "b"]>
// CHECK-NEXT: %y = nn.map(%a) <body = [input(0), mul(0, 0)]>
// CHECK-NEXT: func.return %y

func.func @constants(%x: tensor<4xf32>) -> tensor<4xf32> {
  %two = nn.constant() <value = array<f32 [1] [2.0]>> : tensor<1xf32>
  %four = nn.map(%two) <body = [input(0), mul(0, 0)]> : tensor<1xf32>
  %y = nn.map(%x, %four) <body = [input(0), input(1), add(0, 1)]> : tensor<4xf32>
  func.return %y : tensor<4xf32>
}
// CHECK-LABEL: @constants
// CHECK-NEXT: %y = nn.map(%x) <body = [input(0), constant(4.0), add(0, 1)]>
// CHECK-NEXT: func.return %y

func.func @reshapes_cancel(%x: tensor<6xf32>) -> tensor<6xf32> {
  %a = nn.reshape(%x) <> from <nodes = ["there"]> : tensor<2x3xf32>
  %b = nn.reshape(%a) <> from <nodes = ["back"]> : tensor<6xf32>
  %y = nn.map(%b) <body = [input(0), exp(0)]> from <nodes = ["exp"]> : tensor<6xf32>
  func.return %y : tensor<6xf32>
}
// CHECK-LABEL: @reshapes_cancel
// CHECK-NEXT: %y = nn.map(%x) <body = [input(0), exp(0)]> from <nodes = ["exp", "there", "back"]>
// CHECK-NEXT: func.return %y

func.func @slice_of_a_join(%a: tensor<4xf32>, %b: tensor<4xf32>) -> tensor<2xf32> {
  %join = nn.move(%a, %b) <pieces = [<operand = 0, axes = [0], runs = [[4]]>, <operand = 1, axes = [0], runs = [[4 at 4]]>]> : tensor<8xf32>
  %y = nn.move(%join) <pieces = [<operand = 0, axes = [0], runs = [[2 start 5 step 2]]>]> : tensor<2xf32>
  func.return %y : tensor<2xf32>
}
// CHECK-LABEL: @slice_of_a_join
// CHECK-NEXT{LITERAL}: %y = nn.move(%b) <pieces = [<operand = 0, axes = [0], runs = [[2 start 1 step 2]]>]>
// CHECK-NEXT: func.return %y

func.func @two_fills_stay_apart(%x: tensor<2xf32>) -> tensor<4xf32> {
  %a = nn.move(%x) <pieces = [<operand = 0, axes = [0], runs = [[2]]>], fill = 1.0> : tensor<3xf32>
  %y = nn.move(%a) <pieces = [<operand = 0, axes = [0], runs = [[3]]>], fill = 2.0> : tensor<4xf32>
  func.return %y : tensor<4xf32>
}
// CHECK-LABEL: @two_fills_stay_apart
// CHECK-NEXT{LITERAL}: %a = nn.move(%x) <pieces = [<operand = 0, axes = [0], runs = [[2]]>], fill = 1.0>
// CHECK-NEXT{LITERAL}: %y = nn.move(%a) <pieces = [<operand = 0, axes = [0], runs = [[3]]>], fill = 2.0>
// CHECK-NEXT: func.return %y
