// RUN: npu-opt %s -p nn-order-ops | filecheck %s

func.func @the_short_branch_goes_first(%x: tensor<2xf32>) -> (tensor<2xf32>, tensor<2xf32>) {
  %known = nn.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %fork = nn.map %x { ^bb0(%p: f32): %r = math.exp %p : f32  nn.yield %r } : tensor<2xf32>
  %long = nn.map %fork { ^bb0(%p: f32): %r = arith.negf %p : f32  nn.yield %r } : tensor<2xf32>
  %longer = nn.map %long, %known { ^bb0(%p: f32, %q: f32): %r = arith.addf %p, %q : f32  nn.yield %r } : tensor<2xf32>
  %short = nn.map %fork { ^bb0(%p: f32): %r = math.absf %p : f32  nn.yield %r } : tensor<2xf32>
  func.return %longer, %short : tensor<2xf32>, tensor<2xf32>
}
// CHECK-LABEL: @the_short_branch_goes_first
// CHECK-NEXT: %fork = nn.map %x {
// CHECK:        %r = math.exp %p
// CHECK:      }
// CHECK-NEXT: %short = nn.map %fork {
// CHECK:        %r = math.absf %p
// CHECK:      }
// CHECK-NEXT: %long = nn.map %fork {
// CHECK:        %r = arith.negf %p
// CHECK:      }
// CHECK-NEXT: %known = nn.constant dense<[1.0, 2.0]>
// CHECK-NEXT: %longer = nn.map %long, %known {
// CHECK:        %r = arith.addf %p, %q
// CHECK:      }
// CHECK-NEXT: func.return %longer, %short
