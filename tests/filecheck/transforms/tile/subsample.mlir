// RUN: npu-opt %s -p nn-subsample --split-input-file --check-results | filecheck %s

func.func @large(%x: tensor<1x256x256x1xi8>) -> tensor<1x128x128x2xi8> {
  %w = nn.constant dense<[[[[1]]], [[[-1]]]]> : tensor<2x1x1x1xi8>
  %y = nn.conv %x, %w stride [2, 2] : tensor<1x128x128x2xi8>
  func.return %y : tensor<1x128x128x2xi8>
}

// CHECK-LABEL: @large
// CHECK:       %[[PICKED:.*]] = nn.move %x {{.*}}[128 step 2], [128 step 2]{{.*}} : tensor<1x128x128x1xi8>
// CHECK:       nn.conv %[[PICKED]], %{{[a-z0-9]+}} : tensor<1x128x128x2xi8>

// -----

func.func @small(%x: tensor<1x8x8x1xi8>) -> tensor<1x4x4x2xi8> {
  %w = nn.constant dense<[[[[1]]], [[[-1]]]]> : tensor<2x1x1x1xi8>
  %y = nn.conv %x, %w stride [2, 2] : tensor<1x4x4x2xi8>
  func.return %y : tensor<1x4x4x2xi8>
}

// CHECK-LABEL: @small
// CHECK:       nn.conv %x, %w stride [2, 2]
