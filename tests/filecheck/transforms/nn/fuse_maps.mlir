// RUN: npu-opt %s -p nn-fuse-maps | filecheck %s

!image = tensor<1x2x2x2xf32>

func.func @centre_and_scale(%x: tensor<3x4xf32>) -> tensor<3x4xf32> {
  %sum = nn.map %x axis 1 { ^bb0(%p: f32): %r = nn.reduce %p by add : f32  nn.yield %r } : tensor<3x1xf32> loc("sum")
  %root = nn.map %sum { ^bb0(%p: f32): %r = math.sqrt %p : f32  nn.yield %r } : tensor<3x1xf32> loc("root")
  %centred = nn.map %x, %sum { ^bb0(%p: f32, %q: f32): %r = arith.subf %p, %q : f32  nn.yield %r } : tensor<3x4xf32> loc("sub")
  %y = nn.map %centred, %root { ^bb0(%p: f32, %q: f32): %r = arith.divf %p, %q : f32  nn.yield %r } : tensor<3x4xf32> loc("y"("div"))
  func.return %y : tensor<3x4xf32>
}
// CHECK-LABEL: @centre_and_scale
// CHECK-NEXT: %y = nn.map %x axis 1 {
// CHECK:        %1 = nn.reduce %0 by add
// CHECK-NEXT:   %2 = arith.subf %0, %1
// CHECK-NEXT:   %3 = math.sqrt %1
// CHECK-NEXT:   %4 = arith.divf %2, %3
// CHECK:      } : {{.*}} loc("y"(fused["sum", "root", "sub", "div"]))
// CHECK-NEXT: func.return %y

func.func @a_table_stays_apart(%x: !image) -> !image {
  %weights = nn.constant dense<[[[[3.0]]], [[[4.0]]]]> : tensor<2x1x1x1xf32>
  %conv = nn.conv %x, %weights groups 2 : !image
  %gate = nn.map %conv { ^bb0(%p: f32): %r = math.tanh %p : f32  nn.yield %r } : !image
  %gated = nn.map %conv, %gate { ^bb0(%p: f32, %q: f32): %r = arith.mulf %p, %q : f32  nn.yield %r } : !image
  %y = nn.map %gated, %x { ^bb0(%p: f32, %q: f32): %r = arith.addf %p, %q : f32  nn.yield %r } : !image
  func.return %y : !image
}
// CHECK-LABEL: @a_table_stays_apart
// CHECK-NEXT{LITERAL}: %weights = nn.constant dense<[[[[3.0]]], [[[4.0]]]]>
// CHECK-NEXT: %conv = nn.conv %x, %weights groups 2 :
// CHECK-NEXT: %gated = nn.map %conv {
// CHECK:        %1 = math.tanh %0
// CHECK-NEXT:   %2 = arith.mulf %0, %1
// CHECK:      }
// CHECK-NEXT: %y = nn.map %gated, %x {
// CHECK:        %r = arith.addf %p, %q
// CHECK:      }
// CHECK-NEXT: func.return %y

func.func @a_reduction_takes_in_a_table(%x: !image) -> tensor<1x2x2x1xf32> {
  %weights = nn.constant dense<[[[[3.0]]], [[[4.0]]]]> : tensor<2x1x1x1xf32>
  %conv = nn.conv %x, %weights groups 2 : !image
  %squares = nn.map %conv { ^bb0(%p: f32): %r = arith.mulf %p, %p : f32  nn.yield %r } : !image
  %y = nn.map %squares axis 3 { ^bb0(%p: f32): %r = nn.reduce %p by add : f32  nn.yield %r } : tensor<1x2x2x1xf32>
  func.return %y : tensor<1x2x2x1xf32>
}
// CHECK-LABEL: @a_reduction_takes_in_a_table
// CHECK-NEXT{LITERAL}: %weights = nn.constant dense<[[[[3.0]]], [[[4.0]]]]>
// CHECK-NEXT: %conv = nn.conv %x, %weights groups 2 :
// CHECK-NEXT: %y = nn.map %conv axis 3 {
// CHECK:        %1 = arith.mulf %0, %0
// CHECK-NEXT:   %2 = nn.reduce %1 by add
// CHECK:      }
// CHECK-NEXT: func.return %y

func.func @small_work_is_not_repeated(%x: tensor<3x4xf32>, %s: tensor<1x4xf32>) -> tensor<3x4xf32> {
  %gate = nn.map %s { ^bb0(%p: f32): %r = math.tanh %p : f32  nn.yield %r } : tensor<1x4xf32>
  %y = nn.map %x, %gate { ^bb0(%p: f32, %q: f32): %r = arith.mulf %p, %q : f32  nn.yield %r } : tensor<3x4xf32>
  func.return %y : tensor<3x4xf32>
}
// CHECK-LABEL: @small_work_is_not_repeated
// CHECK-NEXT: %gate = nn.map %s {
// CHECK:        %r = math.tanh %p
// CHECK:      }
// CHECK-NEXT: %y = nn.map %x, %gate {
// CHECK:        %r = arith.mulf %p, %q
// CHECK:      }
// CHECK-NEXT: func.return %y

func.func @one_axis_for_each_map(%x: tensor<3x4xf32>) -> tensor<1x1xf32> {
  %rows = nn.map %x axis 1 { ^bb0(%p: f32): %r = nn.reduce %p by max : f32  nn.yield %r } : tensor<3x1xf32>
  %y = nn.map %rows axis 0 { ^bb0(%p: f32): %r = nn.reduce %p by max : f32  nn.yield %r } : tensor<1x1xf32>
  func.return %y : tensor<1x1xf32>
}
// CHECK-LABEL: @one_axis_for_each_map
// CHECK-NEXT: %rows = nn.map %x axis 1 {
// CHECK:        %r = nn.reduce %p by max
// CHECK:      }
// CHECK-NEXT: %y = nn.map %rows axis 0 {
// CHECK:        %r = nn.reduce %p by max
// CHECK:      }
// CHECK-NEXT: func.return %y

func.func @a_rounding_point_stays(%x: tensor<4xf32>) -> tensor<4xf32> {
  %codes = nn.map %x { ^bb0(%p: f32): %r = math.roundeven %p : f32  nn.yield %r } : tensor<4xf32, #nn.format<quantization = <scale = 1.0>>>
  %y = nn.map %codes { ^bb0(%p: f32): %r = math.exp %p : f32  nn.yield %r } : tensor<4xf32>
  func.return %y : tensor<4xf32>
}
// CHECK-LABEL: @a_rounding_point_stays
// CHECK-NEXT: %codes = nn.map %x {
// CHECK:        %r = math.roundeven %p
// CHECK:      }
// CHECK-NEXT: %y = nn.map %codes {
// CHECK:        %r = math.exp %p
// CHECK:      }
// CHECK-NEXT: func.return %y
