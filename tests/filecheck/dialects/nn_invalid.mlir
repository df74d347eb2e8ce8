// RUN: npu-opt %s --split-input-file --verify-diagnostics --parsing-diagnostics | filecheck %s

func.func @f(%a: tensor<1x2x2x2xf32>) {
  %y = nn.pool %a kind max window [1, 1] : tensor<1x2x2x3xf32>
  func.return
}
// CHECK: nn.pool: the channels must not change

// -----

func.func @f(%a: tensor<1x2x2x2xf32>) {
  %y = nn.lrn %a size 3 alpha 1.0 beta 1.0 bias 1.0 : tensor<4xf32>
  func.return
}
// CHECK: nn.lrn: the shape must not change

// -----

func.func @f(%a: tensor<1x2x2x2xf32>) {
  %y = nn.lrn %a size 0 alpha 1.0 beta 1.0 bias 1.0 : tensor<1x2x2x2xf32>
  func.return
}
// CHECK: nn.lrn: the size must be positive

// -----

func.func @f(%a: tensor<1x2x2x2xf32, #nn.format<layout = NCHW>>) {
  %y = nn.map %a { ^bb0(%p: f32): nn.yield %p } : tensor<1x2x2x2xf32, #nn.format<layout = NHWC>>
  func.return
}
// CHECK: nn.map: inputs need the result's layout; transpose them first

// -----

func.func @f(%a: tensor<1x2x2x2xf32>) {
  %y = nn.map %a { ^bb0(%p: f32): nn.yield %p } : tensor<4xf32>
  func.return
}
// CHECK: nn.map: operands need the result's rank

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = "nn.map"() ({ %r = arith.constant 1.0 : f32  nn.yield %r }) : () -> tensor<4xf32>
  func.return
}
// CHECK: nn.map: expected an operand

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.map %a, %a { ^bb0(%p: f32): nn.yield %p } : tensor<4xf32>
  func.return
}
// CHECK: nn.map: the body needs an argument for each source

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.map %a { ^bb0(%p: f32): "test.termop"() : () -> () } : tensor<4xf32>
  func.return
}
// CHECK: nn.map: a map's body ends with nn.yield

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.map %a { ^bb0(%p: f64): nn.yield %p } : tensor<4xf32>
  func.return
}
// CHECK: nn.map: a map's body computes in f32, f16, i32, i16 or i8

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.map %a {
  ^bb0(%p: f16):
    %r = arith.addf %p, %p : f16
    nn.yield %r
  } : tensor<4xf32>
  func.return
}
// CHECK: a map's body computes in f32, but for nn.apply and nn.reduce

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.map %a {
  ^bb0(%p: i8):
    %r = nn.apply %p by exp : i8
    nn.yield %r
  } : tensor<4xf32>
  func.return
}
// CHECK: exp cannot give i8 from (i8)

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.map %a {
  ^bb0(%p: f16):
    %r = nn.reduce %p by add : f16
    nn.yield %r
  } : tensor<4xf32>
  func.return
}
// CHECK: reduce_sum cannot give f16 from (f16)

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.map %a {
  ^bb0(%p: f16):
    %r = nn.apply %p by reduce_max : f16
    nn.yield %r
  } : tensor<4xf32>
  func.return
}
// CHECK: a reduction is an nn.reduce

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.map %a {
  ^bb0(%p: i8):
    %r = nn.apply %p by lookup table "0x00" : i8
    nn.yield %r
  } : tensor<4xf32>
  func.return
}
// CHECK: a lookup, and only a lookup, has a table of 256 bytes

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.map %a {
  ^bb0(%p: f16):
    %r = nn.apply %p, %p by convert zero_points [0, 128] : i8
    nn.yield %r
  } : tensor<4xf32>
  func.return
}
// CHECK: only a conversion has zero points: two, within INT8

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.map %a { ^bb0(%p: f32): %r = math.tan %p : f32  nn.yield %r } : tensor<4xf32>
  func.return
}
// CHECK: nn.map: a map's body cannot hold math.tan; it takes arith.constant, arith.addf

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.map %a { ^bb0(%p: f32): %r = arith.addf %p, %r : f32  nn.yield %r } : tensor<4xf32>
  func.return
}
// CHECK: nn.map: a map's body reads only its own, earlier values

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.map %a axis 0 { ^bb0(%p: f32): %r = nn.reduce %p by mul : f32  nn.yield %r } : tensor<1xf32>
  func.return
}
// CHECK: nn.reduce: a reduction is by add, max or min

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.map %a { ^bb0(%p: f32): %r = nn.reduce %p by add : f32  nn.yield %r } : tensor<1xf32>
  func.return
}
// CHECK: nn.map: a reduction, and only a reduction, needs an axis

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.map %a axis 0 { ^bb0(%p: f32): nn.yield %p } : tensor<4xf32>
  func.return
}
// CHECK: nn.map: a reduction, and only a reduction, needs an axis

