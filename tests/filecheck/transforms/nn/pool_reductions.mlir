// RUN: npu-opt %s -p nn-pool-reductions | filecheck %s

func.func @a_mean_of_a_flattened_image(%x: tensor<1x8x12x16xf32>) -> tensor<1x1x16xf32> {
  %flat = nn.reshape(%x) <> : tensor<1x96x16xf32>
  %y = nn.map(%flat) <body = [input(0), reduce_sum(0), constant(96.0), div(1, 2)], axis = 1> : tensor<1x1x16xf32>
  func.return %y : tensor<1x1x16xf32>
}
// CHECK-LABEL: @a_mean_of_a_flattened_image
// CHECK-NEXT: nn.pool(%x) <kind = mean, window = <kernel = [8, 12]>> : tensor<1x1x1x16xf32>
// CHECK-NEXT: nn.reshape

func.func @a_maximum_of_each_column(%x: tensor<1x8x12x16xf32>) -> tensor<1x1x12x16xf32> {
  %y = nn.map(%x) <body = [input(0), reduce_max(0)], axis = 1> : tensor<1x1x12x16xf32>
  func.return %y : tensor<1x1x12x16xf32>
}
// CHECK-LABEL: @a_maximum_of_each_column
// CHECK-NEXT: %y = nn.pool(%x) <kind = max, window = <kernel = [8, 1]>>

func.func @channels_stay_a_map(%x: tensor<1x8x12x16xf32>) -> tensor<1x8x12x1xf32> {
  %y = nn.map(%x) <body = [input(0), reduce_sum(0)], axis = 3> : tensor<1x8x12x1xf32>
  func.return %y : tensor<1x8x12x1xf32>
}
// CHECK-LABEL: @channels_stay_a_map
// CHECK-NEXT: %y = nn.map(%x)
