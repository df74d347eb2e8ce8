// RUN: npu-opt %s -p nn-widen-outputs | filecheck %s

!boxes = tensor<1x4xi8, #nn.format<quantization = <scale = 2.0>>>
!scores = tensor<1x4xi8, #nn.format<quantization = <scale = 0.00390625, zero_point = -128>>>
!both = tensor<1x8xi8, #nn.format<quantization = <scale = 2.0>>>
builtin.module attributes {nn.constraints = #nn.constraints<backend = "tflite", fp16 = false>} {
  func.func @main(%boxes: !boxes, %scores: !scores) -> !both {
    %coarse = nn.map %scores {
    ^bb0(%x: f32):
      nn.yield %x
    } : !boxes
    %both = nn.move %boxes, %coarse pieces [<operand = 0, axes = [0, 1], runs = [[1], [4]]>, <operand = 1, axes = [0, 1], runs = [[1], [4 at 4]]>] : !both
    func.return %both : !both
  }
}

// CHECK: %[[BOXES:.*]] = nn.map %boxes
// CHECK: } : tensor<1x4xf32>
// CHECK: %[[SCORES:.*]] = nn.map %scores
// CHECK: } : tensor<1x4xf32>
// CHECK: nn.move %[[BOXES]], %[[SCORES]]
// CHECK-SAME: tensor<1x8xf32>
