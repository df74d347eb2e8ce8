// RUN: npu-opt %s -p tile-allocate | filecheck %s

!t = tensor<1x1x1x64xi8>
!far = !tile.buffer<space = dram, extent = [1, 1, 64], dtype = i8>
!near = !tile.buffer<space = act, extent = [1, 1, 64], dtype = i8>

// Buffers that are live together get a bank each. The result lies in the output region.
func.func @banks(%x: !t) -> !t {
  %layer = tile.layer { ^bb0(%i: !t): %o = nn.reshape %i : !t  nn.yield %o } : !tile.layer
  %in = tile.input %x : !far
  %out = tile.alloc : !far
  %a = tile.alloc : !near
  %b = tile.alloc : !near
  tile.unrolled {
    tile.copy %in to %a for %layer box [[0, 1], [0, 1], [0, 64]]
    tile.compute %layer from %a to %b box [[0, 1], [0, 1], [0, 64]]
    tile.copy %b to %out for %layer box [[0, 1], [0, 1], [0, 64]]
  }
  %y = tile.output %out : !t
  func.return %y : !t
}

// CHECK-LABEL: @banks
// CHECK:       %out = tile.alloc :
// CHECK-NEXT:  %a = tile.alloc address 0 :
// CHECK-NEXT:  %b = tile.alloc address 4096 :

// The address that is given does not make two live buffers overlap. Dead ones may.
func.func @partly_placed(%x: !t) -> !t {
  %layer = tile.layer { ^bb0(%i: !t): %o = nn.reshape %i : !t  nn.yield %o } : !tile.layer
  %in = tile.input %x : !far
  %first = tile.alloc : !far
  %second = tile.alloc address 0 : !far
  %third = tile.alloc : !far
  %out = tile.alloc : !far
  %a = tile.alloc address 128 : !near
  tile.unrolled {
    tile.copy %in to %a for %layer box [[0, 1], [0, 1], [0, 64]]
    tile.copy %a to %first for %layer box [[0, 1], [0, 1], [0, 64]]
    tile.copy %a to %second for %layer box [[0, 1], [0, 1], [0, 64]]
  }
  tile.unrolled {
    tile.copy %a to %third for %layer box [[0, 1], [0, 1], [0, 64]]
    tile.copy %a to %out for %layer box [[0, 1], [0, 1], [0, 64]]
  }
  %y = tile.output %out : !t
  func.return %y : !t
}

// CHECK-LABEL: @partly_placed
// CHECK:       %first = tile.alloc address 0 :
// CHECK-NEXT:  %second = tile.alloc address 64 :
// CHECK-NEXT:  %third = tile.alloc address 0 :
// CHECK:       %a = tile.alloc address 128 :
