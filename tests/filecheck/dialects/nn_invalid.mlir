// RUN: npu-opt %s --split-input-file --verify-diagnostics --parsing-diagnostics | filecheck %s

func.func @f(%a: tensor<1x2x2x2xf32>) {
  %y = nn.reshape(%a) <> : tensor<8xf64>
  func.return
}
// CHECK: expected a tensor of i8, i32, f16 or f32

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.reshape(%z) <> : tensor<4xf32>
  func.return
}
// CHECK: the value is used before it is defined

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = "nn.reshape"(%a) <{parameters = 1 : i32, source = #nn.origin<>}> : (tensor<4xf32>) -> tensor<4xf32>
  func.return
}
// CHECK: wrong kind of parameters

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.constant(%a) <value = array<f32 [1] [0.0]>> : tensor<1xf32>
  func.return
}
// CHECK: a constant has no operands

// -----

func.func @f() {
  %y = nn.constant() <value = array<f32 [1] [0.0]>> : tensor<4xf32>
  func.return
}
// CHECK: the value must have the result's type

// -----

func.func @f(%a: tensor<1x2x2x2xf32>) {
  %y = nn.conv(%a, %a) <weights = array<f32 [2, 1, 1, 2] [1.0, 2.0, 3.0, 4.0]>> : tensor<1x2x2x2xf32>
  func.return
}
// CHECK: expected 1 operands

// -----

func.func @f(%a: tensor<1x2x2x2xf32>, %b: tensor<4xf32>) {
  %y = nn.conv(%a, %b) <weights = array<f32 [2, 1, 1, 2] [1.0, 2.0, 3.0, 4.0]>, write_back = <residual = <>>> : tensor<1x2x2x2xf32>
  func.return
}
// CHECK: the residual must have the result's shape

// -----

func.func @f(%a: tensor<1x2x2x2xf32>) {
  %y = nn.conv(%a) <weights = array<f32 [2, 1, 1, 2] [1.0, 2.0, 3.0, 4.0]>, bias = array<f32 [1] [0.0]>> : tensor<1x2x2x2xf32>
  func.return
}
// CHECK: bias and multipliers need one value for each output channel

// -----

func.func @f(%a: tensor<1x2x2x2xf32>) {
  %y = nn.conv(%a) <weights = array<f32 [2, 1, 1, 2] [1.0, 2.0, 3.0, 4.0]>, bias = array<i32 [2] [0, 0]>> : tensor<1x2x2x2xf32>
  func.return
}
// CHECK: the bias must have the type of the sums

// -----

func.func @f(%a: tensor<1x1x1x1xi8>) {
  %y = nn.conv(%a) <weights = array<i8 [1, 1, 1, 1] [1]>, multipliers = array<f32 [1] [1.0000001]>> : tensor<1x1x1x1xi8>
  func.return
}
// CHECK: a multiplier has more than 22 significant bits

// -----

func.func @f(%a: tensor<1x1x1x1xi8>) {
  %y = nn.conv(%a) <weights = array<i8 [1, 1, 1, 1] [1]>, table = array<i8 [1] [0]>> : tensor<1x1x1x1xi8>
  func.return
}
// CHECK: a table has 256 INT8 entries and gives an INT8 result

// -----

func.func @f(%a: tensor<1x1x1x1xi8>) {
  %y = nn.conv(%a) <weights = array<i8 [1, 1, 1, 1] [1]>, write_back = <clamp = [0.0, 6.0]>, table = array<i8 [256] "0x00000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000">> : tensor<1x1x1x1xi8>
  func.return
}
// CHECK: a table takes the place of the clamp

// -----

func.func @f(%a: tensor<4x2xf32>) {
  %y = nn.conv(%a) <weights = array<f32 [2, 1, 1, 2] [1.0, 2.0, 3.0, 4.0]>> : tensor<1x2x2x2xf32>
  func.return
}
// CHECK: operand and result must have rank 4

// -----

