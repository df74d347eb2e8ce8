// RUN: npu-opt %s -p nn-fuse-products | filecheck %s

!image = tensor<1x2x2x2xf32>

func.func @scale_shift_and_relu(%x: !image) -> !image {
  %weights = nn.constant dense<[[[[1.0, 2.0]]], [[[3.0, 4.0]]]]> : tensor<2x1x1x2xf32>
  %bias = nn.constant dense<[1.0, 1.0]> : tensor<2xf32>
  %conv = nn.conv %x, %weights bias %bias : !image loc("conv")
  %gain = nn.constant dense<[[[[2.0, -1.0]]]]> : tensor<1x1x1x2xf32>
  %norm = nn.map %conv, %gain {
  ^bb0(%p: f32, %q: f32):
    %times = arith.mulf %p, %q : f32
    %half = arith.constant 0.5 : f32
    %r = arith.addf %times, %half : f32
    nn.yield %r
  } : !image loc("norm")
  %y = nn.map %norm {
  ^bb0(%p: f32):
    %zero = arith.constant 0.0 : f32
    %r = arith.maximumf %p, %zero : f32
    nn.yield %r
  } : !image loc("y"("relu"))
  func.return %y : !image
}
// CHECK-LABEL: @scale_shift_and_relu
// CHECK-NEXT{LITERAL}: %0 = nn.constant dense<[[[[2.0, 4.0]]], [[[-3.0, -4.0]]]]>
// CHECK-NEXT: %1 = nn.constant dense<[2.5, -0.5]>
// CHECK-NEXT: %y = nn.conv %x, %0 bias %1 clamp [0.0, inf] : {{.*}} loc("y"(fused["conv", "norm", "relu"]))
// CHECK-NEXT: func.return %y

func.func @the_later_producer_adds(%x: !image) -> !image {
  %early_weights = nn.constant dense<[[[[1.0]]], [[[2.0]]]]> : tensor<2x1x1x1xf32>
  %early = nn.conv %x, %early_weights groups 2 : !image
  %late_weights = nn.constant dense<[[[[3.0]]], [[[4.0]]]]> : tensor<2x1x1x1xf32>
  %late = nn.conv %x, %late_weights groups 2 : !image
  %y = nn.map %early, %late { ^bb0(%p: f32, %q: f32): %r = arith.subf %p, %q : f32  nn.yield %r } : !image
  func.return %y : !image
}
// CHECK-LABEL: @the_later_producer_adds
// CHECK-NEXT{LITERAL}: %early_weights = nn.constant dense<[[[[1.0]]], [[[2.0]]]]>
// CHECK-NEXT: %early = nn.conv %x, %early_weights groups 2 :
// CHECK-NEXT{LITERAL}: %0 = nn.constant dense<[[[[-3.0]]], [[[-4.0]]]]>
// CHECK-NEXT: %y = nn.conv %x, %0 residual %early groups 2 :
// CHECK-NEXT: func.return %y

func.func @integer_weights_stay(%x: !image) -> !image {
  %weights = nn.constant dense<[[[[3.0]]], [[[4.0]]]]> : tensor<2x1x1x1xf32>
  %scales = nn.constant dense<[0.5, 0.25]> : tensor<2xf32>
  %conv = nn.conv %x, %weights scales %scales groups 2 : !image
  %y = nn.map %conv {
  ^bb0(%p: f32):
    %half = arith.constant 0.5 : f32
    %times = arith.mulf %p, %half : f32
    %r = arith.addf %times, %half : f32
    nn.yield %r
  } : !image
  func.return %y : !image
}
// CHECK-LABEL: @integer_weights_stay
// CHECK-NEXT{LITERAL}: %0 = nn.constant dense<[[[[3.0]]], [[[4.0]]]]>
// CHECK-NEXT: %1 = nn.constant dense<[2.0, 4.0]>
// CHECK-NEXT: %2 = nn.constant dense<[0.25, 0.125]>
// CHECK-NEXT: %y = nn.conv %x, %0 bias %1 scales %2 groups 2 :
// CHECK-NEXT: func.return %y

func.func @a_result_is_not_clamped(%x: !image) -> (!image, !image) {
  %weights = nn.constant dense<[[[[3.0]]], [[[4.0]]]]> : tensor<2x1x1x1xf32>
  %conv = nn.conv %x, %weights groups 2 : !image
  %y = nn.map %conv {
  ^bb0(%p: f32):
    %zero = arith.constant 0.0 : f32
    %r = arith.maximumf %p, %zero : f32
    nn.yield %r
  } : !image
  func.return %conv, %y : !image, !image
}
// CHECK-LABEL: @a_result_is_not_clamped
// CHECK-NEXT{LITERAL}: %weights = nn.constant dense<[[[[3.0]]], [[[4.0]]]]>
// CHECK-NEXT: %conv = nn.conv %x, %weights groups 2 :
// CHECK-NEXT: %y = nn.map %conv {
// CHECK:        %zero = arith.constant 0.000000e+00
// CHECK-NEXT:   %r = arith.maximumf %p, %zero
// CHECK:      }
// CHECK-NEXT: func.return %conv, %y

func.func @no_sum_after_a_clamp(%x: !image) -> !image {
  %weights = nn.constant dense<[[[[3.0]]], [[[4.0]]]]> : tensor<2x1x1x1xf32>
  %conv = nn.conv %x, %weights clamp [0.0, inf] groups 2 : !image
  %y = nn.map %conv, %x { ^bb0(%p: f32, %q: f32): %r = arith.addf %p, %q : f32  nn.yield %r } : !image
  func.return %y : !image
}
// CHECK-LABEL: @no_sum_after_a_clamp
// CHECK-NEXT{LITERAL}: %weights = nn.constant dense<[[[[3.0]]], [[[4.0]]]]>
// CHECK-NEXT: %conv = nn.conv %x, %weights groups 2 clamp [0.0, inf] :
// CHECK-NEXT: %y = nn.map %conv, %x {
// CHECK:        %r = arith.addf %p, %q
// CHECK:      }
// CHECK-NEXT: func.return %y

func.func @a_mask_stays_with_its_softmax(%x: !image, %mask: !image) -> !image {
  %scores = nn.matmul %x, %x : !image
  %masked = nn.map %scores, %mask { ^bb0(%p: f32, %q: f32): %r = arith.addf %p, %q : f32  nn.yield %r } : !image
  %y = nn.map %masked axis 3 {
  ^bb0(%p: f32):
    %peak = nn.reduce %p by max : f32
    %r = arith.subf %p, %peak : f32
    nn.yield %r
  } : !image
  func.return %y : !image
}
// CHECK-LABEL: @a_mask_stays_with_its_softmax
// CHECK-NEXT: %scores = nn.matmul %x, %x :
// CHECK-NEXT: %masked = nn.map %scores, %mask {
// CHECK:        %r = arith.addf %p, %q
// CHECK:      }
// CHECK-NEXT: %y = nn.map %masked axis 3 {
// CHECK:        %peak = nn.reduce %p by max
// CHECK-NEXT:   %r = arith.subf %p, %peak
// CHECK:      }
// CHECK-NEXT: func.return %y
