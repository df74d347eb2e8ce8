// RUN: npu-opt %s -p nn-fuse-products | filecheck %s

!image = tensor<1x2x2x2xf32>

func.func @scale_shift_and_relu(%x: !image) -> !image {
  %conv = nn.conv(%x) <weights = array<f32 [2, 1, 1, 2] [1.0, 2.0, 3.0, 4.0]>, bias = array<f32 [2] [1.0, 1.0]>> from <nodes = ["conv"], macs = 16> : !image
  %gain = nn.constant() <value = array<f32 [1, 1, 1, 2] [2.0, -1.0]>> : tensor<1x1x1x2xf32>
  %norm = nn.map(%conv, %gain) <body = [input(0), input(1), mul(0, 1), constant(0.5), add(2, 3)]> from <nodes = ["norm"]> : !image
  %y = nn.map(%norm) <body = [input(0), constant(0.0), max(0, 1)]> from <nodes = ["relu"], tensor = "y"> : !image
  func.return %y : !image
}
// CHECK-LABEL: @scale_shift_and_relu
// CHECK-NEXT: %y = nn.conv(%x) <bias = array<f32 [2] [2.5, -0.5]>, write_back = <clamp = [0.0, inf]>, weights = array<f32 [2, 1, 1, 2] [2.0, 4.0, -3.0, -4.0]>> from <nodes = ["conv", "norm", "relu"], tensor = "y", macs = 16>
// CHECK-NEXT: func.return %y

func.func @the_later_producer_adds(%x: !image) -> !image {
  %early = nn.conv(%x) <weights = array<f32 [2, 1, 1, 1] [1.0, 2.0]>, groups = 2> : !image
  %late = nn.conv(%x) <weights = array<f32 [2, 1, 1, 1] [3.0, 4.0]>, groups = 2> : !image
  %y = nn.map(%early, %late) <body = [input(0), input(1), sub(0, 1)]> : !image
  func.return %y : !image
}
// CHECK-LABEL: @the_later_producer_adds
// CHECK-NEXT: %early = nn.conv(%x) <weights = array<f32 [2, 1, 1, 1] [1.0, 2.0]>, groups = 2>
// CHECK-NEXT: %y = nn.conv(%x, %early) <write_back = <residual = <>>, weights = array<f32 [2, 1, 1, 1] [-3.0, -4.0]>, groups = 2>
// CHECK-NEXT: func.return %y

func.func @integer_weights_stay(%x: !image) -> !image {
  %conv = nn.conv(%x) <weights = array<f32 [2, 1, 1, 1] [3.0, 4.0]>, groups = 2, multipliers = array<f32 [2] [0.5, 0.25]>> : !image
  %y = nn.map(%conv) <body = [input(0), constant(0.5), mul(0, 1), add(2, 1)]> : !image
  func.return %y : !image
}
// CHECK-LABEL: @integer_weights_stay
// CHECK-NEXT: %y = nn.conv(%x) <bias = array<f32 [2] [2.0, 4.0]>, multipliers = array<f32 [2] [0.25, 0.125]>, weights = array<f32 [2, 1, 1, 1] [3.0, 4.0]>, groups = 2>
// CHECK-NEXT: func.return %y

func.func @a_result_is_not_clamped(%x: !image) -> (!image, !image) {
  %conv = nn.conv(%x) <weights = array<f32 [2, 1, 1, 1] [3.0, 4.0]>, groups = 2> : !image
  %y = nn.map(%conv) <body = [input(0), constant(0.0), max(0, 1)]> : !image
  func.return %conv, %y : !image, !image
}
// CHECK-LABEL: @a_result_is_not_clamped
// CHECK-NEXT: %conv = nn.conv(%x) <weights = array<f32 [2, 1, 1, 1] [3.0, 4.0]>, groups = 2>
// CHECK-NEXT: %y = nn.map(%conv) <body = [input(0), constant(0.0), max(0, 1)]>
// CHECK-NEXT: func.return %conv, %y

func.func @no_sum_after_a_clamp(%x: !image) -> !image {
  %conv = nn.conv(%x) <weights = array<f32 [2, 1, 1, 1] [3.0, 4.0]>, groups = 2, write_back = <clamp = [0.0, inf]>> : !image
  %y = nn.map(%conv, %x) <body = [input(0), input(1), add(0, 1)]> : !image
  func.return %y : !image
}
// CHECK-LABEL: @no_sum_after_a_clamp
// CHECK-NEXT: %conv = nn.conv(%x) <write_back = <clamp = [0.0, inf]>, weights = array<f32 [2, 1, 1, 1] [3.0, 4.0]>, groups = 2>
// CHECK-NEXT: %y = nn.map(%conv, %x) <body = [input(0), input(1), add(0, 1)]>
// CHECK-NEXT: func.return %y

func.func @a_mask_stays_with_its_softmax(%x: !image, %mask: !image) -> !image {
  %scores = nn.matmul(%x, %x) <> : !image
  %masked = nn.map(%scores, %mask) <body = [input(0), input(1), add(0, 1)]> : !image
  %y = nn.map(%masked) <body = [input(0), reduce_max(0), sub(0, 1)], axis = 3> : !image
  func.return %y : !image
}
// CHECK-LABEL: @a_mask_stays_with_its_softmax
// CHECK-NEXT: %scores = nn.matmul(%x, %x) <>
// CHECK-NEXT: %masked = nn.map(%scores, %mask) <body = [input(0), input(1), add(0, 1)]>
// CHECK-NEXT: %y = nn.map(%masked) <body = [input(0), reduce_max(0), sub(0, 1)], axis = 3>
// CHECK-NEXT: func.return %y
