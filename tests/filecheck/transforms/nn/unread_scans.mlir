// RUN: npu-opt %s -p nn-canonicalize --check-results | filecheck %s
// RUN: npu-opt %s -p 'nn-cut-scans{turn=2}' --check-results | filecheck %s --check-prefix CUT

!step = tensor<1x1x1x32xi8>
!all = tensor<1x7x1x32xi8>
func.func @main(%x: !all, %first: !step) -> !all {
  %now = nn.scan_in %x times 7 : !step
  %top = nn.scan_state %first times 7 : !step
  %new = nn.map %top, %now { ^bb0(%a: f32, %b: f32): %c = arith.maximumf %a, %b : f32  nn.yield %c } : !step
  %last = nn.scan_next %top, %new times 7 : !step
  %same = nn.scan_out %first times 7 : !all
  func.return %same : !all
}

// Only the state reads the running maximum.
// CHECK:      func.func
// CHECK-NEXT: %same = nn.scan_out %first
// CHECK-NEXT: func.return

// No turn computes what leaves the other scan, so it needs no loop.
// CUT-NOT: nn.scan
