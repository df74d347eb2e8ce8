// RUN: npu-opt %s -p nn-native-ports | filecheck %s

!q = tensor<1x4x5x3xi8, #nn.format<quantization = <scale = 0.5, zero_point = -4>>>
builtin.module attributes {nn.constraints = #nn.constraints<backend = "tflite", native_io = true>,
    nn.manifest = #nn.manifest<inputs = [<name = "x", shape = [1, 3, 4, 5], dtype = "float32">], outputs = [<name = "y", shape = [1, 20, 3], dtype = "float32">],
    steps = [NpuStep<segment = "main", inputs = [<tensor = <name = "x", shape = [1, 3, 4, 5], dtype = "float32">, split = [3, 20], axes = [1, 0]>],
    outputs = [<tensor = <name = "y", shape = [1, 20, 3], dtype = "float32">>]>]>} {
  func.func @main(%x: !q) -> !q {
    func.return %x : !q
  }
}

// CHECK: inputs = [<name = "x", shape = [1, 4, 5, 3], dtype = "int8">], outputs = [<name = "y", shape = [1, 20, 3], dtype = "int8">]
// CHECK: inputs = [<tensor = <name = "x", shape = [1, 4, 5, 3], dtype = "int8">, scale = [2.0], offset = [2.0]>]
