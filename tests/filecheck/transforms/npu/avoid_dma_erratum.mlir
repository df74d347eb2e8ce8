// RUN: npu-opt %s -p npu-avoid-dma-erratum --split-input-file | filecheck %s

builtin.module attributes {npu.target = #npu.target<"edge32-a0">} {
  npu.program <name = "cut"> {
    npu.core {
      npu.load_act <source = input[0], destination = act[0], shape = [256]>
      npu.store <source = act[0 by 32], destination = output[0 by 64], shape = [3, 32]>
      npu.drain <sums = acc[0], parameters = weight[0], destination = output[0 by 384, 128], extent = [1, 3, 128]>
    }
  }
}

// Any number of these pixels makes a multiple of 128 bytes, so the drain is cut between channels.
// CHECK-LABEL: "cut"
// CHECK:       npu.load_act <source = input[0], destination = act[0], shape = [224]>
// CHECK-NEXT:  npu.load_act <source = input[224], destination = act[224], shape = [32]>
// CHECK-NEXT:  npu.store <source = act[0 by 32], destination = output[0 by 64], shape = [3, 32]>
// CHECK-NEXT:  npu.drain <sums = acc[0 by 1536, 512], parameters = weight[0], destination = output[0 by 384, 128], extent = [1, 3, 96]>
// CHECK-NEXT:  npu.drain <sums = acc[384 by 1536, 512], parameters = weight[768], destination = output[96 by 384, 128], extent = [1, 3, 32]>

// -----

npu.program <name = "sound_silicon"> {
  npu.core {
    npu.load_act <source = input[0], destination = act[0], shape = [256]>
  }
}

// CHECK-LABEL: "sound_silicon"
// CHECK:       npu.load_act <source = input[0], destination = act[0], shape = [256]>
