// RUN: npu-opt %s -p nn-split-pools --split-input-file --check-results | filecheck %s

// Along rows, then down columns. The divisor moves into the last multiplier.
func.func @mean(%x: tensor<1x32x32x32xi8>) -> tensor<1x1x1x32xi8> {
  %y = nn.pool %x kind mean window [32, 32] : tensor<1x1x1x32xi8>
  func.return %y : tensor<1x1x1x32xi8>
}

// CHECK-LABEL: @mean
// CHECK-NEXT:  nn.pool %x kind sum window [1, 32] : tensor<1x32x1x32xi32>
// CHECK-NEXT:  nn.pool {{.*}} kind sum window [32, 1] scaling [0.0009765625, 1.0] : tensor<1x1x1x32xi8>

// -----

func.func @long_row(%x: tensor<1x1x2000x32xi8>) -> tensor<1x1x1x32xi8> {
  %y = nn.pool %x kind max window [1, 2000] : tensor<1x1x1x32xi8>
  func.return %y : tensor<1x1x1x32xi8>
}

// CHECK-LABEL: @long_row
// CHECK-NEXT:  nn.pool %x kind max window [1, 768] stride [1, 768] : tensor<1x1x3x32xi8>
// CHECK-NEXT:  nn.pool {{.*}} kind max window [1, 3] : tensor<1x1x1x32xi8>

// -----

func.func @fits(%x: tensor<1x7x7x1024xi8>) -> tensor<1x1x1x1024xi8> {
  %y = nn.pool %x kind mean window [7, 7] : tensor<1x1x1x1024xi8>
  func.return %y : tensor<1x1x1x1024xi8>
}

// CHECK-LABEL: @fits
// CHECK-NEXT:  nn.pool %x kind mean window [7, 7]
