// RUN: npu-opt %s -p nn-tabulate | filecheck %s

// The table starts at -128: |-128| saturates to 127, and negated that is -127, or 0x81.
func.func @a_chain_is_one_table(%x: tensor<4xi8>) -> tensor<4xi8> {
  %size = nn.map %x { ^bb0(%p: f32): %r = math.absf %p : f32  nn.yield %r } : tensor<4xi8>
  %y = nn.map %size { ^bb0(%p: f32): %r = arith.negf %p : f32  nn.yield %r } : tensor<4xi8>
  func.return %y : tensor<4xi8>
}
// CHECK-LABEL: @a_chain_is_one_table
// CHECK-NEXT: %0 = nn.constant dense<"0x81818283{{.*}}FEFF00FFFE{{.*}}8281">
// CHECK:      %y = nn.lookup %x, %0 :
// CHECK-NEXT: func.return %y

func.func @a_table_gives_only_int8(%x: tensor<4xi8>) -> tensor<4xf16> {
  %y = nn.map %x { ^bb0(%p: f32): %r = math.exp %p : f32  nn.yield %r } : tensor<4xf16>
  func.return %y : tensor<4xf16>
}
// CHECK-LABEL: @a_table_gives_only_int8
// CHECK-NEXT: nn.map

// x + |x| is 0 up to x = 0, and then 2x until it saturates.
func.func @branches_that_meet_are_one_table(%x: tensor<4xi8>) -> tensor<4xi8> {
  %size = nn.map %x { ^bb0(%p: f32): %r = math.absf %p : f32  nn.yield %r } : tensor<4xi8>
  %y = nn.map %x, %size { ^bb0(%p: f32, %q: f32): %r = arith.addf %p, %q : f32  nn.yield %r } : tensor<4xi8>
  func.return %y : tensor<4xi8>
}
// CHECK-LABEL: @branches_that_meet_are_one_table
// CHECK-NEXT: %0 = nn.constant dense<"0xFF0000{{0*}}020406{{.*}}7C7E7F7F{{(7F)*}}">
// CHECK:      %y = nn.lookup %x, %0 :
// CHECK-NEXT: func.return %y
