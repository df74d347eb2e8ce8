// RUN: npu-opt %s --split-input-file --print-op-generic | npu-opt --split-input-file | filecheck %s

!image = !tile.buffer<space = dram, extent = [6, 4, 2], dtype = i8>
!rows = !tile.buffer<space = act, extent = [4, 4, 2], dtype = i8>

func.func @rolled(%x: tensor<1x6x4x2xi8>) -> tensor<1x6x4x2xi8> {
  tile.layer #tile.layer<index = 0> #nn.conv<weights = array<i8 [2, 3, 1, 2] [1, 0, -1, 0, 1, 0, 0, 1, 0, 0, 0, -1]>, window = <kernel = [3, 1], pad = [1, 0]>> : (tensor<1x6x4x2xi8>) -> tensor<1x6x4x2xi8>
  tile.layer #tile.layer<index = 1, notes = ["by hand"]> #nn.map<body = [input(0), reduce_max(0), sub(0, 1)], axis = 3> : (tensor<1x6x4x2xi8>) -> tensor<1x6x4x2xi8>
  %source = tile.input(%x) <> : !image
  %result = tile.alloc <> : !image
  tile.loop <splits = [2, 1, 1], dataflow = input> {
    %a = tile.alloc <> : !rows
    %b = tile.alloc <> : !tile.buffer<space = act, extent = [2, 4, 2], dtype = i8>
    %c = tile.alloc <> : !rows
    tile.stage(%source, %a) <band = 1>
    tile.stage(%a, %b) <band = 2, layer = 0, piece = [2, 4, 2], depth = [2, 1, 2]>
    tile.stage(%b, %c) <band = 2, layer = 1>
    tile.stage(%c, %result) <band = 2>
  }
  %y = tile.output(%result) <> : tensor<1x6x4x2xi8>
  func.return %y : tensor<1x6x4x2xi8>
}

// CHECK:      tile.layer #tile.layer<index = 1, notes = ["by hand"]> #nn.map<body = [input(0), reduce_max(0), sub(0, 1)], axis = 3> : (tensor<1x6x4x2xi8>) -> tensor<1x6x4x2xi8>
// CHECK-NEXT: %source = tile.input(%x) <> : !tile.buffer<space = dram, extent = [6, 4, 2], dtype = i8>
// CHECK:      tile.loop <splits = [2, 1, 1], dataflow = input> {
// CHECK:        tile.stage(%a, %b) <band = 2, layer = 0, piece = [2, 4, 2], depth = [2, 1, 2]>
// CHECK:      %y = tile.output(%result) <> : tensor<1x6x4x2xi8>

// -----

!pixels = !tile.buffer<space = dram, extent = [2, 2, 2], dtype = i8>
!near = !tile.buffer<space = act, extent = [2, 2, 2], dtype = i8>

func.func @unrolled(%x: tensor<2x1x2x2xi8>) -> tensor<2x1x2x2xi8> {
  tile.layer #tile.layer<index = 0> #nn.matmul<> : (tensor<2x1x2x2xi8>, tensor<2x1x2x2xi8>) -> tensor<2x1x2x2xi8>
  tile.layer #tile.layer<index = 1> #nn.reshape<> : (tensor<2x1x2x2xi8>) -> tensor<1x2x2x2xi8>
  %left = tile.input(%x) <> : !pixels
  %right = tile.constant <value = array<i8 [2, 1, 2, 2] [1, 2, 3, 4, 4, 3, 2, 1]>> : !pixels
  %out = tile.alloc <> : !pixels
  %p = tile.alloc <address = 4096> : !near
  %q = tile.alloc <> : !near
  tile.unrolled <> {
    tile.copy(%left, %p) <layer = 0, box = [[0, 2], [0, 2], [0, 2]]>
    %bias = tile.parameters <layer = 0, channels = [0, 2]> : !tile.buffer<space = weight, extent = [1, 1, 16], dtype = i8>
    %w = tile.weights(%right) <layer = 0, channels = [0, 2], part = [[0, 1], [0, 1], [0, 2]], row = 1> : !tile.buffer<space = weight, extent = [1, 1, 4], dtype = i8>
    %sums = tile.multiply(%p, %w) <box = [[1, 2], [0, 2], [0, 2]]> : !tile.buffer<space = acc, extent = [1, 2, 2], dtype = i32>
    tile.write_back(%sums, %bias, %p) <box = [[1, 2], [0, 2], [0, 2]]>
    %shifted = tile.view(%q) <origin = [1, 0, 0]> : !near
    tile.compute(%p, %shifted) <layer = 1, box = [[0, 2], [0, 2], [0, 2]]>
    tile.copy(%shifted, %out) <layer = 1, box = [[0, 2], [0, 2], [0, 2]]>
  }
  %y = tile.output(%out) <> : tensor<2x1x2x2xi8>
  func.return %y : tensor<2x1x2x2xi8>
}

// CHECK:      %right = tile.constant <value = array<i8 [2, 1, 2, 2] [1, 2, 3, 4, 4, 3, 2, 1]>> : !tile.buffer<space = dram, extent = [2, 2, 2], dtype = i8>
// CHECK:      %p = tile.alloc <address = 4096> : !tile.buffer<space = act, extent = [2, 2, 2], dtype = i8>
// CHECK:      tile.unrolled <> {
// CHECK-NEXT{LITERAL}: tile.copy(%left, %p) <layer = 0, box = [[0, 2], [0, 2], [0, 2]]>
// CHECK-NEXT:   %bias = tile.parameters <layer = 0, channels = [0, 2]>
// CHECK-NEXT{LITERAL}: %w = tile.weights(%right) <layer = 0, channels = [0, 2], part = [[0, 1], [0, 1], [0, 2]], row = 1>
// CHECK-NEXT:   %sums = tile.multiply(%p, %w)
// CHECK-NEXT:   tile.write_back(%sums, %bias, %p)
// CHECK-NEXT:   %shifted = tile.view(%q) <origin = [1, 0, 0]> : !tile.buffer<space = act, extent = [2, 2, 2], dtype = i8>
// CHECK-NEXT:   tile.compute(%p, %shifted)
