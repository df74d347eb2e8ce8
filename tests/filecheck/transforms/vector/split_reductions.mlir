// RUN: npu-opt %s -p nn-split-reductions | filecheck %s

// The maximum is peeled off, and taken over chunks. What is left is element-wise.
func.func @long(%x: tensor<1x20000xf16>) -> tensor<1x20000xf16> {
  %y = nn.map %x axis 1 {
  ^bb0(%p: f32):
    %peak = nn.reduce %p by max : f32
    %r = arith.subf %p, %peak : f32
    nn.yield %r
  } : tensor<1x20000xf16>
  func.return %y : tensor<1x20000xf16>
}

// CHECK-LABEL: @long
// CHECK-NEXT: %0 = nn.reshape %x : tensor<1x125x160xf16>
// CHECK-NEXT: %1 = nn.map %0 axis 2 {
// CHECK:        %3 = nn.reduce %2 by max
// CHECK:      } : tensor<1x125x1xf32>
// CHECK-NEXT: %2 = nn.reshape %1 : tensor<1x125xf32>
// CHECK-NEXT: %3 = nn.map %2 axis 1 {
// CHECK:        %5 = nn.reduce %4 by max
// CHECK:      } : tensor<1x1xf32>
// CHECK-NEXT: %y = nn.map %x, %3 {
// CHECK:        %6 = arith.subf %4, %5
// CHECK:      } : tensor<1x20000xf16>
// CHECK-NEXT: func.return %y

func.func @short(%x: tensor<1x1001xf16>) -> tensor<1x1001xf16> {
  %y = nn.map %x axis 1 {
  ^bb0(%p: f32):
    %peak = nn.reduce %p by max : f32
    %r = arith.subf %p, %peak : f32
    nn.yield %r
  } : tensor<1x1001xf16>
  func.return %y : tensor<1x1001xf16>
}

// CHECK-LABEL: @short
// CHECK-NEXT: %y = nn.map %x axis 1 {
// CHECK:        %peak = nn.reduce %p by max
// CHECK-NEXT:   %r = arith.subf %p, %peak
// CHECK:      }
// CHECK-NEXT: func.return %y
