// RUN: npu-opt %s --split-input-file --verify-diagnostics --parsing-diagnostics | filecheck %s

func.func @f(%a: tensor<4xf32>) {
  %y = nn.reshape %a : tensor<4xf64>
  func.return
}
// CHECK: nn.reshape: expected a tensor of i8, i16, i32, f16 or f32

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.reshape %a : tensor<?xf32>
  func.return
}
// CHECK: nn.reshape: a tensor's sizes must be known, and positive

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.reshape %a : tensor<65536x65537xf32>
  func.return
}
// CHECK: nn.reshape: a tensor has at most 4,294,967,296 values

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.reshape %a : tensor<4xf32, #nn.format<layout = NHWC>>
  func.return
}
// CHECK: nn.reshape: a layout is NCHW or NHWC, and needs rank 4

// -----

func.func @f(%a: tensor<1x2x2x2xf32>) {
  %y = nn.reshape %a : tensor<1x2x2x2xf32, #nn.format<layout = NC1HWC0>>
  func.return
}
// CHECK: nn.reshape: a layout is NCHW or NHWC, and needs rank 4

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.reshape %a : tensor<4xf16, #nn.format<quantization = <scale = 1.0>>>
  func.return
}
// CHECK: nn.reshape: an f16 tensor holds real values, with no scale

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.reshape %a : tensor<4xi8, #nn.format<quantization = <scale = 0.0>>>
  func.return
}
// CHECK: nn.reshape: a scale must be positive, and a zero point within INT8

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.reshape %a : tensor<4xi8, #nn.format<quantization = <scale = 1.0, zero_point = 128>>>
  func.return
}
// CHECK: nn.reshape: a scale must be positive, and a zero point within INT8

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.map %a scaling [2.0] { ^bb0(%p: f32): nn.yield %p } : tensor<4xf32>
  func.return
}
// CHECK: nn.map: scaling and offsets need an entry for each input, and one for the result

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.map %a scaling [1.0, 0.0] { ^bb0(%p: f32): nn.yield %p } : tensor<4xf32>
  func.return
}
// CHECK: nn.map: scaling is finite, and not 0 for the result

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.map %a scaling [nan, 1.0] { ^bb0(%p: f32): nn.yield %p } : tensor<4xf32>
  func.return
}
// CHECK: nn.map: scaling is finite, and not 0 for the result

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.map %a offsets [256, 0] { ^bb0(%p: f32): nn.yield %p } : tensor<4xf32>
  func.return
}
// CHECK: nn.map: {{.*}}an offset is within 255

// -----

func.func @f(%a: tensor<1x1x1x1xi8>) {
  %y = nn.pool %a kind max window [1, 1] scaling [1.0e30, 1.0e-30] : tensor<1x1x1x1xi8>
  func.return
}
// CHECK: nn.pool: its scales are too far apart

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.reshape %a scaling [1.0, 2.0] : tensor<4xf32>
  func.return
}
// CHECK: nn.reshape: nn.reshape takes no scaling or offsets

// -----

!tiny = tensor<1x1x1x1xi8, #nn.format<quantization = <scale = 1.0e-30>>>
func.func @f(%a: !tiny) {
  %y = nn.map %a scaling [1.0, 1.0e-300] { ^bb0(%p: f32): nn.yield %p } : !tiny
  func.return
}
// CHECK: nn.map: a result cannot be multiplied by 0

// -----

!tiny = tensor<1x1x1x1xi8, #nn.format<quantization = <scale = 1.0e-30>>>
func.func @f(%a: !tiny) {
  %y = nn.pool %a kind max window [1, 1] scaling [1.0, 1.0e-300] : !tiny
  func.return
}
// CHECK: nn.pool: its scales are too far apart

// -----

func.func @f() {
  %c = nn.constant dense<"0x0000803F0000803F00"> : tensor<2xf32>
  func.return
}
// CHECK: nn.constant: its bytes do not fill its type
