// RUN: npu-opt %s -p nn-store-lookups | filecheck %s

// The host's model is `rows = Gather([[1, 2], [3, -4]], ids)`, in float32.
builtin.module attributes {nn.manifest = #nn.manifest<inputs = [<name = "ids", shape = [1, 1], dtype = "int64">], outputs = [],
    steps = [HostStep<inputs = ["ids"], outputs = ["rows"], nodes = [<node = "embed", op_type = "Gather", reason = "">], model =
    "0x080A3A6B0A230A057461626C650A036964731204726F77731A05656D62656422064761746865723A001204686F73742A1F08020802100142057461626C654A100000803F0000004000004040000080C05A150A03696473120E0A0C080712080A0208010A02080162060A04726F777342040A00100D">,
    NpuStep<segment = "main", inputs = [<tensor = <name = "rows", shape = [1, 1, 2], dtype = "float32">>],
    outputs = [<tensor = <name = "y", shape = [1, 1, 2], dtype = "float32">>]>]>} {
  func.func @main(%rows: tensor<1x1x2xf16>) -> tensor<1x1x2xf16> {
    %y = nn.map %rows { ^bb0(%p: f32): %r = arith.negf %p : f32  nn.yield %r } : tensor<1x1x2xf16>
    func.return %y : tensor<1x1x2xf16>
  }
}

// The table's bytes are now 1, 2, 3 and -4 in FP16.
// CHECK: 003C0040004200C4
// CHECK: <name = "rows", shape = [1, 1, 2], dtype = "float16">
