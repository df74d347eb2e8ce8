"""Each rule of the `tile` dialect, tripped by an edit to valid IR."""

import pytest

from npuc import Error
from npuc.compiler.ir import parse_module

CONV = """#nn.conv<weights = array<i8 [2, 3, 1, 2] [1, 0, -1, 0, 1, 0, 0, 1, 0, 0, 0, -1]>,
    window = <kernel = [3, 1], pad = [1, 0]>>"""
TABLE = f'array<i8 [256] "0x{"00" * 256}">'

ROLLED = f"""
!t = tensor<1x6x4x2xi8>
!image = !tile.buffer<space = dram, extent = [6, 4, 2], dtype = i8>
!rows = !tile.buffer<space = act, extent = [4, 4, 2], dtype = i8>
func.func @f(%x: !t) -> !t {{
  tile.layer #tile.layer<index = 0> {CONV} : (!t) -> !t
  tile.layer #tile.layer<index = 1> #nn.map<body = [input(0), reduce_max(0), sub(0, 1)], axis = 3>
    : (!t) -> !t
  %source = tile.input(%x) <> : !image
  %result = tile.alloc <> : !image
  tile.loop <splits = [2, 1, 1]> {{
    %a = tile.alloc <> : !rows
    %b = tile.alloc <> : !rows
    %c = tile.alloc <> : !rows
    tile.stage(%source, %a) <band = 1>
    tile.stage(%a, %b) <band = 2, layer = 0, piece = [2, 4, 2]>
    tile.stage(%b, %c) <band = 2, layer = 1>
    tile.stage(%c, %result) <band = 2>
  }}
  %y = tile.output(%result) <> : !t
  func.return %y : !t
}}"""

UNROLLED = f"""
!t = tensor<2x2x4x2xi8>
!image = !tile.buffer<space = dram, extent = [4, 4, 2], dtype = i8>
!rows = !tile.buffer<space = act, extent = [4, 4, 2], dtype = i8>
!bias = !tile.buffer<space = weight, extent = [1, 1, 16], dtype = i8>
!filters = !tile.buffer<space = weight, extent = [1, 1, 12], dtype = i8>
!table = !tile.buffer<space = weight, extent = [1, 1, 256], dtype = i8>
!sums = !tile.buffer<space = acc, extent = [2, 4, 2], dtype = i32>
func.func @f(%x: !t) -> !t {{
  tile.layer #tile.layer<index = 0> {CONV} : (!t) -> !t
  tile.layer #tile.layer<index = 1> #nn.map<body = [input(0), reduce_max(0), sub(0, 1)], axis = 3>
    : (!t) -> !t
  tile.layer #tile.layer<index = 2> #nn.lookup<table = {TABLE}> : (!t) -> !t
  tile.layer #tile.layer<index = 3> #nn.lookup<table = {TABLE}> : (!t) -> !t
  %in = tile.input(%x) <> : !image
  %out = tile.alloc <> : !image
  %p = tile.alloc <> : !rows
  %q = tile.alloc <> : !rows
  %r = tile.alloc <> : !rows
  tile.unrolled <> {{
    tile.copy(%in, %p) <layer = 0, box = [[0, 4], [0, 4], [0, 2]]>
    %b = tile.parameters <layer = 0, channels = [0, 2]> : !bias
    %w = tile.weights <layer = 0, channels = [0, 2], part = [[0, 3], [0, 1], [0, 2]]> : !filters
    %s = tile.multiply(%p, %w) <box = [[0, 2], [0, 4], [0, 2]]> : !sums
    tile.write_back(%s, %b, %q) <box = [[0, 2], [0, 4], [0, 2]]>
    tile.compute(%q, %r) <layer = 1, box = [[0, 2], [0, 4], [0, 2]]>
    %t = tile.parameters <layer = 2, channels = [0, 0]> : !table
    tile.compute(%r, %t, %p) <layer = 2, box = [[0, 2], [0, 4], [0, 2]]>
    tile.copy(%p, %out) <layer = 2, box = [[0, 2], [0, 4], [0, 2]]>
  }}
  %y = tile.output(%out) <> : !t
  func.return %y : !t
}}"""

