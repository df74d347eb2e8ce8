// RUN: npu-opt %s -p tile-allocate | filecheck %s

!far = !tile.buffer<space = dram, extent = [1, 1, 64], dtype = i8>
!near = !tile.buffer<space = act, extent = [1, 1, 64], dtype = i8>

// Buffers that are live together get a bank each. The result lies in the output region.
func.func @banks(%x: tensor<1x1x1x64xi8>) -> tensor<1x1x1x64xi8> {
  tile.layer #tile.layer<index = 0> #nn.reshape<> : (tensor<1x1x1x64xi8>) -> tensor<1x1x1x64xi8>
  %in = tile.input(%x) <> : !far
  %out = tile.alloc <> : !far
  %a = tile.alloc <> : !near
  %b = tile.alloc <> : !near
  tile.unrolled <> {
    tile.copy(%in, %a) <layer = 0, box = [[0, 1], [0, 1], [0, 64]]>
    tile.compute(%a, %b) <layer = 0, box = [[0, 1], [0, 1], [0, 64]]>
    tile.copy(%b, %out) <layer = 0, box = [[0, 1], [0, 1], [0, 64]]>
  }
  %y = tile.output(%out) <> : tensor<1x1x1x64xi8>
  func.return %y : tensor<1x1x1x64xi8>
}

// CHECK-LABEL: @banks
// CHECK:       %out = tile.alloc <> :
// CHECK-NEXT:  %a = tile.alloc <address = 0> :
// CHECK-NEXT:  %b = tile.alloc <address = 4096> :

// The address that is given does not make two live buffers overlap. Dead ones may.
func.func @partly_placed(%x: tensor<1x1x1x64xi8>) -> tensor<1x1x1x64xi8> {
  tile.layer #tile.layer<index = 0> #nn.reshape<> : (tensor<1x1x1x64xi8>) -> tensor<1x1x1x64xi8>
  %in = tile.input(%x) <> : !far
  %first = tile.alloc <> : !far
  %second = tile.alloc <address = 0> : !far
  %third = tile.alloc <> : !far
  %out = tile.alloc <> : !far
  %a = tile.alloc <address = 128> : !near
  tile.unrolled <> {
    tile.copy(%in, %a) <layer = 0, box = [[0, 1], [0, 1], [0, 64]]>
    tile.copy(%a, %first) <layer = 0, box = [[0, 1], [0, 1], [0, 64]]>
    tile.copy(%a, %second) <layer = 0, box = [[0, 1], [0, 1], [0, 64]]>
  }
  tile.unrolled <> {
    tile.copy(%a, %third) <layer = 0, box = [[0, 1], [0, 1], [0, 64]]>
    tile.copy(%a, %out) <layer = 0, box = [[0, 1], [0, 1], [0, 64]]>
  }
  %y = tile.output(%out) <> : tensor<1x1x1x64xi8>
  func.return %y : tensor<1x1x1x64xi8>
}

// CHECK-LABEL: @partly_placed
// CHECK:       %first = tile.alloc <address = 0> :
// CHECK-NEXT:  %second = tile.alloc <address = 64> :
// CHECK-NEXT:  %third = tile.alloc <address = 0> :
// CHECK:       %a = tile.alloc <address = 128> :
