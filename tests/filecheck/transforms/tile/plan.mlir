// RUN: npu-opt %s -p nn-plan --split-input-file --verify-diagnostics | filecheck %s

!t = tensor<1x64x64x32xi8>
func.func @chosen(%x: !t) -> !t {
  %a = nn.pool %x kind max window [3, 3] pad [1, 1] : !t
  %b = nn.pool %a kind max window [3, 3] pad [1, 1] : !t
  func.return %b : !t
}

// The first op of a group has its loop and its load, and the last stores the result.
// CHECK-LABEL: @chosen
// CHECK:       %a = nn.pool
// CHECK:       #tile.schedule<group = 0, band = {{[0-9]+}}, loop = <
// CHECK:       loads = [<input = 0,
// CHECK:       %b = nn.pool
// CHECK:       #tile.schedule<group = 0, band = {{[0-9]+}},
// CHECK:       store =

// -----

!t = tensor<1x16x16x32xi8>
func.func @pinned(%x: !t) -> !t {
  %a = nn.pool %x kind max window [3, 3] pad [1, 1] {schedule = #tile.schedule<band = 5>} : !t
  %b = nn.pool %a kind max window [3, 3] pad [1, 1] {schedule = #tile.schedule<loop = <splits = [1, 2, 1]>>} : !t
  func.return %b : !t
}

// What is written stays, and a loop starts a group.
// CHECK-LABEL: @pinned
// CHECK:       #tile.schedule<group = 0, band = 5,
// CHECK:       #tile.schedule<group = 1, band = {{[0-9]+}}, loop = <splits = [1, 2, 1]

// -----

!t = tensor<1x64x64x32xi8>
func.func @f(%x: !t) -> !t {
  %y = nn.pool %x kind max window [1, 1] {schedule = #tile.schedule<band = 64, loop = <>>} : !t loc("tall")
  func.return %y : !t
}
// CHECK: plan.mlir:37:3: node 'tall': its schedule does not fit the SRAMs of edge32

// -----

!t = tensor<1x16x64x32xi8>
func.func @f(%x: !t) -> !t {
  %w = nn.constant dense<1> : tensor<32x1x1x32xi8>
  %y = nn.conv %x, %w {schedule = #tile.schedule<band = 16, piece = [16, 64, 32]>} : !t loc("wide")
  func.return %y : !t
}
// CHECK: plan.mlir:47:3: node 'wide': its schedule cannot be kept: {{.*}} the sums do not fit the accumulators

// -----

!t = tensor<1x4x4x32xi8>
func.func @f(%x: !t) -> !t {
  %y = nn.pool %x kind max window [1, 1] {schedule = #tile.schedule<band = 0>} : !t
  func.return %y : !t
}
// CHECK: nn.pool: the sizes and counts in its schedule must be positive

// -----

!t = tensor<1x64x16x32xi8>
func.func @turns(%x: !t) -> !t {
  %y = nn.pool %x kind max window [3, 3] pad [1, 1] {schedule = #tile.schedule<loop = <turn = 8, lead = 4>>} : !t
  func.return %y : !t
}

// CHECK-LABEL: @turns
// CHECK:       turn = 8, lead = 4
