// RUN: npu-opt %s --split-input-file -p nn-quantize | filecheck %s

// The scales are 1 and 2. The first weights have the scale 0.5, so the bias is 10 / 0.5.
builtin.module attributes {nn.calibration = #nn.calibration<ranges = [<tensor = "input", low = 0.0, high = 255.0>, <tensor = "h", low = 0.0, high = 510.0>]>} {
  func.func @calibrated(%x: tensor<1x1x1x2xf32>) -> tensor<1x1x1x1xf32> {
    %h_weights = nn.constant dense<[[[[63.5, -25.0]]]]> : tensor<1x1x1x2xf32>
    %h_bias = nn.constant dense<10.0> : tensor<1xf32>
    %h = nn.conv %x, %h_weights bias %h_bias clamp [0.0, inf] : tensor<1x1x1x1xf32> loc("h"(unknown))
    %y_weights = nn.constant dense<-254.0> : tensor<1x1x1x1xf32>
    %y = nn.conv %h, %y_weights : tensor<1x1x1x1xf32> loc("y"(unknown))
    func.return %y : tensor<1x1x1x1xf32>
  }
}
// CHECK-LABEL: @calibrated
// CHECK-SAME: tensor<1x1x1x2xi8, #nn.format<quantization = <scale = 1.0, zero_point = -128>>>
// CHECK-NEXT{LITERAL}: %1 = nn.constant dense<[[[[127, -50]]]]> : tensor<1x1x1x2xi8>
// CHECK-NEXT: %2 = nn.constant dense<[20]> : tensor<1xi32>
// CHECK-NEXT: %3 = nn.constant dense<[0.5]> : tensor<1xf32>
// CHECK-NEXT: %4 = nn.conv %0, %1 bias %2 scales %3 : tensor<1x1x1x1xi8, #nn.format<quantization = <scale = 2.0, zero_point = -128>>>
// CHECK-NEXT{LITERAL}: %5 = nn.constant dense<[[[[-127]]]]> : tensor<1x1x1x1xi8>
// CHECK-NEXT: %6 = nn.constant dense<[2.0]> : tensor<1xf32>
// CHECK-NEXT: nn.conv %4, %5 scales %6 : tensor<1x1x1x1xf16> loc("y"(unknown))

// -----

// A gain of 4 goes into the first layer's scales, and out of the second layer's weights.
builtin.module attributes {nn.calibration = #nn.calibration<scheme = <symmetric = true>, ranges = [<tensor = "input", low = -127.0, high = 127.0>, <tensor = "h", low = -127.0, high = 127.0>], gains = [<tensor = "h", values = array<f32 [2] [1.0, 4.0]>>]>} {
  func.func @gains(%x: tensor<1x1x1x1xf32>) -> tensor<1x1x1x1xf32> {
    %h_weights = nn.constant dense<[[[[127.0]]], [[[127.0]]]]> : tensor<2x1x1x1xf32>
    %h = nn.conv %x, %h_weights : tensor<1x1x1x2xf32> loc("h"(unknown))
    %y_weights = nn.constant dense<[[[[127.0, 100.0]]]]> : tensor<1x1x1x2xf32>
    %y = nn.conv %h, %y_weights : tensor<1x1x1x1xf32>
    func.return %y : tensor<1x1x1x1xf32>
  }
}
// CHECK-LABEL: @gains
// CHECK-NEXT{LITERAL}: %1 = nn.constant dense<[[[[127]]], [[[127]]]]> : tensor<2x1x1x1xi8>
// CHECK-NEXT: %2 = nn.constant dense<[1.0, 4.0]>
// CHECK-NEXT: %3 = nn.conv %0, %1 scales %2 : tensor<1x1x1x2xi8, #nn.format<quantization = <scale = 1.0>>>
// CHECK-NEXT{LITERAL}: %4 = nn.constant dense<[[[[127, 25]]]]> : tensor<1x1x1x2xi8>
// CHECK-NEXT: nn.conv %3, %4 :

// -----

// With no calibration all goes to FP16. A power of two leaves the weight that FP16 cannot hold.
func.func @fp16(%x: tensor<1x1x1x1xf32>) -> tensor<1x1x1x2xf32> {
  %weights = nn.constant dense<[[[[0.5]]], [[[196608.0]]]]> : tensor<2x1x1x1xf32>
  %y = nn.conv %x, %weights : tensor<1x1x1x2xf32>
  func.return %y : tensor<1x1x1x2xf32>
}
// CHECK-LABEL: @fp16
// CHECK-NEXT{LITERAL}: %1 = nn.constant dense<[[[[0.5]]], [[[1.5]]]]> : tensor<2x1x1x1xf16>
// CHECK-NEXT: %2 = nn.constant dense<[1.0, 131072.0]>
// CHECK-NEXT: nn.conv %0, %1 scales %2 :

// -----

// Two INT8 passes reach -255 but not 255, so that channel changes its sign.
!codes = tensor<1x1x1x2xf32, #nn.format<quantization = <scale = 0.5>>>
func.func @centred_uint8_weights(%x: !codes) -> tensor<1x1x1x2xf32> {
  %weights = nn.constant dense<[[[[255.0, 3.0]]], [[[-200.0, 7.0]]]]> : tensor<2x1x1x2xf32>
  %scales = nn.constant dense<[0.25, 0.25]> : tensor<2xf32>
  %y = nn.conv %x, %weights scales %scales : tensor<1x1x1x2xf32>
  func.return %y : tensor<1x1x1x2xf32>
}
// CHECK-LABEL: @centred_uint8_weights
// CHECK-SAME: tensor<1x1x1x2xi8, #nn.format<quantization = <scale = 0.5>>>
// CHECK-NEXT{LITERAL}: %1 = nn.constant dense<[[[[-255, -3]]], [[[-200, 7]]]]> : tensor<2x1x1x2xi16>
// CHECK-NEXT: %2 = nn.constant dense<[-0.25, 0.25]>
// CHECK-NEXT: nn.conv %0, %1 scales %2 :
