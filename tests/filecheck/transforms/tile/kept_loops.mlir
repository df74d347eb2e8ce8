// RUN: npu-opt %s -p tile-unroll --check-results | filecheck %s --check-prefix TILES
// RUN: npu-opt %s -p tile-to-npu --check-results | filecheck %s --check-prefix CODE
// RUN: npu-opt %s -p tile-to-npu,npu-schedule,npu-synchronize --check-results | filecheck %s --check-prefix EVENTS
// RUN: npu-opt %s -p tile-to-npu,npu-to-bundles --check-results | filecheck %s --check-prefix BUNDLES

// Twenty rows of 32 bytes, in turns of two.
!t = tensor<1x20x32x1xi8>
!image = !tile.buffer<space = dram, extent = [20, 32, 1], dtype = i8>
func.func @main(%x: !t) -> !t {
  %w = nn.constant dense<[[[[1]], [[-2]], [[1]]]]> : tensor<1x3x1x1xi8>
  %conv = tile.layer { ^bb0(%i: !t): %o = nn.conv %i, %w pad [1, 0] : !t  nn.yield %o } : !tile.layer
  %in = tile.input %x : !image
  %out = tile.alloc : !image
  tile.loop %slab in [[0, 20], [0, 32], [0, 1]] {
    %lines = tile.alloc : !tile.buffer<space = act, extent = [6, 32, 1], dtype = i8>
    tile.for %band in %slab step 2 turn 2 {
      tile.copy %in to %lines for %conv band 2
      tile.compute %conv from %lines to %out at %band
    }
  }
  %y = tile.output %out : !t
  func.return %y : !t
}

// The turns at the edges differ, for the padding. The seven between them are one loop, in which
// each buffer moves on by two rows, and the copy is for the next turn.
// TILES:      tile.write_back
// TILES-NEXT{LITERAL}: tile.copy %in to %lines for %conv box [[3, 5],
// TILES-NEXT: tile.repeat moving %lines, %out, %in count 7 steps [2, 2, 2] {
// TILES-NEXT:   tile.multiply {{.*}} box {{..}}2, 4],
// TILES-NEXT:   tile.write_back
// TILES-NEXT{LITERAL}: tile.copy %in to %lines for %conv box [[5, 7],
// TILES-NEXT: }
// TILES-NEXT: tile.multiply {{.*}} box {{..}}16, 18],

// All three buffers move by 64 bytes, so they share a register.
// CODE:      npu.barrier <engines = [load_act, load_weight, mac, vector, pool, channel, store]>
// CODE-NEXT: npu.set <register = 1, value = 0>
// CODE-NEXT: npu.loop <count = 7, bundles = 5>
// CODE-NEXT: npu.conv <input = act[32 + r1 by 32, 1 wrap 0, 256],
// CODE-NEXT: npu.drain <{{.*}} destination = output[64 + r1 by 32, 1],
// CODE-NEXT: npu.load_act <source = input[160 + r1 by 32], destination = act[160 + r1 by 32 wrap 0, 256],
// CODE-NEXT: npu.add <register = 1, value = 64>
// CODE-NEXT: npu.barrier

// A turn is ordered and synchronized alone: the load overtakes the drain, and needs no event.
// EVENTS:      npu.loop <count = 7, bundles = 5>
// EVENTS-NEXT: npu.conv <{{.*}} filters = 1, signal = [0],
// EVENTS:      npu.load_act <{{.*}} shape = [2, 32]>
// EVENTS-NEXT: npu.drain <{{.*}} wait = [0]>
// EVENTS-NEXT: npu.add

// The loop counts bundles.
// BUNDLES:      npu.loop <count = 7, bundles = 4>
// BUNDLES-NEXT: npu.bundle {
// BUNDLES-NEXT:   npu.conv
// BUNDLES:        npu.load_act
// BUNDLES-NEXT: }
