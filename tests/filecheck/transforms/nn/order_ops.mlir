// RUN: npu-opt %s -p nn-order-ops | filecheck %s

func.func @the_short_branch_goes_first(%x: tensor<2xf32>) -> (tensor<2xf32>, tensor<2xf32>) {
  %known = nn.constant() <value = array<f32 [2] [1.0, 2.0]>> : tensor<2xf32>
  %fork = nn.map(%x) <body = [input(0), exp(0)]> : tensor<2xf32>
  %long = nn.map(%fork) <body = [input(0), neg(0)]> : tensor<2xf32>
  %longer = nn.map(%long, %known) <body = [input(0), input(1), add(0, 1)]> : tensor<2xf32>
  %short = nn.map(%fork) <body = [input(0), abs(0)]> : tensor<2xf32>
  func.return %longer, %short : tensor<2xf32>, tensor<2xf32>
}
// CHECK-LABEL: @the_short_branch_goes_first
// CHECK-NEXT: %fork = nn.map(%x) <body = [input(0), exp(0)]>
// CHECK-NEXT: %short = nn.map(%fork) <body = [input(0), abs(0)]>
// CHECK-NEXT: %long = nn.map(%fork) <body = [input(0), neg(0)]>
// CHECK-NEXT: %known = nn.constant() <value = array<f32 [2] [1.0, 2.0]>>
// CHECK-NEXT: %longer = nn.map(%long, %known) <body = [input(0), input(1), add(0, 1)]>
// CHECK-NEXT: func.return %longer, %short
