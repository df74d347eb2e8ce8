// RUN: npu-opt %s -p nn-split-joins --check-results | filecheck %s

!part = tensor<1x2x2x16xi8>
func.func @wide(%x: tensor<1x3x2x16xi8>) -> tensor<1x2x2x272xi8> {
  %p0 = nn.pool %x kind max window [2, 1] : !part
  %p1 = nn.pool %x kind max window [2, 1] : !part
  %p2 = nn.pool %x kind max window [2, 1] : !part
  %p3 = nn.pool %x kind max window [2, 1] : !part
  %p4 = nn.pool %x kind max window [2, 1] : !part
  %p5 = nn.pool %x kind max window [2, 1] : !part
  %p6 = nn.pool %x kind max window [2, 1] : !part
  %p7 = nn.pool %x kind max window [2, 1] : !part
  %p8 = nn.pool %x kind max window [2, 1] : !part
  %p9 = nn.pool %x kind max window [2, 1] : !part
  %p10 = nn.pool %x kind max window [2, 1] : !part
  %p11 = nn.pool %x kind max window [2, 1] : !part
  %p12 = nn.pool %x kind max window [2, 1] : !part
  %p13 = nn.pool %x kind max window [2, 1] : !part
  %p14 = nn.pool %x kind max window [2, 1] : !part
  %p15 = nn.pool %x kind max window [2, 1] : !part
  %p16 = nn.pool %x kind max window [2, 1] : !part
  %y = nn.move %p0, %p1, %p2, %p3, %p4, %p5, %p6, %p7, %p8, %p9, %p10, %p11, %p12, %p13, %p14, %p15, %p16 pieces [<operand = 0, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [16]]>, <operand = 1, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [16 at 16]]>, <operand = 2, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [16 at 32]]>, <operand = 3, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [16 at 48]]>, <operand = 4, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [16 at 64]]>, <operand = 5, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [16 at 80]]>, <operand = 6, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [16 at 96]]>, <operand = 7, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [16 at 112]]>, <operand = 8, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [16 at 128]]>, <operand = 9, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [16 at 144]]>, <operand = 10, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [16 at 160]]>, <operand = 11, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [16 at 176]]>, <operand = 12, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [16 at 192]]>, <operand = 13, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [16 at 208]]>, <operand = 14, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [16 at 224]]>, <operand = 15, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [16 at 240]]>, <operand = 16, axes = [0, 1, 2, 3], runs = [[1], [2], [2], [16 at 256]]>] : tensor<1x2x2x272xi8>
  func.return %y : tensor<1x2x2x272xi8>
}
// CHECK:      %p7 = nn.pool
// CHECK-NEXT: %[[FIRST:.*]] = nn.move %p0, %p1, %p2, %p3, %p4, %p5, %p6, %p7 pieces
// CHECK:      %p15 = nn.pool
// CHECK-NEXT: %[[SECOND:.*]] = nn.move %p8, {{.*}}, %p15 pieces
// CHECK:      %y = nn.move %[[FIRST]], %[[SECOND]], %p16 pieces
