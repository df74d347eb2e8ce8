// RUN: npu-opt %s --split-input-file --verify-diagnostics --parsing-diagnostics | filecheck %s

func.func @f(%a: tensor<1x2x2x2xf32>) {
  %y = nn.conv %a, %a : tensor<1x2x2x2xf32>
  func.return
}
// CHECK: nn.conv: its weights must be an nn.constant

// -----

func.func @f(%a: tensor<1x1x1x1xi8>) {
  %w = nn.constant dense<1> : tensor<1x1x1x1xi8, #nn.format<quantization = <scale = 0.5>>>
  %y = nn.conv %a, %w : tensor<1x1x1x1xi8>
  func.return
}
// CHECK: nn.conv: the values of its weights need no quantization in their type

// -----

func.func @f(%a: tensor<1x2x2x2xf32>) {
  %w = nn.constant dense<1.0> : tensor<2x2xf32>
  %y = nn.conv %a, %w : tensor<1x2x2x2xf32>
  func.return
}
// CHECK: nn.conv: weights must have rank 4

// -----

func.func @f(%a: tensor<1x2x2x2xf32>, %b: tensor<4xf32>) {
  %w = nn.constant dense<1.0> : tensor<2x1x1x2xf32>
  %y = nn.conv %a, %w residual %b : tensor<1x2x2x2xf32>
  func.return
}
// CHECK: nn.conv: the residual must have the result's shape

// -----

func.func @f(%a: tensor<1x2x3x2xf32>, %b: tensor<1x1x3x1xf32>) {
  %y = nn.matmul %a, %a residual %b : tensor<1x2x3x3xf32>
  func.return
}
// CHECK: nn.matmul: the residual must be [N, H, M, C], with 1 for any of N, H and M

// -----

func.func @f(%a: tensor<1x2x2x2xf32>) {
  %w = nn.constant dense<1.0> : tensor<2x1x1x2xf32>
  %b = nn.constant dense<0.0> : tensor<1xf32>
  %y = nn.conv %a, %w bias %b : tensor<1x2x2x2xf32>
  func.return
}
// CHECK: nn.conv: bias and multipliers need one value for each output channel

// -----

func.func @f(%a: tensor<1x2x2x2xf32>) {
  %w = nn.constant dense<1.0> : tensor<2x1x1x2xf32>
  %s = nn.constant dense<1.0> : tensor<3xf32>
  %y = nn.conv %a, %w scales %s : tensor<1x2x2x2xf32>
  func.return
}
// CHECK: nn.conv: bias and multipliers need one value for each output channel

// -----

func.func @f(%a: tensor<1x2x2x2xf32>) {
  %w = nn.constant dense<1.0> : tensor<2x1x1x2xf32>
  %b = nn.constant dense<0> : tensor<2xi32>
  %y = nn.conv %a, %w bias %b : tensor<1x2x2x2xf32>
  func.return
}
// CHECK: nn.conv: the bias must have the type of the sums

// -----

func.func @f(%a: tensor<1x1x1x1xi8, #nn.format<quantization = <scale = 1.0, zero_point = 1>>>) {
  %w = nn.constant dense<1> : tensor<1x1x1x1xi8>
  %b = nn.constant dense<0> : tensor<2xi32>
  %y = nn.conv %a, %w bias %b : tensor<1x1x1x1xi8>
  func.return
}
// CHECK: nn.conv: the bias needs an i32 for each filter

// -----

func.func @f(%a: tensor<1x2x2x2xf32>) {
  %w = nn.constant dense<1.0> : tensor<2x1x1x2xf32>
  %y = nn.conv %a, %w clamp [0.0] : tensor<1x2x2x2xf32>
  func.return
}
// CHECK: nn.conv: a clamp has two limits

// -----

func.func @f(%a: tensor<1x2x2x2xf32>) {
  %w = nn.constant dense<1.0> : tensor<2x1x1x2xf32>
  %y = nn.conv %a, %w clamp [6.0, 0.0] : tensor<1x2x2x2xf32>
  func.return
}
// CHECK: nn.conv: a clamp goes from low to high

// -----

