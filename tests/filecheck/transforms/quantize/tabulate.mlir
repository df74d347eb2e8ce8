// RUN: npu-opt %s -p nn-tabulate | filecheck %s

// The table starts at -128: |-128| saturates to 127, and negated that is -127, or 0x81.
func.func @a_chain_is_one_table(%x: tensor<4xi8>) -> tensor<4xi8> {
  %size = nn.map(%x) <body = [input(0), abs(0)]> : tensor<4xi8>
  %y = nn.map(%size) <body = [input(0), neg(0)]> : tensor<4xi8>
  func.return %y : tensor<4xi8>
}
// CHECK-LABEL: @a_chain_is_one_table
// CHECK-NEXT: %y = nn.lookup(%x) <table = array<i8 [256] "0x81818283{{.*}}FEFF00FFFE{{.*}}8281">>
// CHECK-NEXT: func.return %y

func.func @a_table_gives_only_int8(%x: tensor<4xi8>) -> tensor<4xf16> {
  %y = nn.map(%x) <body = [input(0), exp(0)]> : tensor<4xf16>
  func.return %y : tensor<4xf16>
}
// CHECK-LABEL: @a_table_gives_only_int8
// CHECK-NEXT: nn.map

// x + |x| is 0 up to x = 0, and then 2x until it saturates.
func.func @branches_that_meet_are_one_table(%x: tensor<4xi8>) -> tensor<4xi8> {
  %size = nn.map(%x) <body = [input(0), abs(0)]> : tensor<4xi8>
  %y = nn.map(%x, %size) <body = [input(0), input(1), add(0, 1)]> : tensor<4xi8>
  func.return %y : tensor<4xi8>
}
// CHECK-LABEL: @branches_that_meet_are_one_table
// CHECK-NEXT: %y = nn.lookup(%x) <table = array<i8 [256] "0xFF0000{{0*}}020406{{.*}}7C7E7F7F{{(7F)*}}">>
// CHECK-NEXT: func.return %y
