// RUN: npu-opt %s -p nn-hoist-over-joins | filecheck %s

func.func @column(%x: tensor<1x8x8x1xf32>) -> tensor<128x1xf32> {
  %head = nn.conv(%x) <weights = array<f32 [4, 1, 1, 1] [1.0, 2.0, 4.0, 8.0]>> : tensor<1x8x8x4xf32>
  %rows = nn.reshape(%head) <> : tensor<128x2xf32>
  %y = nn.move(%rows) <pieces = [<operand = 0, axes = [0, 1], runs = [[128], [1 start 1]]>]> : tensor<128x1xf32>
  func.return %y : tensor<128x1xf32>
}
// CHECK-LABEL: @column
// CHECK-NEXT: %head = nn.conv(%x) <weights = array<f32 [4, 1, 1, 1] [1.0, 2.0, 4.0, 8.0]>> : tensor<1x8x8x4xf32>
// CHECK-NEXT{LITERAL}: %0 = nn.move(%head) <pieces = [<operand = 0, axes = [0, 1, 2, 3], runs = [[1], [8], [8], [2 start 1 step 2]]>]> : tensor<1x8x8x2xf32>
// CHECK-NEXT: %y = nn.reshape(%0) <> : tensor<128x1xf32>
// CHECK-NEXT: func.return %y

func.func @two_classes(%x: tensor<1x8x8x1xf32>) -> tensor<128x2xf32> {
  %head = nn.conv(%x) <weights = array<f32 [4, 1, 1, 1] [1.0, 2.0, 4.0, 8.0]>> from <nodes = ["head"], tensor = "logits"> : tensor<1x8x8x4xf32>
  %rows = nn.reshape(%head) <> : tensor<128x2xf32>
  %y = nn.map(%rows) <body = [input(0), reduce_max(0), sub(0, 1), exp(2), reduce_sum(3), div(3, 4)], axis = 1> from <nodes = ["softmax"]> : tensor<128x2xf32>
  func.return %y : tensor<128x2xf32>
}
// CHECK-LABEL: @two_classes
// CHECK-NEXT: %0 = nn.conv(%x) <weights = array<f32 [4, 1, 1, 1] [1.0, -1.0, 4.0, -4.0]>> from <nodes = ["head"]> : tensor<1x8x8x4xf32>
// CHECK-NEXT: %1 = nn.map(%0) <body = [input(0), exp(0), constant(1.0), add(1, 2), div(2, 3)]> from <nodes = ["softmax"]> : tensor<1x8x8x4xf32>
// CHECK-NEXT: %y = nn.reshape(%1) <> : tensor<128x2xf32>
// CHECK-NEXT: func.return %y

func.func @head_by_head(%a: tensor<60x2xf32>, %b: tensor<4x2xf32>) -> tensor<64x2xf32> {
  %rows = nn.move(%a, %b) <pieces = [<operand = 0, axes = [0, 1], runs = [[60], [2]]>, <operand = 1, axes = [0, 1], runs = [[4 at 60], [2]]>]> : tensor<64x2xf32>
  %y = nn.map(%rows) <body = [input(0), exp(0)]> : tensor<64x2xf32>
  func.return %y : tensor<64x2xf32>
}
// CHECK-LABEL: @head_by_head
// CHECK-NEXT: %0 = nn.map(%a) <body = [input(0), exp(0)]> : tensor<60x2xf32>
// CHECK-NEXT: %1 = nn.map(%b) <body = [input(0), exp(0)]> : tensor<4x2xf32>
// CHECK-NEXT: %y = nn.move(%0, %1)