func.func @f(%a: tensor<1x2x2x2xf32, #nn.format<layout = NCHW>>) {
  %y = nn.conv(%a) <weights = array<f32 [2, 1, 1, 2] [1.0, 2.0, 3.0, 4.0]>> : tensor<1x2x2x2xf32>
  func.return
}
// CHECK: channels must come last

// -----

func.func @f(%a: tensor<1x2x2x2xf32>) {
  %y = nn.conv(%a) <weights = array<f32 [2, 1, 1, 2] [1.0, 2.0, 3.0, 4.0]>> : tensor<3x2x2x2xf32>
  func.return
}
// CHECK: the batch size must not change

// -----

func.func @f(%a: tensor<1x2x2x2xf32>) {
  %y = nn.conv(%a) <weights = array<f32 [2, 1, 1, 2] [1.0, 2.0, 3.0, 4.0]>, window = <stride = [0, 1]>> : tensor<1x2x2x2xf32>
  func.return
}
// CHECK: kernel, stride and dilation must be positive

// -----

func.func @f(%a: tensor<1x2x2x2xf32>) {
  %y = nn.conv(%a) <weights = array<f32 [2, 1, 1, 2] [1.0, 2.0, 3.0, 4.0]>, groups = 3> : tensor<1x2x2x2xf32>
  func.return
}
// CHECK: groups must divide the input and output channels

// -----

func.func @f(%a: tensor<1x2x2x2xf32>) {
  %y = nn.conv(%a) <weights = array<f32 [2, 1, 1, 2] [1.0, 2.0, 3.0, 4.0]>, groups = 2> : tensor<1x2x2x2xf32>
  func.return
}
// CHECK: weights must have the shape [2, 1, 1, 1]

// -----

func.func @f(%a: tensor<1x1x1x1xi8>) {
  %y = nn.conv(%a) <weights = array<f32 [1, 1, 1, 1] [1.0]>> : tensor<1x1x1x1xi8>
  func.return
}
// CHECK: weights must have the operand's type

// -----

func.func @f(%a: tensor<1x1x1x1xi8>) {
  %y = nn.conv(%a) <weights = array<i16 [1, 1, 1, 1] [255]>> : tensor<1x1x1x1xi8>
  func.return
}
// CHECK: two INT8 passes reach only weights from -256 to 254

// -----

func.func @f(%a: tensor<1x2x2x2xf32>, %b: tensor<1x2x2x3xf32>) {
  %y = nn.matmul(%a, %b) <> : tensor<1x2x2x2xf32>
  func.return
}
// CHECK: operands must be [N, H, M, K] and [N, H, C, K]

// -----

func.func @f(%a: tensor<1x2x2x2xf32>) {
  %y = nn.matmul(%a, %a) <> : tensor<1x2x2x3xf32>
  func.return
}
// CHECK: the result must be [N, H, M, C]

// -----

func.func @f(%a: tensor<1x2x2x2xf32>, %b: tensor<1x2x2x2xf16>) {
  %y = nn.matmul(%a, %b) <> : tensor<1x2x2x2xf32>
  func.return
}
// CHECK: operands must have one element type

// -----

func.func @f(%a: tensor<1x2x2x2xf32>) {
  %y = nn.pool(%a, %a) <kind = max, window = <>> : tensor<1x2x2x2xf32>
  func.return
}
// CHECK: expected one operand

// -----

func.func @f(%a: tensor<1x2x2x2xf32>) {
  %y = nn.pool(%a) <kind = max, window = <>> : tensor<1x2x2x3xf32>
  func.return
}
// CHECK: the channels must not change

// -----

func.func @f(%a: tensor<1x1x1x1xi8>) {
  %y = nn.pool(%a) <kind = max, window = <>, rescale = <multiplier = 0.1>> : tensor<1x1x1x1xi8>
  func.return
}
// CHECK: a multiplier has more than 22 significant bits

// -----

