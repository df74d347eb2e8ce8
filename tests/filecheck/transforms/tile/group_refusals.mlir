// RUN: npu-opt %s -p tile-group --split-input-file --verify-diagnostics | filecheck %s
// RUN: npu-opt %s -p 'tile-group{dataflow=row}' --split-input-file --verify-diagnostics | filecheck %s --check-prefix OPTION

// OPTION: dataflow must be auto, weight, input, output

func.func @f(%x: tensor<4xi8>) -> tensor<2x2xi8> {
  %y = nn.reshape %x : tensor<2x2xi8> loc("flat")
  func.return %y : tensor<2x2xi8>
}
// CHECK: node 'flat': a layer has inputs and a result of rank 4; run nn-legalize first

// -----

func.func @f(%x: tensor<1x1x1x1xf32>) -> tensor<1x1x1x1xf32> {
  %w = nn.constant dense<2.0> : tensor<1x1x1x1xf32>
  %y = nn.conv %x, %w : tensor<1x1x1x1xf32>
  func.return %y : tensor<1x1x1x1xf32>
}
// CHECK: the array takes and gives INT8 or FP16; quantize the graph first

// -----

func.func @twice(%x: tensor<1x1x1x4xi8>) -> (tensor<1x1x4x1xi8>, tensor<1x1x4x1xi8>) {
  %y = nn.reshape %x : tensor<1x1x4x1xi8>
  func.return %y, %y : tensor<1x1x4x1xi8>, tensor<1x1x4x1xi8>
}
// CHECK: segment 'twice' is not in device form; legalize it first

// -----

func.func @f(%x: tensor<1x100x100x32xi8>) -> tensor<1x1x1x32xi8> {
  %y = nn.pool %x kind max window [100, 100] : tensor<1x1x1x32xi8> loc("global")
  func.return %y : tensor<1x1x1x32xi8>
}
// CHECK: node 'global': even its smallest tile does not fit the SRAMs of edge32

// -----

func.func @f(%x: i32) -> i32 {
  %y = arith.addi %x, %x : i32
  func.return %y : i32
}
// CHECK: nn-plan has no pattern for arith.addi
