// RUN: npu-opt %s -p 'nn-cut-scans{turn=2}' --check-results | filecheck %s
// RUN: npu-opt %s -p nn-cut-scans --check-results | filecheck %s --check-prefix SHORT

// The running maximum of seven steps.
!step = tensor<1x1x1x32xi8>
!all = tensor<1x7x1x32xi8>
func.func @main(%x: !all, %first: !step) -> (!all, !step) {
  %now = nn.scan_in %x times 7 : !step
  %top = nn.scan_state %first times 7 : !step
  %new = nn.map %top, %now { ^bb0(%a: f32, %b: f32): %c = arith.maximumf %a, %b : f32  nn.yield %c } : !step
  %last = nn.scan_next %top, %new times 7 : !step
  %tops = nn.scan_out %new times 7 : !all
  func.return %tops, %last : !all, !step
}

// One step leads, and three turns have two each.
// CHECK:      %new = nn.map %first, %0
// CHECK:      %1 = nn.scan_state %new times 3
// CHECK-NEXT: %2 = nn.scan_in %x first 1 stride 2 times 3
// CHECK-NEXT: %new_1 = nn.map %1, %2
// CHECK:      %3 = nn.scan_in %x first 2 stride 2 times 3
// CHECK-NEXT: %new_2 = nn.map %new_1, %3
// CHECK:      %last = nn.scan_next %1, %new_2 times 3
// CHECK-NEXT: %4 = nn.scan_out %new_1, %new_2 times 3 : tensor<1x6x1x32xi8>
// CHECK-NEXT: %tops = nn.move %new, %4

// So few cheap steps cannot pay for the stop after a turn.
// SHORT-NOT:     nn.scan
// SHORT-COUNT-7: nn.map
// SHORT-NOT:     nn.scan
