// RUN: npu-opt %s -p nn-tabulate,nn-fuse-write-back | filecheck %s

!codes = tensor<1x2x2x1xi8>

func.func @rounded_before_the_residual(%x: !codes) -> !codes {
  %conv = nn.conv(%x) <weights = array<i8 [1, 1, 1, 1] [3]>, write_back = <zero_point = 5>> : !codes
  %y = nn.map(%x, %conv) <body = [input(0), input(1), add(0, 1), constant(0.0), max(2, 3)], sources = [<multiplier = 0.5, zero_point = -1>, <multiplier = 0.25, zero_point = 5>], result = <multiplier = 8.0, zero_point = -100>> : !codes
  func.return %y : !codes
}
// CHECK-LABEL: @rounded_before_the_residual
// CHECK-NEXT: %y = nn.conv(%x, %x) <write_back = <rounded = <multiplier = 2.0, zero_point = 5>, residual = <multiplier = 4.0, zero_point = -1>, zero_point = -100, clamp = [-100.0, inf]>
// CHECK-NEXT: func.return %y

func.func @the_table_takes_over_the_clamp(%x: !codes) -> !codes {
  %conv = nn.conv(%x) <weights = array<i8 [1, 1, 1, 1] [3]>, write_back = <clamp = [-2.0, 2.0]>> : !codes
  %y = nn.map(%conv) <body = [input(0), mul(0, 0)]> : !codes
  func.return %y : !codes
}
// CHECK-LABEL: @the_table_takes_over_the_clamp
// CHECK-NEXT: %y = nn.conv(%x) <table = array<i8 [256] "0x{{(04)+}}010001{{(04)+}}">, weights
// CHECK-NEXT: func.return %y

func.func @a_second_reader_needs_the_product(%x: !codes) -> (!codes, !codes) {
  %conv = nn.conv(%x) <weights = array<i8 [1, 1, 1, 1] [3]>> : !codes
  %y = nn.map(%conv) <body = [input(0), mul(0, 0)]> : !codes
  func.return %conv, %y : !codes, !codes
}
// CHECK-LABEL: @a_second_reader_needs_the_product
// CHECK-NEXT: nn.conv
// CHECK-NEXT: nn.lookup