# Big enough that one tile can overflow the accumulators or the weight ring of micro8.
LARGE = f"""
!t = tensor<1x32x32x128xi8>
builtin.module attributes {{npu.target = "micro8"}} {{ func.func @f() {{
  tile.layer #tile.layer<index = 0>
    #nn.conv<weights = array<i8 [128, 1, 1, 128] "0x{"00" * 128 * 128}">> : (!t) -> !t
  %in = tile.alloc <> : !tile.buffer<space = dram, extent = [32, 32, 128], dtype = i8>
  %out = tile.alloc <> : !tile.buffer<space = dram, extent = [32, 32, 128], dtype = i8>
  tile.loop <> {{
    %a = tile.alloc <> : !tile.buffer<space = act, extent = [1, 32, 128], dtype = i8>
    tile.stage(%in, %a) <band = 1>
    tile.stage(%a, %out) <band = 1, layer = 0, piece = [1, 32, 32]>
  }}
  func.return
}} }}"""

B = "%b = tile.alloc <> : !rows"
Q = "%q = tile.alloc <> : !rows"
RESULT = "%result = tile.alloc <> : !image"
MAP = "tile.compute(%q, %r) <layer = 1, box = [[0, 2], [0, 4], [0, 2]]"
MULTIPLY = "tile.multiply(%p, %w) <box = [[0, 2], [0, 4], [0, 2]]>"
PART = "part = [[0, 3], [0, 1], [0, 2]]"


def buffer(name, extent="4, 4, 2", more="", space="act", dtype="i8"):
    fields = f"space = {space}, extent = [{extent}], dtype = {dtype}{more}"
    return f"%{name} = tile.alloc <> : !tile.buffer<{fields}>"


