// RUN: npu-opt %s --split-input-file --print-op-generic | npu-opt --split-input-file | filecheck %s

!t = tensor<1x6x4x2xi8>
!image = !tile.buffer<space = dram, extent = [6, 4, 2], dtype = i8>
!rows = !tile.buffer<space = act, extent = [4, 4, 2], dtype = i8>

func.func @rolled(%x: !t) -> !t {
  %weights = nn.constant dense<1> : tensor<2x3x1x2xi8>
  %conv = tile.layer notes ["by hand"] {
  ^bb0(%input: !t):
    %sums = nn.conv %input, %weights pad [1, 0] : !t
    nn.yield %sums
  } : !tile.layer
  %source = tile.input %x : !image
  %result = tile.alloc : !image
  tile.loop %slab in [[0, 6], [0, 4], [0, 2]] splits [2, 1, 1] narrow {
    %a = tile.alloc : !rows
    %b = tile.alloc : !rows
    tile.for %band in %slab step 2 {
      tile.copy %source to %a for %conv band 1
      tile.compute %conv from %a to %b band 2 piece [2, 4, 2] depth [2, 1, 2]
      tile.copy %b to %result at %band for %conv
    }
  }
  %y = tile.output %result : !t
  func.return %y : !t
}

// CHECK:      %conv = tile.layer notes ["by hand"] {
// CHECK-NEXT: ^bb0(%input: tensor<1x6x4x2xi8>):
// CHECK-NEXT:   %sums = nn.conv %input, %weights pad [1, 0] : tensor<1x6x4x2xi8>
// CHECK:      %source = tile.input %x : !tile.buffer<space = dram, extent = [6, 4, 2], dtype = i8>
// CHECK{LITERAL}: tile.loop %slab in [[0, 6], [0, 4], [0, 2]] splits [2, 1, 1] narrow {
// CHECK:        tile.for %band in %slab step 2 {
// CHECK-NEXT:     tile.copy %source to %a for %conv band 1
// CHECK-NEXT:     tile.compute %conv from %a to %b band 2 piece [2, 4, 2] depth [2, 1, 2]
// CHECK-NEXT:     tile.copy %b to %result at %band for %conv
// CHECK:      %y = tile.output %result : tensor<1x6x4x2xi8>

// -----

!t = tensor<2x1x2x2xi8>
!pixels = !tile.buffer<space = dram, extent = [2, 2, 2], dtype = i8>
!near = !tile.buffer<space = act, extent = [2, 2, 2], dtype = i8>

func.func @unrolled(%x: !t) -> !t {
  %matmul = tile.layer { ^bb0(%a: !t, %b: !t): %c = nn.matmul %a, %b : !t  nn.yield %c } : !tile.layer
  %reshape = tile.layer { ^bb0(%a: !t): %c = nn.reshape %a : tensor<1x2x2x2xi8>  nn.yield %c } : !tile.layer
  %factor = nn.constant dense<3> : !t
  %left = tile.input %x : !pixels
  %right = tile.constant %factor : !pixels
  %out = tile.alloc : !pixels
  %p = tile.alloc address 4096 : !near
  %q = tile.alloc : !near
  tile.unrolled {
    tile.copy %left to %p for %matmul box [[0, 2], [0, 2], [0, 2]]
    %bias = tile.parameters %matmul channels [0, 2] address 118784 : !tile.buffer<space = weight, extent = [1, 1, 16], dtype = i8>
    %w = tile.weights %matmul from %right channels [0, 2] part [[0, 1], [0, 1], [0, 2]] row 1 address 0 : !tile.buffer<space = weight, extent = [1, 1, 4], dtype = i8>
    %sums = tile.multiply %p, %w box [[1, 2], [0, 2], [0, 2]] : !tile.buffer<space = acc, extent = [1, 2, 2], dtype = i32>
    tile.write_back %sums, %bias to %p box [[1, 2], [0, 2], [0, 2]]
    %shifted = tile.view %q origin [1, 0, 0] : !near
    tile.compute %reshape from %p to %shifted box [[0, 2], [0, 2], [0, 2]]
    tile.copy %shifted to %out for %reshape box [[0, 2], [0, 2], [0, 2]]
  }
  %y = tile.output %out : !t
  func.return %y : !t
}

// CHECK:      %right = tile.constant %factor : !tile.buffer<space = dram, extent = [2, 2, 2], dtype = i8>
// CHECK:      %p = tile.alloc address 4096 : !tile.buffer<space = act, extent = [2, 2, 2], dtype = i8>
// CHECK:      tile.unrolled {
// CHECK-NEXT{LITERAL}: tile.copy %left to %p for %matmul box [[0, 2], [0, 2], [0, 2]]
// CHECK-NEXT:   %bias = tile.parameters %matmul channels [0, 2] address 118784 :
// CHECK-NEXT{LITERAL}: %w = tile.weights %matmul from %right part [[0, 1], [0, 1], [0, 2]] row 1 channels [0, 2] address 0 :
// CHECK-NEXT:   %sums = tile.multiply %p, %w box
// CHECK-NEXT:   tile.write_back %sums, %bias to %p box
// CHECK-NEXT:   %shifted = tile.view %q origin [1, 0, 0] : !tile.buffer<space = act, extent = [2, 2, 2], dtype = i8>
// CHECK-NEXT:   tile.compute %reshape from %p to %shifted box
