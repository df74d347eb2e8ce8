// RUN: npu-opt %s -p nn-fuse-maps | filecheck %s

!image = tensor<1x2x2x2xf32>

func.func @centre_and_scale(%x: tensor<3x4xf32>) -> tensor<3x4xf32> {
  %sum = nn.map(%x) <body = [input(0), reduce_sum(0)], axis = 1> from <nodes = ["sum"]> : tensor<3x1xf32>
  %root = nn.map(%sum) <body = [input(0), sqrt(0)]> from <nodes = ["root"]> : tensor<3x1xf32>
  %centred = nn.map(%x, %sum) <body = [input(0), input(1), sub(0, 1)]> from <nodes = ["sub"]> : tensor<3x4xf32>
  %y = nn.map(%centred, %root) <body = [input(0), input(1), div(0, 1)]> from <nodes = ["div"], tensor = "y"> : tensor<3x4xf32>
  func.return %y : tensor<3x4xf32>
}
// CHECK-LABEL: @centre_and_scale
// CHECK-NEXT: %y = nn.map(%x) <body = [input(0), reduce_sum(0), sub(0, 1), sqrt(1), div(2, 3)], axis = 1> from <nodes = ["sum", "root", "sub", "div"], tensor = "y">
// CHECK-NEXT: func.return %y

func.func @a_table_stays_apart(%x: !image) -> !image {
  %conv = nn.conv(%x) <weights = array<f32 [2, 1, 1, 1] [3.0, 4.0]>, groups = 2> : !image
  %gate = nn.map(%conv) <body = [input(0), tanh(0)]> : !image
  %gated = nn.map(%conv, %gate) <body = [input(0), input(1), mul(0, 1)]> : !image
  %y = nn.map(%gated, %x) <body = [input(0), input(1), add(0, 1)]> : !image
  func.return %y : !image
}
// CHECK-LABEL: @a_table_stays_apart
// CHECK-NEXT: %conv = nn.conv(%x) <weights = array<f32 [2, 1, 1, 1] [3.0, 4.0]>, groups = 2>
// CHECK-NEXT: %gated = nn.map(%conv) <body = [input(0), tanh(0), mul(0, 1)]>
// CHECK-NEXT: %y = nn.map(%gated, %x) <body = [input(0), input(1), add(0, 1)]>
// CHECK-NEXT: func.return %y

func.func @a_reduction_takes_in_a_table(%x: !image) -> tensor<1x2x2x1xf32> {
  %conv = nn.conv(%x) <weights = array<f32 [2, 1, 1, 1] [3.0, 4.0]>, groups = 2> : !image
  %squares = nn.map(%conv) <body = [input(0), mul(0, 0)]> : !image
  %y = nn.map(%squares) <body = [input(0), reduce_sum(0)], axis = 3> : tensor<1x2x2x1xf32>
  func.return %y : tensor<1x2x2x1xf32>
}
// CHECK-LABEL: @a_reduction_takes_in_a_table
// CHECK-NEXT: %conv = nn.conv(%x)
// CHECK-NEXT: %y = nn.map(%conv) <body = [input(0), mul(0, 0), reduce_sum(1)], axis = 3>

func.func @small_work_is_not_repeated(%x: tensor<3x4xf32>, %s: tensor<1x4xf32>) -> tensor<3x4xf32> {
  %gate = nn.map(%s) <body = [input(0), tanh(0)]> : tensor<1x4xf32>
  %y = nn.map(%x, %gate) <body = [input(0), input(1), mul(0, 1)]> : tensor<3x4xf32>
  func.return %y : tensor<3x4xf32>
}
// CHECK-LABEL: @small_work_is_not_repeated
// CHECK-NEXT: %gate = nn.map(%s) <body = [input(0), tanh(0)]>
// CHECK-NEXT: %y = nn.map(%x, %gate) <body = [input(0), input(1), mul(0, 1)]>
// CHECK-NEXT: func.return %y

func.func @one_axis_for_each_map(%x: tensor<3x4xf32>) -> tensor<1x1xf32> {
  %rows = nn.map(%x) <body = [input(0), reduce_max(0)], axis = 1> : tensor<3x1xf32>
  %y = nn.map(%rows) <body = [input(0), reduce_max(0)], axis = 0> : tensor<1x1xf32>
  func.return %y : tensor<1x1xf32>
}
// CHECK-LABEL: @one_axis_for_each_map
// CHECK-NEXT: %rows = nn.map(%x) <body = [input(0), reduce_max(0)], axis = 1>
// CHECK-NEXT: %y = nn.map(%rows) <body = [input(0), reduce_max(0)], axis = 0>
// CHECK-NEXT: func.return %y

func.func @a_rounding_point_stays(%x: tensor<4xf32>) -> tensor<4xf32> {
  %codes = nn.map(%x) <body = [input(0), round(0)]> : tensor<4xf32, #nn.format<quantization = <scale = 1.0>>>
  %y = nn.map(%codes) <body = [input(0), exp(0)]> : tensor<4xf32>
  func.return %y : tensor<4xf32>
}
// CHECK-LABEL: @a_rounding_point_stays
// CHECK-NEXT: %codes = nn.map(%x) <body = [input(0), round(0)]>
// CHECK-NEXT: %y = nn.map(%codes) <body = [input(0), exp(0)]>
// CHECK-NEXT: func.return %y
