// RUN: npu-opt %s -p tile-group --check-results | filecheck %s
// RUN: npu-opt %s -p 'tile-group{fusion=false folding=false}' | filecheck %s --check-prefix APART
// RUN: npu-opt %s -p 'tile-group{fusion=false residency=false}' | filecheck %s --check-prefix SPILLED
// RUN: npu-opt %s -p 'tile-group{dataflow=output}' --check-results | filecheck %s --check-prefix OUTPUT

func.func @main(%x: tensor<1x64x64x2xi8>) -> tensor<1x32x32x2xi8> {
  %conv = nn.conv(%x) <weights = array<i8 [2, 1, 1, 2] [1, 2, 3, -4]>> : tensor<1x64x64x2xi8>
  %y = nn.pool(%conv) <kind = max, window = <kernel = [2, 2], stride = [2, 2]>> : tensor<1x32x32x2xi8>
  func.return %y : tensor<1x32x32x2xi8>
}

// One loop loads, convolves, pools and stores.
// CHECK:      tile.layer #tile.layer<index = 0{{.*}}> #nn.conv
// CHECK-NEXT: tile.layer #tile.layer<index = 1{{.*}}> #nn.pool
// CHECK-NEXT: %[[X:.*]] = tile.input(%x) <> : !tile.buffer<space = dram, extent = [64, 64, 2], dtype = i8>
// CHECK-NEXT: %[[Y:.*]] = tile.alloc <> : !tile.buffer<space = dram, extent = [32, 32, 2], dtype = i8>
// CHECK-NEXT: tile.loop
// CHECK:        tile.stage(%[[X]], %[[A:[0-9]+]])
// CHECK-NEXT:   tile.stage(%[[A]], %[[B:[0-9]+]]) <band = {{.*}}, layer = 0, {{.*}}, fold =
// CHECK-NEXT:   tile.stage(%[[B]], %[[C:[0-9]+]]) <band = {{.*}}, layer = 1>
// CHECK-NEXT:   tile.stage(%[[C]], %[[Y]])
// CHECK-NEXT: }
// CHECK-NEXT: tile.output(%[[Y]])

// APART:      tile.input
// APART-NEXT: tile.alloc <> : !tile.buffer<space = act, extent = [64, 64, 2], dtype = i8>
// APART-NEXT: tile.loop
// APART-NOT:  fold =
// APART:      tile.loop

// SPILLED:      goes through DRAM: fusion is off
// SPILLED:      tile.input
// SPILLED-NEXT: tile.alloc <> : !tile.buffer<space = dram, extent = [64, 64, 2], dtype = i8>

// OUTPUT: tile.loop <{{.*}}dataflow = output
// OUTPUT: tile.loop <{{.*}}dataflow = output
