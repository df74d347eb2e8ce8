// RUN: npu-opt %s -p tile-group --check-results | filecheck %s
// RUN: npu-opt %s -p 'tile-group{aliasing=false}' | filecheck %s --check-prefix COPIED

func.func @join(%a: tensor<1x256x8x32xi8>, %b: tensor<1x256x8x32xi8>) -> tensor<1x256x8x64xi8> {
  %y = nn.move %a, %b pieces [<operand = 0, axes = [0, 1, 2, 3], runs = [[1], [256], [8], [32]]>, <operand = 1, axes = [0, 1, 2, 3], runs = [[1], [256], [8], [32 at 32]]>] : tensor<1x256x8x64xi8>
  func.return %y : tensor<1x256x8x64xi8>
}

// Both parts are loaded straight into the line buffer of the whole.
// CHECK:      tile.loop
// CHECK-NEXT:   %[[WHOLE:.*]] = tile.alloc
// CHECK-NEXT:   tile.view %[[WHOLE]] origin [0, 0, 0]
// CHECK-NEXT:   tile.view %[[WHOLE]] origin [0, 0, -32]

// COPIED:     tile.loop
// COPIED-NOT: tile.view
