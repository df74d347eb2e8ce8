// RUN: npu-opt %s | npu-opt | filecheck %s

func.func @main(%x: tensor<1x4x4x2xi8, #nn.format<layout = NHWC, quantization = <scale = 0.5, zero_point = -3>>>) -> tensor<1x8xf16> {
  %conv = nn.conv(%x, %x) <weights = array<i8 [2, 1, 1, 2] [1, 2, 3, -4]>, write_back = <residual = <multiplier = 0.5>, clamp = [0.0, inf]>> from <nodes = ["conv", "add"], tensor = "sum", macs = 64> : tensor<1x4x4x2xi8>
  %pool = nn.pool(%conv) <kind = max, window = <kernel = [2, 2], stride = [2, 2]>> : tensor<1x2x2x2xi8>
  %move = nn.move(%pool) <pieces = [<operand = 0, axes = [0, 2, 1, 3], runs = [[1], [2 start 1 step -1], [2 repeat 2], [1 at 1]]>], fill = -3.0> : tensor<1x2x2x2xi8>
  %flat = nn.reshape(%move) <> : tensor<1x8xi8>
  %y = nn.map(%flat) <body = [input(0), reduce_max(0), sub(0, 1)], axis = 1, sources = [<multiplier = 0.25>]> : tensor<1x8xf16>
  func.return %y : tensor<1x8xf16>
}

// CHECK:      func.func @main(%x: tensor<1x4x4x2xi8, #nn.format<layout = NHWC, quantization = <scale = 0.5, zero_point = -3>>>)
// CHECK-NEXT:   %conv = nn.conv(%x, %x) <write_back = <residual = <multiplier = 0.5>, clamp = [0.0, inf]>, weights = array<i8 [2, 1, 1, 2] [1, 2, 3, -4]>> from <nodes = ["conv", "add"], tensor = "sum", macs = 64> : tensor<1x4x4x2xi8>
// CHECK-NEXT:   %pool = nn.pool(%conv) <kind = max, window = <kernel = [2, 2], stride = [2, 2]>>
// CHECK-NEXT{LITERAL}: %move = nn.move(%pool) <pieces = [<operand = 0, axes = [0, 2, 1, 3], runs = [[1], [2 start 1 step -1], [2 repeat 2], [1 at 1]]>], fill = -3.0>
// CHECK-NEXT:   %flat = nn.reshape(%move) <> : tensor<1x8xi8>
// CHECK-NEXT:   %y = nn.map(%flat) <body = [input(0), reduce_max(0), sub(0, 1)], axis = 1, sources = [<multiplier = 0.25>]>