SIGNATURES = [
    ("tile.input(%x) <>", "tile.input <>", "wrong number of operands"),
    ("tile.stage(%source, %a)", "tile.stage(%x, %a)", "operands must be buffers"),
    ("tile.input(%x) <> : !image", "tile.input(%x) <> : !rows", "must be a buffer in dram"),
    (RESULT, RESULT + " %z = tile.alloc <> : i32", "wrong kind of result"),
    (RESULT, RESULT + " tile.unrolled <>", "wrong number of regions"),
    (
        RESULT,
        RESULT + ' %z = "tile.alloc"() <{record = #tile.input<>}> : () -> !image',
        "wrong kind of fields",
    ),
    ("#tile.layer<index = 1>", "#tile.input<>", "starts with a #tile.layer"),
    ("<index = 1>", "<index = 0>", "layer indices must rise"),
    ("    : (!t) -> !t", ": (!t) -> tensor<48xi8>", "each of 4 positive sizes"),
    (CONV, "#tile.input<>", "no engine for this kernel"),
]
SEGMENTS = [
    ("func.func", "%z = tile.alloc <> : !rows func.func", "stand in a func.func"),
    (RESULT, RESULT + " tile.stage(%source, %result) <band = 1>", "stands in a tile.loop or"),
    (RESULT, buffer("result", "5, 4, 2", space="dram"), "the extent and element type of a tensor"),
    (RESULT, RESULT + " %again = tile.input(%x) <> : !image", "each argument has one tile.input"),
    ("func.return %y", "func.return %x", "each result has one tile.output"),
    ("tile.output(%result)", "tile.output(%source)", "a tile.alloc of its own"),
    (B, buffer("b", space="acc"), "a buffer lies in dram or act"),
    (B, buffer("b", "0, 4, 2"), "an extent is below 1"),
    (B, buffer("b", more=", layout = NCHW"), "a buffer is in NHWC or"),
    (B, "%b = tile.alloc <address = 98300> : !rows", "outside the 98304 bytes of act"),
]
LOOPS = [
    ("  }\n  %y", "} {} %y", "a loop has one region"),
    ("[2, 1, 1]>", "[2, 1, 1], cores = 2>", "among the 1 of edge32"),
    ("[2, 1, 1]>", "[2, 1, 1], first_core = 1>", "among the 1 of edge32"),
    ("[2, 1, 1]>", "[7, 1, 1]>", "no finer than the stages' tensors"),
    ("[2, 1, 1]>", "[2, 1, 1], dataflow = output>", "output-stationary loop has one layer"),
    (B, B + " %z = tile.input(%x) <> : !image", "tile.input cannot stand in tile.loop"),
    (B, B + " %z = tile.view(%b) <origin = [0, 0, 0]> : !image", "has the type of its operand"),
    ("<band = 1>", "<band = 0>", "must be positive"),
    ("tile.stage(%source, %a)", "tile.stage(%b, %a)", "a copy goes between dram and act"),
    ("layer = 1>", "layer = 5>", "no tile.layer has the index 5"),
    ("tile.stage(%a, %b)", "tile.stage(%a, %a, %b)", "expected 2 operands"),
    ("tile.stage(%b, %c)", "tile.stage(%b, %a)", "writes a buffer that it, or an earlier stage"),
    ("%a = tile.alloc <> : !rows", buffer("a", "2, 4, 2"), "does not fit a buffer of"),
]
TILES = [
    ("  }\n  %y", "} {} %y", "more regions than edge32 has cores"),
    ("tile.copy(%p, %out)", "tile.copy(%p, %in)", "inputs and constants are read-only"),
    ("tile.compute(%q, %r)", "tile.compute(%in, %r)", "expected a buffer in act"),
    (Q, buffer("q", dtype="f16"), "expected a buffer of i8"),
    (Q, buffer("q", more=", layout = NC1HWC0"), "takes whole blocks"),
    (MAP, MAP.replace("[0, 2], [0, 4]", "[4, 6], [0, 4]"), "the box is outside the tensor"),
    (MAP, MAP.replace("[0, 2]]", "[0, 1]]"), "the box cuts a reduction"),
    (MAP, MAP + ", part = [[0, 1], [0, 1], [0, 1]]", "only a move or reshape takes a part"),
    (MAP, MAP.replace("layer = 1", "layer = 0"), "a product takes tile.multiply"),
    (MAP, MAP.replace("%q, %r", "%q, %in, %r"), "spills go to a buffer in act"),
    ("%r = tile.alloc <> : !rows", buffer("r", more=", layout = NC1HWC0"), "only convolutions"),
    (
        MAP,
        "%v = tile.view(%q) <origin = [1, 0, 0]> : !rows " + MAP.replace("%q", "%v"),
        "row 0 is not in its line buffer",
    ),
    ("<layer = 2, channels", "<layer = 3, channels", "the table is another layer's"),
    ("<layer = 2, channels", "<layer = 1, channels", "layer 1 is of the wrong kind"),
    ("channels = [0, 2]> : !bias", "channels = [0, 3]> : !bias", "channels are outside"),
    ("channels = [0, 2]> : !bias", "channels = [0, 2]> : !table", "must hold 16 values of i8"),
    (PART, PART + ", fold = 5", "only the whole pixels of one row"),
    (PART, PART.replace("3", "4"), "the part is outside the sum"),
    (PART, PART.replace("3", "2") + ", fold = 2", "cannot be cut into such parts"),
    (PART, PART + ", term = 1", "no such term"),
    (MULTIPLY, MULTIPLY.replace("%w", "%b"), "expected the result of tile.weights"),
    (MULTIPLY, MULTIPLY.replace("[[0, 2]", "[[1, 3]"), "crosses from one sample to the next"),
    (MULTIPLY, MULTIPLY.replace("[0, 2]]", "[0, 1]]"), "does not match the channels"),
    (MULTIPLY, f"{MULTIPLY} : !sums %z = {MULTIPLY}", "before the next starts"),
]
CAPACITIES = [
    ("[1, 32, 32]>", "[1, 32, 96]>", "the sums do not fit the accumulators"),
    ("[1, 32, 32]>", "[1, 1, 128]>", "do not stay in weight SRAM"),
    ("[1, 32, 32]>", "[1, 1, 1], depth = [1, 1, 1]>", "needs over 2,000,000 instructions"),
]
EDITS = [
    *((ROLLED, *edit) for edit in SIGNATURES + SEGMENTS + LOOPS),
    *((UNROLLED, *edit) for edit in TILES),
    *((LARGE, *edit) for edit in CAPACITIES),
]


@pytest.mark.parametrize("text", [ROLLED, UNROLLED, LARGE], ids=["rolled", "unrolled", "large"])
def test_the_unedited_ir_verifies(text):
    assert any(op.name == "tile.layer" for op in parse_module(text.encode()).walk())


@pytest.mark.parametrize(("text", "old", "new", "rule"), EDITS, ids=[edit[3] for edit in EDITS])
def test_an_edit_trips_its_rule(text, old, new, rule):
    assert text.count(old) == 1
    with pytest.raises(Error, match=rule):
        parse_module(text.replace(old, new).encode())


def test_folded_pixels_need_a_dense_buffer():
    folded = ROLLED.replace("piece = [2, 4, 2]", "piece = [2, 4, 2], fold = 2")
    parse_module(folded.encode())
    with pytest.raises(Error, match="NHWC with no gap"):
        parse_module(folded.replace(B, buffer("b", more=", gap = 2")).encode())
