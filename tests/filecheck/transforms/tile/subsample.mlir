// RUN: npu-opt %s -p nn-subsample --split-input-file --check-results | filecheck %s

func.func @large(%x: tensor<1x256x256x1xi8>) -> tensor<1x128x128x2xi8> {
  %y = nn.conv(%x) <weights = array<i8 [2, 1, 1, 1] [1, -1]>, window = <stride = [2, 2]>> : tensor<1x128x128x2xi8>
  func.return %y : tensor<1x128x128x2xi8>
}

// CHECK-LABEL: @large
// CHECK-NEXT:  %[[PICKED:.*]] = nn.move(%x) {{.*}}[128 step 2], [128 step 2]{{.*}} : tensor<1x128x128x1xi8>
// CHECK-NEXT:  nn.conv(%[[PICKED]]) <weights = array<i8 [2, 1, 1, 1] [1, -1]>> : tensor<1x128x128x2xi8>

// -----

func.func @small(%x: tensor<1x8x8x1xi8>) -> tensor<1x4x4x2xi8> {
  %y = nn.conv(%x) <weights = array<i8 [2, 1, 1, 1] [1, -1]>, window = <stride = [2, 2]>> : tensor<1x4x4x2xi8>
  func.return %y : tensor<1x4x4x2xi8>
}

// CHECK-LABEL: @small
// CHECK-NEXT:  nn.conv(%x) {{.*}} window = <stride = [2, 2]>>
