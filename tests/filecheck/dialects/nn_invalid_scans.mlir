// RUN: npu-opt %s --split-input-file --verify-diagnostics --parsing-diagnostics | filecheck %s

!step = tensor<1x1x1x4xf32>
func.func @f(%x: tensor<1x3x1x4xf32>, %h: !step) {
  %a = nn.scan_in %x times 0 : !step
  func.return
}
// CHECK: nn.scan_in: a scan runs from 1 to

// -----

!step = tensor<1x1x1x4xf32>
func.func @f(%x: tensor<1x3x1x4xf32>, %h: !step) {
  %a = nn.scan_in %x times 3 : tensor<1x1x1x5xf32>
  func.return
}
// CHECK: nn.scan_in: operands and result need rank 4, and may differ only in their number of steps

// -----

!step = tensor<1x1x1x4xf32>
func.func @f(%x: tensor<1x3x1x4xf32>, %h: !step) {
  %a = nn.scan_in %x first 1 times 3 : !step
  func.return
}
// CHECK: nn.scan_in: the steps of its operands do not give those of its result

// -----

!step = tensor<1x1x1x4xf32>
func.func @f(%x: tensor<1x3x1x4xf32>, %h: !step) {
  %a = nn.scan_out %h times 3 : tensor<1x2x1x4xf32>
  func.return
}
// CHECK: nn.scan_out: the steps of its operands do not give those of its result

// -----

!step = tensor<1x1x1x4xf32>
func.func @f(%x: tensor<1x3x1x4xf32>, %h: !step) {
  %a = nn.scan_state %h times 3 : !step
  func.return
}
// CHECK: nn.scan_state: a state needs exactly one nn.scan_next

// -----

!step = tensor<1x1x1x4xf32>
func.func @f(%x: tensor<1x3x1x4xf32>, %h: !step) {
  %a = nn.scan_next %h, %h times 3 : !step
  func.return
}
// CHECK: nn.scan_next: its first operand is an nn.scan_state

// -----

!step = tensor<1x1x1x4xf32>
func.func @f(%x: tensor<1x3x1x4xf32>, %h: !step) {
  %a = nn.scan_in %x times 3 : !step
  %b = nn.scan_in %a stride 0 times 3 : !step
  func.return
}
// CHECK: it cannot read a value inside a scan

// -----

!step = tensor<1x1x1x4xf32>
func.func @f(%x: tensor<1x3x1x4xf32>, %h: !step) {
  %a = nn.scan_in %x times 3 : !step
  %b = nn.scan_out %a times 2 : tensor<1x2x1x4xf32>
  func.return
}
// CHECK: it would run both 3 and 2 times

// -----

!step = tensor<1x1x1x4xf32>
func.func @f(%x: tensor<1x3x1x4xf32>, %h: !step) {
  %a = nn.scan_state %h times 3 : !step
  %b = nn.scan_next %a, %a times 3 : !step
  %c = nn.scan_out %a, %b times 3 : tensor<1x6x1x4xf32>
  func.return
}
// CHECK: its scan needs a result of its own before it has ended
