// RUN: npu-opt %s -p star-to-nn | filecheck %s

func.func @main(%x: tensor<1x8xf32>) -> tensor<1x8xf32> {
  %y = star.relu(%x) <scale = 0.75, bias = -0.5> from <nodes = ["star"]> : tensor<1x8xf32>
  func.return %y : tensor<1x8xf32>
}

// CHECK: nn.map(%x) <body = [input(0), constant(0.0), max(0, 1), mul(2, 2), constant(0.75), mul(3, 4), constant(-0.5), add(5, 6)]> from <nodes = ["star"]>
// CHECK-NOT: star.relu