func.func @f(%a: tensor<1x2x2x2xf32>) {
  %w = nn.constant dense<1.0> : tensor<2x1x1x2xf32>
  %y = nn.conv %a, %w rounding <scale = 1.0> : tensor<1x2x2x2xf32>
  func.return
}
// CHECK: nn.conv: only an INT8 result has a rounding or a zero point

// -----

func.func @f(%a: tensor<1x1x1x1xi8>) {
  %w = nn.constant dense<1> : tensor<1x1x1x1xi8>
  %y = nn.conv %a, %w rounding <scale = -1.0> : tensor<1x1x1x1xi8>
  func.return
}
// CHECK: nn.conv: a scale must be positive

// -----

func.func @f(%a: tensor<1x1x1x1xi8>) {
  %w = nn.constant dense<1> : tensor<1x1x1x1xi8>
  %t = nn.constant dense<0> : tensor<256xi8>
  %y = nn.conv %a, %w table %t : tensor<1x1x1x1xi8>
  func.return
}
// CHECK: nn.conv: a table needs a domain, and only a table

// -----

func.func @f(%a: tensor<1x1x1x1xi8>) {
  %w = nn.constant dense<1> : tensor<1x1x1x1xi8>
  %y = nn.conv %a, %w domain <scale = 1.0> : tensor<1x1x1x1xi8>
  func.return
}
// CHECK: nn.conv: a table needs a domain, and only a table

// -----

func.func @f(%a: tensor<1x1x1x1xi8>) {
  %w = nn.constant dense<1> : tensor<1x1x1x1xi8>
  %t = nn.constant dense<0> : tensor<256xi8>
  %y = nn.conv %a, %w table %t domain <scale = 1.0> scaling [1.0, 2.0] : tensor<1x1x1x1xi8>
  func.return
}
// CHECK: nn.conv: a table's result has no scaling

// -----

func.func @f(%a: tensor<1x1x1x1xi8>) {
  %w = nn.constant dense<1> : tensor<1x1x1x1xi8>
  %t = nn.constant dense<0> : tensor<256xi8>
  %y = nn.conv %a, %w table %t domain <scale = 1.0> : tensor<1x1x1x1xi8, #nn.format<quantization = <scale = 0.5>>>
  func.return
}
// CHECK: nn.conv: the values of its table need the result's scale and zero point

// -----

func.func @f(%a: tensor<1x1x1x1xi8>) {
  %w = nn.constant dense<1> : tensor<1x1x1x1xi8>
  %t = nn.constant dense<0> : tensor<1xi8>
  %y = nn.conv %a, %w table %t domain <scale = 1.0> : tensor<1x1x1x1xi8>
  func.return
}
// CHECK: nn.conv: a table has 256 INT8 entries and gives an INT8 result

// -----

func.func @f(%a: tensor<1x1x1x1xi8>) {
  %w = nn.constant dense<1> : tensor<1x1x1x1xi8>
  %t = nn.constant dense<0> : tensor<256xi8>
  %y = nn.conv %a, %w table %t domain <scale = 1.0> clamp [0.0, 6.0] : tensor<1x1x1x1xi8>
  func.return
}
// CHECK: nn.conv: a table takes the place of the clamp

// -----

func.func @f(%a: tensor<4xf32>) {
  %w = nn.constant dense<1.0> : tensor<2x1x1x2xf32>
  %y = nn.conv %a, %w : tensor<1x2x2x2xf32>
  func.return
}
// CHECK: nn.conv: operand and result must have rank 4

// -----

func.func @f(%a: tensor<1x2x2x2xf32>) {
  %w = nn.constant dense<1.0> : tensor<2x1x1x2xf32>
  %y = nn.conv %a, %w : tensor<f32>
  func.return
}
// CHECK: nn.conv: operand and result must have rank 4

// -----

func.func @f(%a: tensor<1x2x2x2xf32, #nn.format<layout = NCHW>>) {
  %w = nn.constant dense<1.0> : tensor<2x1x1x2xf32>
  %y = nn.conv %a, %w : tensor<1x2x2x2xf32>
  func.return
}
// CHECK: nn.conv: channels must come last

// -----