func.func @f(%a: tensor<1x2x2x2xf32>) {
  %y = nn.lrn(%a) <rule = <size = 3, alpha = 1.0, beta = 1.0, bias = 1.0>> : tensor<4xf32>
  func.return
}
// CHECK: the shape must not change

// -----

func.func @f(%a: tensor<1x2x2x2xf32>) {
  %y = nn.lrn(%a) <rule = <size = 0, alpha = 1.0, beta = 1.0, bias = 1.0>> : tensor<1x2x2x2xf32>
  func.return
}
// CHECK: the size must be positive

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.map(%a) <body = []> : tensor<4xf32>
  func.return
}
// CHECK: expected an operand and a term

// -----

func.func @f(%a: tensor<1x2x2x2xf32>) {
  %y = nn.map(%a) <body = [input(0)]> : tensor<4xf32>
  func.return
}
// CHECK: operands need the result's rank

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.map(%a) <body = [input(0)], sources = [<>, <>]> : tensor<4xf32>
  func.return
}
// CHECK: expected one source for each operand

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.map(%a) <body = [input(0), reduce_sum(0)]> : tensor<1xf32>
  func.return
}
// CHECK: a reduction, and only a reduction, needs an axis

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.map(%a) <body = [input(0), add(0, 1)]> : tensor<4xf32>
  func.return
}
// CHECK: term 1 needs 2 earlier terms

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.map(%a) <body = [input(1)]> : tensor<4xf32>
  func.return
}
// CHECK: term 0 names no operand

// -----

func.func @f(%a: tensor<4xf32>, %b: tensor<3xf32>) {
  %y = nn.map(%a, %b) <body = [input(0), input(1), add(0, 1)]> : tensor<4xf32>
  func.return
}
// CHECK: term 2 does not broadcast

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.map(%a) <body = [input(0), reduce_max(0)], axis = 0> : tensor<4xf32>
  func.return
}
// CHECK: the last term has the shape [1]

// -----

func.func @f(%a: tensor<1x1x1x1xi8>) {
  %y = nn.lookup(%a) <table = array<i8 [1] [0]>> : tensor<1xi8>
  func.return
}
// CHECK: the shape must not change

// -----

func.func @f(%a: tensor<1x1x1x1xi8>) {
  %y = nn.lookup(%a) <table = array<i8 [1] [0]>> : tensor<1x1x1x1xi8>
  func.return
}
// CHECK: a table has 256 INT8 entries, and maps INT8 to INT8

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.move(%a) <pieces = [<operand = 0, axes = [0], runs = [[4]]>]> : tensor<4xf16>
  func.return
}
// CHECK: operands need the result's rank and element type

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.move(%a) <pieces = [<operand = 1, axes = [0], runs = [[4]]>]> : tensor<4xf32>
  func.return
}
// CHECK: each piece names an operand, and each operand has a piece

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.move(%a) <pieces = [<operand = 0, axes = [1], runs = [[4]]>]> : tensor<4xf32>
  func.return
}
// CHECK: a piece needs a permutation of the axes

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.move(%a) <pieces = [<operand = 0, axes = [0], runs = [[0]]>]> : tensor<4xf32>
  func.return
}
// CHECK: a run is empty

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.move(%a) <pieces = [<operand = 0, axes = [0], runs = [[4 start 1]]>]> : tensor<4xf32>
  func.return
}
// CHECK: a run is out of bounds

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.move(%a) <pieces = [<operand = 0, axes = [0], runs = [[2, 2 at 1]]>]> : tensor<4xf32>
  func.return
}
// CHECK: pieces, and the runs of one, must not overlap

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.move(%a) <pieces = [<operand = 0, axes = [0], runs = [[2]]>, <operand = 0, axes = [0], runs = [[2 at 1]]>]> : tensor<4xf32>
  func.return
}
// CHECK: pieces, and the runs of one, must not overlap

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.reshape(%a) <> : tensor<5xf32>
  func.return
}
// CHECK: the size and element type must not change
