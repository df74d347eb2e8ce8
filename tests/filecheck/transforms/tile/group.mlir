// RUN: npu-opt %s -p tile-group --check-results | filecheck %s
// RUN: npu-opt %s -p 'nn-plan{fusion=false folding=false},nn-lower' | filecheck %s --check-prefix APART
// RUN: npu-opt %s -p 'tile-group{fusion=false residency=false}' | filecheck %s --check-prefix SPILLED
// RUN: npu-opt %s -p 'tile-group{dataflow=output}' --check-results | filecheck %s --check-prefix OUTPUT
// RUN: npu-opt %s -p nn-to-tile --objective energy | filecheck %s --check-prefix ENERGY

func.func @main(%x: tensor<1x64x64x2xi8>) -> tensor<1x32x32x2xi8> {
  %w = nn.constant dense<[[[[1, 2]]], [[[3, -4]]]]> : tensor<2x1x1x2xi8>
  %sums = nn.conv %x, %w : tensor<1x64x64x2xi8>
  %y = nn.pool %sums kind max window [2, 2] stride [2, 2] : tensor<1x32x32x2xi8>
  func.return %y : tensor<1x32x32x2xi8>
}

// One loop loads, convolves, pools and stores.
// CHECK:      %[[X:.*]] = tile.input %x : !tile.buffer<space = dram, extent = [64, 64, 2], dtype = i8>
// CHECK:      %conv = tile.layer
// CHECK:      %pool = tile.layer
// CHECK:      %[[Y:.*]] = tile.alloc : !tile.buffer<space = dram, extent = [32, 32, 2], dtype = i8>
// CHECK-NEXT: tile.loop
// CHECK:        tile.for
// CHECK-NEXT:     tile.copy %[[X]] to %[[A:[0-9]+]] for %conv
// CHECK-NEXT:     tile.compute %conv from %[[A]] to %[[B:[0-9]+]] band {{.*}} fold
// CHECK-NEXT:     tile.compute %pool from %[[B]] to %[[C:[0-9]+]] band
// CHECK-NEXT:     tile.copy %[[C]] to %[[Y]] at %band for %pool
// CHECK-NEXT:   }
// CHECK-NEXT: }
// CHECK-NEXT: tile.output %[[Y]]

// APART:      tile.alloc : !tile.buffer<space = act, extent = [64, 64, 2], dtype = i8>
// APART-NEXT: tile.loop
// APART-NOT:  fold
// APART:      tile.loop

// Folding would save cycles, with more MACs.
// ENERGY:     tile.compute %conv
// ENERGY-NOT: fold

// SPILLED:      goes through DRAM: fusion is off
// SPILLED:      tile.alloc : !tile.buffer<space = dram, extent = [64, 64, 2], dtype = i8>
// SPILLED-NEXT: tile.loop

// OUTPUT:     tile.loop
// OUTPUT-NOT: tile.for
// OUTPUT:     tile.loop
// OUTPUT-NOT: tile.for
