// RUN: npu-opt %s -p nn-scale-on-array | filecheck %s

!image = tensor<1x16x16x16xf32>

func.func @a_sum_before_a_pool(%a: !image, %b: !image) -> !image {
  %sum = nn.map(%a, %b) <body = [input(0), input(1), sub(0, 1), constant(0.0), max(2, 3)]> from <nodes = ["sub", "relu"]> : !image
  %y = nn.pool(%sum) <kind = max, window = <kernel = [2, 2]>> : !image
  func.return %y : !image
}
// CHECK-LABEL: @a_sum_before_a_pool
// CHECK-NEXT: %sum = nn.conv(%a, %b) <write_back = <residual = <multiplier = -1.0>, clamp = [0.0, inf]>, weights = array<f32 [16, 1, 1, 1] [1.0, 1.0, {{.*}}]>, groups = 16> from <nodes = ["sub", "relu"]>

func.func @a_result_keeps_its_precision(%a: !image, %b: !image) -> !image {
  %y = nn.map(%a, %b) <body = [input(0), input(1), add(0, 1)]> : !image
  func.return %y : !image
}
// CHECK-LABEL: @a_result_keeps_its_precision
// CHECK-NEXT: %y = nn.map(%a, %b)
