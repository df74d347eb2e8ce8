// RUN: npu-opt %s -p cse | filecheck %s --check-prefix CSE
// RUN: npu-opt %s -p dce | filecheck %s --check-prefix DCE
// RUN: npu-opt %s -p canonicalize | filecheck %s --check-prefix FOLD
// RUN: xdsl-opt %s -p cse | filecheck %s --check-prefix CSE
// RUN: xdsl-opt %s -p dce | filecheck %s --check-prefix DCE
// RUN: xdsl-opt %s -p canonicalize | filecheck %s --check-prefix FOLD

!image = tensor<1x2x2x1xf32>

// Neither a location nor a spelled-out default sets two ops apart. Other weights and padding do.
func.func @twins(%x: !image) -> (!image, !image, !image, !image) {
  %two = nn.constant dense<2.0> : tensor<1x1x1x1xf32>
  %also_two = nn.constant dense<2.0> : tensor<1x1x1x1xf32>
  %three = nn.constant dense<3.0> : tensor<1x1x1x1xf32>
  %a = nn.conv %x, %two : !image loc("a")
  %b = nn.conv %x, %also_two stride [1, 1] : !image loc("b")
  %c = nn.conv %x, %three : !image
  %d = nn.conv %x, %two pad [1, 0] : !image
  func.return %a, %b, %c, %d : !image, !image, !image, !image
}
// CSE-LABEL: @twins
// CSE-NEXT: %two = nn.constant
// CSE-NEXT: %three = nn.constant
// CSE-NEXT: %a = nn.conv %x, %two :
// CSE-NEXT: %c = nn.conv %x, %three :
// CSE-NEXT: %d = nn.conv %x, %two pad [1, 0] :
// CSE-NEXT: func.return %a, %a, %c, %d

func.func @twin_maps(%x: !image) -> (!image, !image, !image) {
  %a = nn.map %x { ^bb0(%p: f32): %r = math.exp %p : f32  nn.yield %r } : !image
  %b = nn.map %x { ^bb0(%p: f32): %r = math.exp %p : f32  nn.yield %r } : !image
  %c = nn.map %x { ^bb0(%p: f32): %r = math.log %p : f32  nn.yield %r } : !image
  func.return %a, %b, %c : !image, !image, !image
}
// CSE-LABEL: @twin_maps
// CSE: func.return %a, %a, %c

func.func @unused(%x: !image) -> !image {
  %weights = nn.constant dense<2.0> : tensor<1x1x1x1xf32>
  %conv = nn.conv %x, %weights : !image
  %exp = nn.map %conv { ^bb0(%p: f32): %r = math.exp %p : f32  nn.yield %r } : !image
  func.return %x : !image
}
// DCE-LABEL: @unused
// DCE-NEXT: func.return %x

func.func @reshapes(%x: !image) -> (!image, !image, tensor<4xf32>) {
  %same = nn.reshape %x : !image
  %flat = nn.reshape %x : tensor<4xf32>
  %back = nn.reshape %flat : !image
  func.return %same, %back, %flat : !image, !image, tensor<4xf32>
}
// FOLD-LABEL: @reshapes
// FOLD-NEXT: %flat = nn.reshape %x : tensor<4xf32>
// FOLD-NEXT: func.return %x, %x, %flat

func.func @copies(%x: !image) -> !image {
  %copy = nn.move %x pieces [<operand = 0, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [1]]>] : !image
  %pool = nn.pool %copy kind mean window [1, 1] : !image
  func.return %pool : !image
}
// FOLD-LABEL: @copies
// FOLD-NEXT: func.return %x

func.func @constants() -> tensor<2xf32> {
  %known = nn.constant dense<[4.0, 9.0]> : tensor<2xf32>
  %roots = nn.map %known { ^bb0(%p: f32): %r = math.sqrt %p : f32  nn.yield %r } : tensor<2xf32>
  func.return %roots : tensor<2xf32>
}
// FOLD-LABEL: @constants
// FOLD-NEXT: %roots = nn.constant dense<[2.0, 3.0]>
// FOLD-NEXT: func.return %roots
