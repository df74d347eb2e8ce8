// RUN: npu-opt %s --split-input-file --verify-diagnostics --parsing-diagnostics | filecheck %s

func.func @f(%a: tensor<4xf32>) {
  %y = nn.reshape %z : tensor<4xf32>
  func.return
}
// CHECK: the value is used before it is defined

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.reshape %a#1 : tensor<4xf32>
  func.return
}
// CHECK: the value is used before it is defined

// -----

func.func @f(%a: tensor<1x2x2x2xf32>) {
  %y = nn.conv %a : tensor<1x2x2x2xf32>
  func.return
}
// CHECK: nn.conv needs its operand 'weights'

// -----

func.func @f(%a: tensor<1x2x2x2xf32>) {
  %y = nn.pool %a, %a kind max window [1, 1] : tensor<1x2x2x2xf32>
  func.return
}
// CHECK: nn.pool has too many operands

// -----

func.func @f(%a: tensor<1x2x2x2xf32>) {
  %w = nn.constant dense<1.0> : tensor<2x1x1x2xf32>
  %y = nn.conv %a, %w residual %a, %a : tensor<1x2x2x2xf32>
  func.return
}
// CHECK: nn.conv: expected 0 or 1 values for residual, but got 2

// -----

func.func @f(%a: tensor<1x2x2x2xf32>) {
  %w = nn.constant dense<1.0> : tensor<2x1x1x2xf32>
  %y = nn.conv %a, %w groups 9223372036854775808 : tensor<1x2x2x2xf32>
  func.return
}
// CHECK: the number is too large

// -----

func.func @f(%a: tensor<1x2x2x2xf32>) {
  %w = nn.constant dense<1.0> : tensor<2x1x1x2xf32>
  %y = nn.conv %a, %w groups 1 groups 1 : tensor<1x2x2x2xf32>
  func.return
}
// CHECK: nn.conv repeats 'groups'; its keywords are bias, {{.*}}groups

// -----

func.func @f(%a: tensor<1x2x2x2xf32>) {
  %w = nn.constant dense<1.0> : tensor<2x1x1x2xf32>
  %y = nn.conv %a, %w pads [0, 0] : tensor<1x2x2x2xf32>
  func.return
}
// CHECK: nn.conv has no 'pads'; its keywords are bias, {{.*}} pad,

// -----

func.func @f(%a: f32) {
  nn.yield %a twice
}
// CHECK: nn.yield has no 'twice'; its keywords are none

// -----

func.func @f(%a: tensor<1x2x2x2xf32>) {
  %y = nn.pool %a window [1, 1] : tensor<1x2x2x2xf32>
  func.return
}
// CHECK: nn.pool: property 'kind' expected

// -----

func.func @f(%a: tensor<1x2x2x2xf32>) {
  %y = nn.pool %a kind median window [1, 1] : tensor<1x2x2x2xf32>
  func.return
}
// CHECK: {{.*}}max

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = "nn.map"(%a) <{axis = "last"}> ({ ^bb0(%p: f32): nn.yield %p }) : (tensor<4xf32>) -> tensor<4xf32>
  func.return
}
// CHECK: nn.map: {{.*}}"last"

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = "nn.constant"(%a) <{value = dense<0.0> : tensor<4xf32>}> : (tensor<4xf32>) -> tensor<4xf32>
  func.return
}
// CHECK: nn.constant: Expected 0 operand

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = "nn.constant"() <{value = dense<0.0> : tensor<1xf32>}> : () -> tensor<4xf32>
  func.return
}
// CHECK: nn.constant: the value must have the result's type
