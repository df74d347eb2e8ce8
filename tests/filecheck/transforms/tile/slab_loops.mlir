// RUN: npu-opt %s -p tile-unroll --check-results | filecheck %s --check-prefix TILES
// RUN: npu-opt %s -p tile-to-npu,npu-to-bundles --check-results | filecheck %s --check-prefix CODE

// One row of 590 samples, in slabs of 64 but for the last.
!t = tensor<1x1x590x1xi8>
!signal = !tile.buffer<space = dram, extent = [1, 590, 1], dtype = i8>
func.func @main(%x: !t) -> !t {
  %w = nn.constant dense<[[[[1], [-2], [1]]]]> : tensor<1x1x3x1xi8>
  %conv = tile.layer { ^bb0(%i: !t): %o = nn.conv %i, %w pad [0, 1] : !t  nn.yield %o } : !tile.layer
  %in = tile.input %x : !signal
  %out = tile.alloc : !signal
  tile.loop %slab in [[0, 1], [0, 590], [0, 1]] splits [1, 10, 1] turn 2 {
    %lines = tile.alloc : !tile.buffer<space = act, extent = [2, 128, 1], dtype = i8>
    tile.for %band in %slab step 1 {
      tile.copy %in to %lines for %conv band 1
      tile.compute %conv from %lines to %out at %band
    }
  }
  %y = tile.output %out : !t
  func.return %y : !t
}

// The first slab and the last two meet an edge. Of the seven between, one is left over and runs
// first. Only the buffers in DRAM move on, and the views of the line buffer stand before the loop.
// TILES:      tile.write_back {{.*}} box {{..}}0, 1], [64, 128],
// TILES-NEXT: tile.view %lines
// TILES-NEXT: tile.view %lines
// TILES-NEXT: tile.repeat moving %in, %out count 3 steps [0, 0] columns [128, 128] {
// TILES-NEXT:   tile.copy
// TILES-NEXT:   tile.multiply {{.*}} box {{..}}0, 1], [128, 192],
// TILES:        tile.multiply {{.*}} box {{..}}0, 1], [192, 256],
// TILES:      }
// TILES:      tile.multiply {{.*}} box {{..}}0, 1], [512, 576],
// TILES:      tile.multiply {{.*}} box {{..}}0, 1], [576, 590],

// CODE: npu.loop <count = 3,
// CODE: npu.load_act <source = input[96 + r1 by 608], destination = act[0 by
// CODE: npu.add <register = 1, value = 128>
