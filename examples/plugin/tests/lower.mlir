// RUN: npu-opt %s -p star-to-nn | filecheck %s

func.func @main(%x: tensor<1x8xf32>) -> tensor<1x8xf32> {
  %y = star.relu %x scale 0.75 bias -0.5 : tensor<1x8xf32> loc("star")
  func.return %y : tensor<1x8xf32>
}

// CHECK:      nn.map %x {
// CHECK:        %[[SCALE:.*]] = arith.constant 7.500000e-01
// CHECK-NEXT:   %[[BIAS:.*]] = arith.constant -5.000000e-01
// CHECK-NEXT:   %[[RELU:.*]] = arith.maximumf
// CHECK-NEXT:   %[[SQUARE:.*]] = arith.mulf %[[RELU]], %[[RELU]]
// CHECK-NEXT:   %[[SCALED:.*]] = arith.mulf %[[SQUARE]], %[[SCALE]]
// CHECK-NEXT:   arith.addf %[[SCALED]], %[[BIAS]]
// CHECK:      } : tensor<1x8xf32> loc("star")
