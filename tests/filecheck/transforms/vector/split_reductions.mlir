// RUN: npu-opt %s -p nn-split-reductions | filecheck %s

// The maximum is peeled off, and taken over chunks. What is left is element-wise.
func.func @long(%x: tensor<1x20000xf16>) -> tensor<1x20000xf16> {
  %y = nn.map(%x) <body = [input(0), reduce_max(0), sub(0, 1)], axis = 1> : tensor<1x20000xf16>
  func.return %y : tensor<1x20000xf16>
}

// CHECK-LABEL: @long
// CHECK-NEXT:    nn.reshape(%x) <> : tensor<1x125x160xf16>
// CHECK-NEXT:    nn.map({{.*}}) <body = [input(0), reduce_max(0)], axis = 2> : tensor<1x125x1xf32>
// CHECK-NEXT:    nn.reshape({{.*}}) <> : tensor<1x125xf32>
// CHECK-NEXT:    nn.map({{.*}}) <body = [input(0), reduce_max(0)], axis = 1> : tensor<1x1xf32>
// CHECK-NEXT:    nn.map(%x, {{.*}}) <body = [input(0), input(1), sub(0, 1)]> : tensor<1x20000xf16>

func.func @short(%x: tensor<1x1001xf16>) -> tensor<1x1001xf16> {
  %y = nn.map(%x) <body = [input(0), reduce_max(0), sub(0, 1)], axis = 1> : tensor<1x1001xf16>
  func.return %y : tensor<1x1001xf16>
}

// CHECK-LABEL: @short
// CHECK-NEXT:    nn.map(%x) <body = [input(0), reduce_max(0), sub(0, 1)], axis = 1>
// CHECK-NEXT:    func.return
