// RUN: npu-opt %s -p nn-pool-reductions | filecheck %s

func.func @a_mean_of_a_flattened_image(%x: tensor<1x8x12x16xf32>) -> tensor<1x1x16xf32> {
  %flat = nn.reshape %x : tensor<1x96x16xf32>
  %y = nn.map %flat axis 1 {
  ^bb0(%p: f32):
    %total = nn.reduce %p by add : f32
    %count = arith.constant 96.0 : f32
    %r = arith.divf %total, %count : f32
    nn.yield %r
  } : tensor<1x1x16xf32>
  func.return %y : tensor<1x1x16xf32>
}
// CHECK-LABEL: @a_mean_of_a_flattened_image
// CHECK-NEXT: %0 = nn.pool %x kind mean window [8, 12] : tensor<1x1x1x16xf32>
// CHECK-NEXT: %y = nn.reshape %0 : tensor<1x1x16xf32>
// CHECK-NEXT: func.return %y

func.func @a_maximum_of_each_column(%x: tensor<1x8x12x16xf32>) -> tensor<1x1x12x16xf32> {
  %y = nn.map %x axis 1 { ^bb0(%p: f32): %r = nn.reduce %p by max : f32  nn.yield %r } : tensor<1x1x12x16xf32>
  func.return %y : tensor<1x1x12x16xf32>
}
// CHECK-LABEL: @a_maximum_of_each_column
// CHECK-NEXT: %y = nn.pool %x kind max window [8, 1] :
// CHECK-NEXT: func.return %y

func.func @channels_stay_a_map(%x: tensor<1x8x12x16xf32>) -> tensor<1x8x12x1xf32> {
  %y = nn.map %x axis 3 { ^bb0(%p: f32): %r = nn.reduce %p by add : f32  nn.yield %r } : tensor<1x8x12x1xf32>
  func.return %y : tensor<1x8x12x1xf32>
}
// CHECK-LABEL: @channels_stay_a_map
// CHECK-NEXT: %y = nn.map %x axis 3 {
// CHECK:        %r = nn.reduce %p by add
// CHECK:      }
// CHECK-NEXT: func.return %y
