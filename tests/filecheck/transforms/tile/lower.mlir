// RUN: npu-opt %s -p tile-lower --split-input-file --check-results | filecheck %s

!t = tensor<1x2x4x1xi8>
!image = !tile.buffer<space = dram, extent = [2, 4, 1], dtype = i8>
func.func @product(%x: !t) -> !t {
  %w = nn.constant dense<-3> : tensor<1x1x1x1xi8>
  %conv = tile.layer { ^bb0(%i: !t): %o = nn.conv %i, %w : !t  nn.yield %o } : !tile.layer
  %in = tile.input %x : !image
  %out = tile.alloc : !image
  %lines = tile.alloc address 64 : !tile.buffer<space = act, extent = [2, 4, 1], dtype = i8>
  tile.unrolled {
    tile.copy %in to %lines for %conv box [[0, 2], [0, 4], [0, 1]]
    %parameters = tile.parameters %conv channels [0, 1] address 118784 : !tile.buffer<space = weight, extent = [1, 1, 8], dtype = i8>
    %weights = tile.weights %conv channels [0, 1] part [[0, 1], [0, 1], [0, 1]] address 0 : !tile.buffer<space = weight, extent = [1, 1, 1], dtype = i8>
    %sums = tile.multiply %lines, %weights box [[0, 2], [0, 4], [0, 1]] : !tile.buffer<space = acc, extent = [2, 4, 1], dtype = i32>
    tile.write_back %sums, %parameters to %out box [[0, 2], [0, 4], [0, 1]]
  }
  %y = tile.output %out : !t
  func.return %y : !t
}

// Each row in DRAM starts on a beat, and so does each constant.
// CHECK:      npu.program <name = "product",
// CHECK:        input_bytes = 64,
// CHECK:        output_bytes = 64,
// CHECK:        "0xFD00
// CHECK-NEXT:   npu.core {
// CHECK-NEXT:     npu.load_act <source = input[0 by 32], destination = act[64 by 4 wrap 64, 8], shape = [2, 4]>
// CHECK-NEXT:     npu.load_weight <source = constants[32], destination = weight[118784 wrap {{.*}}], shape = [8]>
// CHECK-NEXT:     npu.load_weight <source = constants[0], destination = weight[0 wrap {{.*}}], shape = [1]>
// CHECK-NEXT:     npu.conv <input = act[64 by 4, 1 wrap 64, 8], weights = weight[0 wrap {{.*}}], sums = acc[0], extent = [2, 4, 1], size = [2, 4], filters = 1>
// CHECK-NEXT:     npu.drain <sums = acc[0], parameters = weight[118784 wrap {{.*}}], destination = output[0 by 32, 1], extent = [2, 4, 1]>
// CHECK-NEXT:   }

// -----

!t = tensor<1x1x1x4xi8>
!far = !tile.buffer<space = dram, extent = [1, 1, 4], dtype = i8>
!near = !tile.buffer<space = act, extent = [1, 1, 8], dtype = i8>
func.func @view(%x: !t) -> !t {
  %layer = tile.layer { ^bb0(%i: !t): %o = nn.reshape %i : !t  nn.yield %o } : !tile.layer
  %in = tile.input %x : !far
  %out = tile.alloc : !far
  %a = tile.alloc address 64 : !near
  tile.unrolled {
    %upper = tile.view %a origin [0, 0, -4] : !near
    tile.copy %in to %upper for %layer box [[0, 1], [0, 1], [0, 4]]
    tile.copy %upper to %out for %layer box [[0, 1], [0, 1], [0, 4]]
  }
  %y = tile.output %out : !t
  func.return %y : !t
}

// A view becomes part of its users' addresses.
// CHECK-LABEL: name = "view"
// CHECK:       npu.core {
// CHECK-NEXT:    npu.load_act <source = input[0 by 32], destination = act[68 by 8 wrap 64, 8], shape = [1, 4]>
// CHECK-NEXT:    npu.store <source = act[68 by 8 wrap 64, 8], destination = output[0 by 32], shape = [1, 4]>
// CHECK-NEXT:  }

// -----

!t = tensor<1x2x2x2xi8>
!far = !tile.buffer<space = dram, extent = [2, 2, 2], dtype = i8>
func.func @second_factor(%x: !t) {
  %matmul = tile.layer { ^bb0(%a: !t, %b: !t): %c = nn.matmul %a, %b : !t  nn.yield %c } : !tile.layer
  %in = tile.input %x : !far
  tile.unrolled {
    %w = tile.weights %matmul from %in row 1 channels [0, 2] part [[0, 1], [0, 1], [0, 2]] address 96 : !tile.buffer<space = weight, extent = [1, 1, 4], dtype = i8>
  }
  func.return
}

// CHECK-LABEL: name = "second_factor"
// CHECK:       npu.load_weight <source = input[32 by 32], destination = weight[96 by 4 wrap {{.*}}], shape = [1, 4]>
