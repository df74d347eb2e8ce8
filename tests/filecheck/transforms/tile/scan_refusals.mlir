// RUN: npu-opt %s -p nn-plan,nn-lower --split-input-file --verify-diagnostics | filecheck %s
// RUN: npu-opt %s -p nn-house-scans,nn-plan,nn-lower --split-input-file --check-results

!step = tensor<1x1x1x32xi8>
func.func @f(%x: tensor<1x7x1x32xi8>, %first: !step) -> !step {
  %now = nn.scan_in %x times 7 : !step
  %top = nn.scan_state %first times 7 : !step
  %new = nn.map %top, %now { ^bb0(%a: f32, %b: f32): %c = arith.maximumf %a, %b : f32  nn.yield %c } : !step
  %last = nn.scan_next %top, %new times 7 : !step loc("state")
  %y = nn.map %last { ^bb0(%a: f32): %b = arith.negf %a : f32  nn.yield %b } : !step
  func.return %y : !step
}
// CHECK: node 'state': each value needs a layer of its own; run nn-house-scans

// -----

!step = tensor<1x1x1x32xi8>
func.func @f(%x: tensor<1x7x1x32xi8>, %given: !step) -> !step {
  %first = nn.map %given { ^bb0(%a: f32): %b = arith.negf %a : f32  nn.yield %b } : !step
  %now = nn.scan_in %x times 7 : !step
  %top = nn.scan_state %first times 7 : !step
  %new = nn.map %top, %now { ^bb0(%a: f32, %b: f32): %c = arith.maximumf %a, %b : f32  nn.yield %c } : !step
  %last = nn.scan_next %top, %new times 7 : !step loc("state")
  %y = nn.map %last { ^bb0(%a: f32): %b = arith.negf %a : f32  nn.yield %b } : !step
  func.return %y : !step
}
// CHECK: node 'state': it overwrites a state that is still read; run nn-house-scans

// -----

!step = tensor<1x1x1x32xi8>
func.func @f(%x: tensor<1x7x1x32xi8>) -> (tensor<1x7x1x32xi8>, tensor<1x7x1x64xi8>) {
  %p = nn.map %x { ^bb0(%a: f32): %b = arith.negf %a : f32  nn.yield %b } : tensor<1x7x1x32xi8>
  %q = nn.map %x { ^bb0(%a: f32): %b = math.absf %a : f32  nn.yield %b } : tensor<1x7x1x32xi8>
  %both = nn.stack %p, %q channels : tensor<1x7x1x64xi8>
  %now = nn.scan_in %q times 7 : !step loc("entry")
  %new = nn.map %now { ^bb0(%a: f32): %b = arith.negf %a : f32  nn.yield %b } : !step
  %all = nn.scan_out %new times 7 : tensor<1x7x1x32xi8>
  func.return %all, %both : tensor<1x7x1x32xi8>, tensor<1x7x1x64xi8>
}
// CHECK: node 'entry': its sequence needs its own buffer; run nn-house-scans
