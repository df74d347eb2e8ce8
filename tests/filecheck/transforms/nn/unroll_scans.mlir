// RUN: npu-opt %s -p nn-unroll-scans --split-input-file --check-results | filecheck %s

// A running sum over three steps.
!step = tensor<1x1x1x4xf32>
!all = tensor<1x3x1x4xf32>
func.func @sums(%x: !all, %first: !step) -> (!all, !step) {
  %now = nn.scan_in %x times 3 : !step
  %sum = nn.scan_state %first times 3 : !step
  %new = nn.map %sum, %now { ^bb0(%a: f32, %b: f32): %c = arith.addf %a, %b : f32  nn.yield %c } : !step
  %last = nn.scan_next %sum, %new times 3 : !step
  %sums = nn.scan_out %new times 3 : !all
  func.return %sums, %last : !all, !step
}

// CHECK-LABEL: @sums
// CHECK-NEXT:  %0 = nn.move %x {{.*}} [1], [1], [4]
// CHECK-NEXT:  %new = nn.map %first, %0
// CHECK:       %1 = nn.move %x {{.*}} [1 start 1]
// CHECK-NEXT:  %new_1 = nn.map %new, %1
// CHECK:       %2 = nn.move %x {{.*}} [1 start 2]
// CHECK-NEXT:  %new_2 = nn.map %new_1, %2
// CHECK:       %sums = nn.move %new, %new_1, %new_2
// CHECK:       func.return %sums, %new_2

// -----

// Backwards, over every other step.
!step = tensor<1x1x1x4xf32>
func.func @backwards(%x: tensor<1x5x1x4xf32>) -> tensor<1x2x1x4xf32> {
  %now = nn.scan_in %x times 2 first 4 stride -2 : !step
  %new = nn.map %now { ^bb0(%a: f32): %c = math.exp %a : f32  nn.yield %c } : !step
  %all = nn.scan_out %new times 2 backward : tensor<1x2x1x4xf32>
  func.return %all : tensor<1x2x1x4xf32>
}

// CHECK-LABEL: @backwards
// CHECK-NEXT:  nn.move %x {{.*}} [1 start 4]
// CHECK:       nn.move %x {{.*}} [1 start 2]
// CHECK:       %all = nn.move %new_1, %new