// -----

func.func @f(%a: tensor<4xf32>, %b: tensor<3xf32>) {
  %y = nn.map %a, %b { ^bb0(%p: f32, %q: f32): %r = arith.addf %p, %q : f32  nn.yield %r } : tensor<4xf32>
  func.return
}
// CHECK: nn.map: its add does not broadcast

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.map %a axis 0 { ^bb0(%p: f32): %r = nn.reduce %p by max : f32  nn.yield %r } : tensor<4xf32>
  func.return
}
// CHECK: nn.map: the body gives the shape [1]

// -----

func.func @f(%a: tensor<1x1x1x1xi8>) {
  %t = nn.constant dense<0> : tensor<256xi8>
  %y = nn.lookup %a, %t : tensor<1xi8>
  func.return
}
// CHECK: nn.lookup: the shape must not change

// -----

func.func @f(%a: tensor<1x1x1x1xi8>) {
  %t = nn.constant dense<0> : tensor<1xi8>
  %y = nn.lookup %a, %t : tensor<1x1x1x1xi8>
  func.return
}
// CHECK: nn.lookup: a table has 256 INT8 entries, and maps INT8 to INT8

// -----

func.func @f(%a: tensor<1x1x1x1xi8, #nn.format<quantization = <scale = 0.5>>>) {
  %t = nn.constant dense<0> : tensor<256xi8>
  %y = nn.lookup %a, %t domain <scale = 0.25> : tensor<1x1x1x1xi8>
  func.return
}
// CHECK: nn.lookup: the table was made for another scale or zero point than the input has

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.move %a pieces [<operand = 0, axes = [0], runs = [[4]]>] : tensor<4xf16>
  func.return
}
// CHECK: nn.move: operands need the result's rank and element type

// -----

func.func @f(%a: tensor<4xi8>) {
  %y = nn.move %a pieces [<operand = 0, axes = [0], runs = [[4]]>] : tensor<4xi8, #nn.format<quantization = <scale = 2.0>>>
  func.return
}
// CHECK: nn.move: codes are only copied, so operands need the result's scale and zero point

// -----

func.func @f(%a: tensor<1x2x2x2xf32, #nn.format<layout = NCHW>>) {
  %y = nn.move %a pieces [<operand = 0, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [2]]>] : tensor<1x2x2x2xf32, #nn.format<layout = NHWC>>
  func.return
}
// CHECK: nn.move: only a move that permutes axes changes the layout

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.move %a pieces [<operand = 1, axes = [0], runs = [[4]]>] : tensor<4xf32>
  func.return
}
// CHECK: nn.move: each piece names an operand, and each operand has a piece

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.move %a pieces [<operand = 0, axes = [1], runs = [[4]]>] : tensor<4xf32>
  func.return
}
// CHECK: nn.move: a piece needs a permutation of the axes

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.move %a pieces [<operand = 0, axes = [0], runs = [[0]]>] : tensor<4xf32>
  func.return
}
// CHECK: nn.move: a run is empty

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.move %a pieces [<operand = 0, axes = [0], runs = [[4 start 1]]>] : tensor<4xf32>
  func.return
}
// CHECK: nn.move: a run is out of bounds

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.move %a pieces [<operand = 0, axes = [0], runs = [[2, 2 at 1]]>] : tensor<4xf32>
  func.return
}
// CHECK: nn.move: pieces, and the runs of one, must not overlap

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.move %a pieces [<operand = 0, axes = [0], runs = [[2]]>, <operand = 0, axes = [0], runs = [[2 at 1]]>] : tensor<4xf32>
  func.return
}
// CHECK: nn.move: pieces, and the runs of one, must not overlap

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.reshape %a : tensor<5xf32>
  func.return
}
// CHECK: nn.reshape: the size and element type must not change

// -----

func.func @f(%a: tensor<1x1x1x1xi8>) {
  %y = nn.reshape %a : tensor<1x1x1x1xi8, #nn.format<quantization = <scale = 0.5>>>
  func.return
}
// CHECK: nn.reshape: codes are only copied, so operands need the result's scale and zero point

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.stack %a, %a : tensor<9xf32>
  func.return
}
// CHECK: nn.stack: operands need the result's element type and, together, its size

// -----

func.func @f(%a: tensor<4xf32>) {
  %y = nn.stack %a, %a : tensor<8xf32>
  %z = nn.reshape %y : tensor<2x4xf32>
  func.return
}
// CHECK: nn.stack: only func.return may read it

// -----

func.func @f(%a: tensor<2x2xf32>) {
  %y = nn.stack %a, %a channels : tensor<4x2xf32>
  func.return
}
// CHECK: nn.stack: operands may differ from the result only in their channels
