// RUN: npu-opt %s -p nn-fold-ports | filecheck %s

builtin.module attributes {nn.manifest = #nn.manifest<inputs = [<name = "x", shape = [2, 3], dtype = "float32">], outputs = [],
    steps = [NpuStep<segment = "main", inputs = [<tensor = <name = "x", shape = [2, 3], dtype = "float32">>],
    outputs = [<tensor = <name = "flat", shape = [6], dtype = "float32">>, <tensor = <name = "pairs", shape = [3, 4], dtype = "float32">>]>]>} {
  func.func @main(%x: tensor<2x3xf32>) -> (tensor<6xf32>, tensor<3x4xf32>) {
    %columns = nn.move %x pieces [<operand = 0, axes = [1, 0], runs = [[3], [2]]>] : tensor<3x2xf32> loc("in")
    %exp = nn.map %columns { ^bb0(%p: f32): %r = math.exp %p : f32  nn.yield %r } : tensor<3x2xf32> loc("exp")
    %neg = nn.map %columns { ^bb0(%p: f32): %r = arith.negf %p : f32  nn.yield %r } : tensor<3x2xf32>
    %rows = nn.move %exp pieces [<operand = 0, axes = [1, 0], runs = [[2], [3]]>] : tensor<2x3xf32> loc("out")
    %flat = nn.reshape %rows : tensor<6xf32>
    %pairs = nn.move %exp, %neg pieces [<operand = 0, axes = [0, 1], runs = [[3], [2]]>, <operand = 1, axes = [0, 1], runs = [[3], [2 at 2]]>] : tensor<3x4xf32>
    func.return %flat, %pairs : tensor<6xf32>, tensor<3x4xf32>
  }
}

// CHECK: inputs = [<tensor = <name = "x", shape = [2, 3], dtype = "float32">, split = [2, 3], axes = [1, 0]>]
// CHECK: <tensor = <name = "flat", shape = [6], dtype = "float32">, split = [2, 3], axes = [1, 0]>
// CHECK: <tensor = <name = "pairs", shape = [3, 4], dtype = "float32">, split = [3, 2, 2], axes = [1, 0, 2]>
// CHECK-LABEL: @main(%x: tensor<3x2xf32>) -> (tensor<3x2xf32>, tensor<6x2xf32>)
// CHECK-NEXT: %exp = nn.map %x {
// CHECK:        math.exp
// CHECK:      } : tensor<3x2xf32> loc(fused["exp", "out"])
// CHECK-NEXT: %neg = nn.map %x {
// CHECK:        arith.negf
// CHECK:      } : tensor<3x2xf32> loc("in")
// CHECK-NEXT{LITERAL}: %0 = nn.move %exp, %neg pieces [<operand = 0, axes = [0, 1], runs = [[3], [2]]>, <operand = 1, axes = [0, 1], runs = [[3 at 3], [2]]>] : tensor<6x2xf32>
// CHECK-NEXT: func.return %exp, %0
