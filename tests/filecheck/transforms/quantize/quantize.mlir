// RUN: npu-opt %s --split-input-file -p nn-quantize | filecheck %s

// The scales are 1 and 2. The first bias is 10 / 0.5 + 128 * (127 - 50), with the zero point.
builtin.module attributes {nn.calibration = #nn.calibration<ranges = [<tensor = "input", low = 0.0, high = 255.0>, <tensor = "h", low = 0.0, high = 510.0>]>} {
  func.func @calibrated(%x: tensor<1x1x1x2xf32>) -> tensor<1x1x1x1xf32> {
    %h = nn.conv(%x) <weights = array<f32 [1, 1, 1, 2] [63.5, -25.0]>, bias = array<f32 [1] [10.0]>, write_back = <clamp = [0.0, inf]>> from <tensor = "h"> : tensor<1x1x1x1xf32>
    %y = nn.conv(%h) <weights = array<f32 [1, 1, 1, 1] [-254.0]>> from <tensor = "y"> : tensor<1x1x1x1xf32>
    func.return %y : tensor<1x1x1x1xf32>
  }
}
// CHECK-LABEL: @calibrated
// CHECK-SAME: tensor<1x1x1x2xi8, #nn.format<quantization = <scale = 1.0, zero_point = -128>>>
// CHECK-NEXT: <bias = array<i32 [1] [9876]>, multipliers = array<f32 [1] [0.25]>, write_back = <zero_point = -128>, weights = array<i8 [1, 1, 1, 2] [127, -50]>, pad_value = -128>
// CHECK-NEXT: <bias = array<i32 [1] [-16256]>, multipliers = array<f32 [1] [4.0]>, weights = array<i8 [1, 1, 1, 1] [-127]>, pad_value = -128> from <tensor = "y"> : tensor<1x1x1x1xf16>

// -----

// A gain of 4 goes into the first layer's multiplier, and out of the second layer's weights.
builtin.module attributes {nn.calibration = #nn.calibration<scheme = <symmetric = true>, ranges = [<tensor = "input", low = -127.0, high = 127.0>, <tensor = "h", low = -127.0, high = 127.0>], gains = [<tensor = "h", values = array<f32 [2] [1.0, 4.0]>>]>} {
  func.func @gains(%x: tensor<1x1x1x1xf32>) -> tensor<1x1x1x1xf32> {
    %h = nn.conv(%x) <weights = array<f32 [2, 1, 1, 1] [127.0, 127.0]>> from <tensor = "h"> : tensor<1x1x1x2xf32>
    %y = nn.conv(%h) <weights = array<f32 [1, 1, 1, 2] [127.0, 100.0]>> : tensor<1x1x1x1xf32>
    func.return %y : tensor<1x1x1x1xf32>
  }
}
// CHECK-LABEL: @gains
// CHECK-NEXT: <multipliers = array<f32 [2] [1.0, 4.0]>, weights = array<i8 [2, 1, 1, 1] [127, 127]>>
// CHECK-NEXT: <weights = array<i8 [1, 1, 1, 2] [127, 25]>>

// -----

// With no calibration all goes to FP16. A power of two leaves the weight that FP16 cannot hold.
func.func @fp16(%x: tensor<1x1x1x1xf32>) -> tensor<1x1x1x2xf32> {
  %y = nn.conv(%x) <weights = array<f32 [2, 1, 1, 1] [0.5, 196608.0]>> : tensor<1x1x1x2xf32>
  func.return %y : tensor<1x1x1x2xf32>
}
// CHECK-LABEL: @fp16
// CHECK-NEXT: <multipliers = array<f32 [2] [1.0, 131072.0]>, weights = array<f16 [2, 1, 1, 1] [0.5, 1.5]>>

// -----

// Two INT8 passes reach -255 but not 255, so that channel changes its sign.
!codes = tensor<1x1x1x2xf32, #nn.format<quantization = <scale = 0.5>>>
func.func @centred_uint8_weights(%x: !codes) -> tensor<1x1x1x2xf32> {
  %y = nn.conv(%x) <weights = array<f32 [2, 1, 1, 2] [255.0, 3.0, -200.0, 7.0]>, multipliers = array<f32 [2] [0.25, 0.25]>> : tensor<1x1x1x2xf32>
  func.return %y : tensor<1x1x1x2xf32>
}
// CHECK-LABEL: @centred_uint8_weights
// CHECK-NEXT: <multipliers = array<f32 [2] [-0.125, 0.125]>, weights = array<i16 [2, 1, 1, 2] [-255, -3, -200, 7]>>
