// RUN: npu-opt %s -p nn-tabulate,nn-fuse-write-back | filecheck %s

!codes = tensor<1x2x2x1xi8>
!input = tensor<1x2x2x1xi8, #nn.format<quantization = <scale = 0.5, zero_point = -1>>>
!product = tensor<1x2x2x1xi8, #nn.format<quantization = <scale = 0.25, zero_point = 5>>>
!sum = tensor<1x2x2x1xi8, #nn.format<quantization = <scale = 0.125, zero_point = -100>>>

func.func @rounded_before_the_residual(%x: !input) -> !sum {
  %weights = nn.constant dense<3> : tensor<1x1x1x1xi8>
  %conv = nn.conv %x, %weights : !product
  %y = nn.map %x, %conv {
  ^bb0(%p: f32, %q: f32):
    %sum = arith.addf %p, %q : f32
    %zero = arith.constant 0.0 : f32
    %r = arith.maximumf %sum, %zero : f32
    nn.yield %r
  } : !sum
  func.return %y : !sum
}
// CHECK-LABEL: @rounded_before_the_residual
// CHECK:      %y = nn.conv %x, %0 scales %1 residual %x clamp [0.0, inf] rounding <scale = 0.25, zero_point = 5> : {{.*}}<scale = 0.125, zero_point = -100>
// CHECK-NEXT: func.return %y

func.func @the_table_takes_over_the_clamp(%x: !codes) -> !codes {
  %weights = nn.constant dense<3> : tensor<1x1x1x1xi8>
  %conv = nn.conv %x, %weights clamp [-2.0, 2.0] : !codes
  %y = nn.map %conv { ^bb0(%p: f32): %r = arith.mulf %p, %p : f32  nn.yield %r } : !codes
  func.return %y : !codes
}
// CHECK-LABEL: @the_table_takes_over_the_clamp
// CHECK:      %1 = nn.constant dense<"0x{{(04)+}}010001{{(04)+}}">
// CHECK:      %y = nn.conv %x, %0 table %1 domain <scale = 1.0> :
// CHECK-NEXT: func.return %y

func.func @a_second_reader_needs_the_product(%x: !codes) -> (!codes, !codes) {
  %weights = nn.constant dense<3> : tensor<1x1x1x1xi8>
  %conv = nn.conv %x, %weights : !codes
  %y = nn.map %conv { ^bb0(%p: f32): %r = arith.mulf %p, %p : f32  nn.yield %r } : !codes
  func.return %conv, %y : !codes, !codes
}
// CHECK-LABEL: @a_second_reader_needs_the_product
// CHECK: %conv = nn.conv %x, %weights :
// CHECK: %y = nn.lookup %conv
