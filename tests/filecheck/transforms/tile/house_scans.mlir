// RUN: npu-opt %s -p nn-house-scans --check-results | filecheck %s
// RUN: npu-opt %s -p nn-house-scans,nn-plan,nn-lower --check-results | filecheck %s --check-prefix TILE
// RUN: npu-opt %s -p nn-house-scans,tile-group,tile-to-npu --check-results | filecheck %s --check-prefix CODE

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

// No layer makes the first state, and the map still reads the state that it would overwrite.
// CHECK:      %0 = nn.move %first
// CHECK-NEXT: %top = nn.scan_state %0
// CHECK:      %1 = nn.move %new
// CHECK-NEXT: %2 = nn.move %new
// CHECK-NEXT: %last = nn.scan_next %top, %2
// CHECK-NEXT: %3 = nn.move %last
// CHECK-NEXT: %tops = nn.scan_out %1
// CHECK-NEXT: func.return %tops, %3

// The state stays in SRAM. One step of each sequence moves on from turn to turn.
// TILE:      %1 = tile.alloc inside %0 step 0 : {{.*}} spacing = 7>
// TILE-NEXT: %2 = tile.alloc : !tile.buffer<space = act
// TILE-NEXT: %3 = tile.input %x
// TILE-NEXT: %4 = tile.alloc inside %3 step 0
// TILE:      tile.scan moving %4, %1 count 7 steps [1, 1] {
// TILE:        tile.compute %map from %2, %16 to %11
// TILE:        tile.copy %17 to %1
// TILE:        tile.compute %move_2 from %11 to %2

// CODE:      npu.set <register = 1, value = 0>
// CODE-NEXT: npu.loop <count = 7, bundles = 6>
// CODE-NEXT: npu.load_act <source = input[0 + r1 by 224]
// CODE:      npu.store <{{.*}} destination = output[0 + r1 by 224]
// CODE-NEXT: npu.move
// CODE-NEXT: npu.add <register = 1, value = 32>
// CODE-NEXT: npu.barrier
