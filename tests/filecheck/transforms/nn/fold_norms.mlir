// RUN: npu-opt %s -p nn-fold-norms,nn-canonicalize | filecheck %s

!row = tensor<1x1x1x2xf32>
!matrix = tensor<2x1x1x2xf32>

func.func @between_dense_layers(%x: !row) -> !row {
  %before = nn.constant dense<[[[[1.0, 2.0]]], [[[3.0, 6.0]]]]> : !matrix
  %stream = nn.conv %x, %before : !row
  %scale = nn.constant dense<[[[[2.0, 4.0]]]]> : !row
  %shift = nn.constant dense<[[[[1.0, 10.0]]]]> : !row
  %normal = nn.map %stream, %scale, %shift axis 3 {
  ^bb0(%a: f32, %g: f32, %b: f32):
    %two = arith.constant 2.0 : f32
    %sum = nn.reduce %a by add : f32
    %mean = arith.divf %sum, %two : f32
    %centred = arith.subf %a, %mean : f32
    %square = arith.mulf %centred, %centred : f32
    %squares = nn.reduce %square by add : f32
    %length = math.sqrt %squares : f32
    %unit = arith.divf %centred, %length : f32
    %scaled = arith.mulf %unit, %g : f32
    %r = arith.addf %scaled, %b : f32
    nn.yield %r
  } : !row
  %after = nn.constant dense<[[[[1.0, 0.0]]], [[[1.0, 1.0]]]]> : !matrix
  %y = nn.conv %normal, %after : !row
  func.return %y : !row
}
// CHECK-LABEL: @between_dense_layers
// CHECK-NEXT{LITERAL}: nn.constant dense<[[[[-1.0, -2.0]]], [[[1.0, 2.0]]]]>
// CHECK-NEXT: %stream = nn.conv %x,
// CHECK-NEXT: %normal = nn.map %stream axis 3 {
// CHECK-NEXT: ^bb0(%[[A:.*]]: f32):
// CHECK-NEXT:   arith.mulf %[[A]], %[[A]]
// CHECK:        %[[UNIT:.*]] = arith.divf %[[A]],
// CHECK-NEXT:   nn.yield %[[UNIT]]
// CHECK{LITERAL}: nn.constant dense<[[[[2.0, 0.0]]], [[[2.0, 4.0]]]]>
// CHECK-NEXT: nn.constant dense<[1.0, 11.0]>
// CHECK-NEXT: %y = nn.conv %normal,
