// RUN: npu-opt %s -p nn-lower --split-input-file --verify-diagnostics | filecheck %s

!t = tensor<1x1x1x4xi8>
func.func @f(%x: !t) -> !t {
  %y = nn.reshape %x {schedule = #tile.schedule<band = 1>} : !t loc("flat")
  func.return %y : !t
}
// CHECK: node 'flat': its schedule is not complete; run nn-plan first

// -----

!t = tensor<1x1x1x4xi8>
func.func @f(%x: !t) -> !t {
  %y = nn.reshape %x {schedule = #tile.schedule<band = 1, loop = <>, loads = [<input = 0, band = 1>]>} : !t loc("flat")
  func.return %y : !t
}
// CHECK: node 'flat': its schedule copies a tensor that has no buffer; run nn-plan first

// -----

!t = tensor<1x1x1x4xi8>
func.func @f(%x: !t) -> !t {
  %y = nn.reshape %x {schedule = #tile.schedule<band = 1, loop = <>, buffer = <space = act, extent = [1, 1, 4], dtype = i8>>} : !t loc("flat")
  func.return %y : !t
}
// CHECK: a result is never stored; run nn-plan first