func.func @f(%a: tensor<1x2x2x2xf32>) {
  %w = nn.constant dense<1.0> : tensor<2x1x1x2xf32>
  %y = nn.conv %a, %w : tensor<3x2x2x2xf32>
  func.return
}
// CHECK: nn.conv: the batch size must not change

// -----

func.func @f(%a: tensor<1x2x2x2xf32>) {
  %w = nn.constant dense<1.0> : tensor<2x1x1x2xf32>
  %y = nn.conv %a, %w stride [2] : tensor<1x2x2x2xf32>
  func.return
}
// CHECK: nn.conv: a window has rows and columns

// -----

func.func @f(%a: tensor<1x2x2x2xf32>) {
  %w = nn.constant dense<1.0> : tensor<2x1x1x2xf32>
  %y = nn.conv %a, %w stride [0, 1] : tensor<1x2x2x2xf32>
  func.return
}
// CHECK: nn.conv: kernel, stride and dilation must be positive

// -----

func.func @f(%a: tensor<1x2x2x2xf32>) {
  %w = nn.constant dense<1.0> : tensor<2x1x1x2xf32>
  %y = nn.conv %a, %w pad [-1, 0] : tensor<1x2x2x2xf32>
  func.return
}
// CHECK: nn.conv: {{.*}}padding must not be negative

// -----

func.func @f(%a: tensor<1x2x2x2xf32>) {
  %w = nn.constant dense<1.0> : tensor<2x1x1x2xf32>
  %y = nn.conv %a, %w groups 3 : tensor<1x2x2x2xf32>
  func.return
}
// CHECK: nn.conv: groups must divide the input and output channels

// -----

func.func @f(%a: tensor<1x2x2x2xf32>) {
  %w = nn.constant dense<1.0> : tensor<2x1x1x2xf32>
  %y = nn.conv %a, %w groups 2 : tensor<1x2x2x2xf32>
  func.return
}
// CHECK: nn.conv: weights must have the shape [2, 1, 1, 1]

// -----

func.func @f(%a: tensor<1x1x1x1xi8>) {
  %w = nn.constant dense<1.0> : tensor<1x1x1x1xf32>
  %y = nn.conv %a, %w : tensor<1x1x1x1xi8>
  func.return
}
// CHECK: nn.conv: weights must have the operand's type

// -----

func.func @f(%a: tensor<1x2x2x2xf32>, %b: tensor<1x2x2x3xf32>) {
  %y = nn.matmul %a, %b : tensor<1x2x2x2xf32>
  func.return
}
// CHECK: nn.matmul: operands must be [N, H, M, K] and [N, H, C, K]

// -----

func.func @f(%a: tensor<1x2x2x2xf32>) {
  %y = nn.matmul %a, %a : tensor<1x2x2x3xf32>
  func.return
}
// CHECK: nn.matmul: the result must be [N, H, M, C]

// -----

func.func @f(%a: tensor<1x2x2x2xf32>) {
  %y = nn.matmul %a, %a : tensor<f32>
  func.return
}
// CHECK: nn.matmul: operand and result must have rank 4

// -----

func.func @f(%a: tensor<1x2x2x2xf32>, %b: tensor<1x2x2x2xf16>) {
  %y = nn.matmul %a, %b : tensor<1x2x2x2xf32>
  func.return
}
// CHECK: nn.matmul: operands must have one element type

// -----

builtin.module attributes {nn.constraints = #nn.constraints<backend = "small", residual = false>} {
  func.func @f(%a: tensor<1x2x2x2xf32>) {
    %y = nn.matmul %a, %a residual %a : tensor<1x2x2x2xf32>
    func.return
  }
}
// CHECK: nn.matmul: a product of the small back end takes no residual

// -----

builtin.module attributes {nn.constraints = #nn.constraints<backend = "small", table = false>} {
  func.func @f(%a: tensor<1x1x1x1xi8>) {
    %t = nn.constant dense<0> : tensor<256xi8>
    %y = nn.matmul %a, %a table %t domain <scale = 1.0> : tensor<1x1x1x1xi8>
    func.return
  }
}
// CHECK: nn.matmul: a product of the small back end takes no table
