// RUN: npu-opt %s -p npu-compress-weights | filecheck %s

npu.program <name = "main", constants = "0x11111111111111111111111111111111111111111111111111111111111111110500000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000007"> {
  npu.core {
    npu.load_weight <source = constants[0], destination = weight[0], shape = [32]>
    npu.load_weight <source = constants[32], destination = weight[32], shape = [128]>
  }
}

// The sparse block becomes 16 bytes of mask and its two values. The dense one moves behind it.
// CHECK:      constants = "0x010000000000000000000000000000800507{{(00)+(11)+}}"
// CHECK:      npu.load_weight <source = constants[32], destination = weight[0], shape = [32]>
// CHECK-NEXT: npu.load_weight <source = constants[0], destination = weight[32], shape = [128], compressed = 18>
