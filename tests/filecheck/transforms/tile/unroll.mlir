// RUN: npu-opt %s -p tile-unroll --split-input-file --check-results | filecheck %s

!t = tensor<1x4x8x1xi8>
!image = !tile.buffer<space = dram, extent = [4, 8, 1], dtype = i8>
func.func @halo(%x: !t) -> !t {
  %w = nn.constant dense<[[[[1]], [[-2]], [[1]]]]> : tensor<1x3x1x1xi8>
  %conv = tile.layer { ^bb0(%i: !t): %o = nn.conv %i, %w pad [1, 0] : !t  nn.yield %o } : !tile.layer
  %in = tile.input %x : !image
  %out = tile.alloc : !image
  tile.loop %slab in [[0, 4], [0, 8], [0, 1]] {
    %lines = tile.alloc : !tile.buffer<space = act, extent = [3, 8, 1], dtype = i8>
    tile.for %band in %slab step 2 {
      tile.copy %in to %lines for %conv band 3
      tile.compute %conv from %lines to %out at %band
    }
  }
  %y = tile.output %out : !t
  func.return %y : !t
}

// Each row is loaded once, just before it is needed. So are the weights.
// CHECK-LABEL: @halo
// CHECK:       %lines = tile.alloc
// CHECK-NEXT:  tile.unrolled {
// CHECK-NEXT{LITERAL}: tile.copy %in to %lines for %conv box [[0, 3], [0, 8], [0, 1]]
// CHECK-NEXT:    tile.parameters
// CHECK-NEXT:    %[[WEIGHTS:.*]] = tile.weights
// CHECK-NEXT:    tile.multiply %lines, %[[WEIGHTS]] box {{..}}0, 2],
// CHECK-NEXT:    tile.write_back
// CHECK-NEXT{LITERAL}: tile.copy %in to %lines for %conv box [[3, 4], [0, 8], [0, 1]]
// CHECK-NEXT:    tile.multiply %lines, %[[WEIGHTS]] box {{..}}2, 4],
// CHECK-NEXT:    tile.write_back
// CHECK-NEXT:  }

// -----

!t = tensor<1x2x1x32xi8>
!image = !tile.buffer<space = dram, extent = [2, 1, 32], dtype = i8>
!row = !tile.buffer<space = act, extent = [1, 1, 32], dtype = i8>
builtin.module attributes {npu.target = #npu.target<"edge32x2">} {
  func.func @cores(%x: !t) -> !t {
    %layer = tile.layer { ^bb0(%i: !t): %o = nn.reshape %i : !t  nn.yield %o } : !tile.layer
    %in = tile.input %x : !image
    %out = tile.alloc : !image
    tile.loop %slab in [[0, 2], [0, 1], [0, 32]] splits [2, 1, 1] cores 2 {
      %a = tile.alloc : !row
      %b = tile.alloc : !row
      tile.for %band in %slab step 1 {
        tile.copy %in to %a for %layer band 1
        tile.compute %layer from %a to %b band 1
        tile.copy %b to %out at %band for %layer
      }
    }
    %y = tile.output %out : !t
    func.return %y : !t
  }
}

// CHECK-LABEL: @cores
// CHECK{LITERAL}: tile.compute %layer from %a to %b box [[0, 1], [0, 1], [0, 32]]
// CHECK:       }, {
// CHECK-NEXT:    tile.view %a origin [1, 0, 0]
// CHECK:         tile.compute %layer {{.*}} box {{..}}1, 2],
