"""Each rule of the `tile` dialect, tripped by an edit to valid IR."""

import re

import pytest
from tiled_graphs import figures, module_of

from npuc import Error
from npuc.compiler.ir import parse_module
from npuc.dialects.arithmetic import DType
from npuc.dialects.tile.buffers import Buffer, Space
from npuc.dialects.tile.schedule import SCHEDULE, Schedule, ScheduleAttr
from npuc.limits import MAX_EXECUTED_INSTRUCTIONS


def layer(name, op, arguments="%i: !t"):
    return f"%{name} = tile.layer {{ ^bb0({arguments}): %o = {op} nn.yield %o }} : !tile.layer"


def buffer(name, extent="4, 4, 2", more="", space="act", dtype="i8"):
    fields = f"space = {space}, extent = [{extent}], dtype = {dtype}{more}"
    return f"%{name} = tile.alloc : !tile.buffer<{fields}>"


FILTERS = "%filters = nn.constant dense<1> : tensor<2x3x1x2xi8>"
CONV = layer("conv", "nn.conv %i, %filters pad [1, 0] : !t")
MAP_LAYER = layer(
    "map",
    """nn.map %i axis 3 { ^bb0(%v: f32):
      %top = nn.reduce %v by max : f32  %d = arith.subf %v, %top : f32  nn.yield %d } : !t""",
)

ROLLED = f"""
!t = tensor<1x6x4x2xi8>
!image = !tile.buffer<space = dram, extent = [6, 4, 2], dtype = i8>
!rows = !tile.buffer<space = act, extent = [4, 4, 2], dtype = i8>
func.func @f(%x: !t) -> !t {{
  {FILTERS}
  {CONV}
  {MAP_LAYER}
  %source = tile.input %x : !image
  %result = tile.alloc : !image
  tile.loop %slab in [[0, 6], [0, 4], [0, 2]] splits [2, 1, 1] {{
    %a = tile.alloc : !rows
    %b = tile.alloc : !rows
    %c = tile.alloc : !rows
    tile.for %band in %slab step 2 {{
      tile.copy %source to %a for %conv band 1
      tile.compute %conv from %a to %b band 2 piece [2, 4, 2]
      tile.compute %map from %b to %c band 2
      tile.copy %c to %result at %band for %map
    }}
  }}
  %y = tile.output %result : !t
  func.return %y : !t
}}"""

BOX = "box [[0, 2], [0, 4], [0, 2]]"
UNROLLED = f"""
!t = tensor<2x2x4x2xi8>
!image = !tile.buffer<space = dram, extent = [4, 4, 2], dtype = i8>
!rows = !tile.buffer<space = act, extent = [4, 4, 2], dtype = i8>
!bias = !tile.buffer<space = weight, extent = [1, 1, 16], dtype = i8>
!filters = !tile.buffer<space = weight, extent = [1, 1, 12], dtype = i8>
!table = !tile.buffer<space = weight, extent = [1, 1, 256], dtype = i8>
!sums = !tile.buffer<space = acc, extent = [2, 4, 2], dtype = i32>
func.func @f(%x: !t) -> !t {{
  {FILTERS}
  %codes = nn.constant dense<0> : tensor<256xi8>
  {CONV}
  {MAP_LAYER}
  {layer("lookup", "nn.lookup %i, %codes : !t")}
  {layer("other", "nn.lookup %i, %codes : !t")}
  %in = tile.input %x : !image
  %out = tile.alloc : !image
  %p = tile.alloc : !rows
  %q = tile.alloc : !rows
  %r = tile.alloc : !rows
  tile.unrolled {{
    tile.copy %in to %p for %conv box [[0, 4], [0, 4], [0, 2]]
    %b = tile.parameters %conv address 118784 channels [0, 2] : !bias
    %w = tile.weights %conv address 0 channels [0, 2] part [[0, 3], [0, 1], [0, 2]] : !filters
    %s = tile.multiply %p, %w {BOX} : !sums
    tile.write_back %s, %b to %q {BOX}
    tile.compute %map from %q to %r {BOX}
    %t = tile.parameters %lookup channels [0, 0] address 118816 : !table
    tile.compute %lookup from %r to %p table %t {BOX}
    tile.copy %p to %out for %lookup {BOX}
  }}
  %y = tile.output %out : !t
  func.return %y : !t
}}"""

REPEATED = f"""
!t = tensor<1x8x4x2xi8>
!image = !tile.buffer<space = dram, extent = [8, 4, 2], dtype = i8>
func.func @f(%x: !t) -> !t {{
  {layer("copy", "nn.reshape %i : !t")}
  %in = tile.input %x : !image
  %out = tile.alloc : !image
  {buffer("p")}
  tile.unrolled {{
    tile.repeat moving %in, %p, %out count 4 steps [2, 2, 2] {{
      tile.copy %in to %p for %copy {BOX}
      tile.copy %p to %out for %copy {BOX}
    }}
  }}
  %y = tile.output %out : !t
  func.return %y : !t
}}"""

STEP = "!tile.buffer<space = dram, extent = [2, 4, 2], dtype = i8, spacing = 4>"
SCANNED = f"""
!t = tensor<2x1x4x2xi8>
!all = tensor<2x4x4x2xi8>
!image = !tile.buffer<space = dram, extent = [8, 4, 2], dtype = i8>
func.func @f(%x: !all) -> !all {{
  {layer("map", "nn.map %i { ^bb0(%v: f32): nn.yield %v } : !t")}
  %in = tile.input %x : !image
  %out = tile.alloc : !image
  %now = tile.alloc inside %in step 0 : {STEP}
  %made = tile.alloc inside %out step 3 : {STEP}
  {buffer("p")}
  tile.scan moving %now, %made count 4 steps [1, -1] {{
    tile.unrolled {{
      tile.copy %now to %p for %map {BOX}
      tile.copy %p to %made for %map {BOX}
    }}
  }}
  %y = tile.output %out : !all
  func.return %y : !all
}}"""

# Output-stationary, and big enough to overflow the accumulators or the weight ring of micro8.
LARGE = f"""
!t = tensor<1x32x32x128xi8>
builtin.module attributes {{npu.target = #npu.target<"micro8">}} {{ func.func @f() {{
  %filters = nn.constant dense<0> : tensor<128x1x1x128xi8>
  {layer("conv", "nn.conv %i, %filters : !t")}
  {buffer("in", "32, 32, 128", space="dram")}
  {buffer("out", "32, 32, 128", space="dram")}
  tile.loop %slab in [[0, 32], [0, 32], [0, 128]] narrow splits [32, 1, 4] {{
    {buffer("a", "4, 32, 128")}
    tile.copy %in to %a for %conv
    tile.compute %conv from %a to %out at %slab
  }}
  func.return
}} }}"""

B = "%b = tile.alloc : !rows"
Q = "%q = tile.alloc : !rows"
RESULT = "%result = tile.alloc : !image"
MAP = f"tile.compute %map from %q to %r {BOX}"
MULTIPLY = f"tile.multiply %p, %w {BOX}"
PART = "part [[0, 3], [0, 1], [0, 2]]"
SPLITS = "splits [2, 1, 1]"
LOAD = "tile.copy %source to %a for %conv band 1"
STORE = "tile.copy %c to %result at %band for %map"
COPY = "%in to %p for %conv box [[0, 4], [0, 4], [0, 2]]"
BOUNDS = "{bounds = #tile.box<[[0, 1], [0, 1], [0, 1]]>}"


def adding(line):
    return RESULT, f"{RESULT}\n{line}"


def declaring(kind, op, constant=""):
    return adding(f"{constant} {layer('z', f'{op} : {kind}', f'%i: {kind}')}")


SIGNATURES = [
    ("tile.input %x", "tile.input %x, %x", "has too many operands"),
    ("tile.copy %source to %a", "tile.copy %source", "needs its operand 'to'"),
    ("tile.copy %source", "tile.copy %x", "should be of base attribute tile.buffer"),
    (*adding("%z = tile.alloc : i32"), "should be of base attribute tile.buffer"),
    (*adding("%z = tile.constant %x : !image"), "its operand must be an nn.constant"),
    (*adding(f'"tile.loop"() <{BOUNDS}> ({{ ^bb0: }}) : () -> ()'), "one argument, a box"),
    (*adding("%z = tile.layer { nn.yield %x } : !tile.layer"), "holds one nn op"),
    ("nn.conv %i", "nn.conv %x", "reads each argument once"),
    (*declaring("tensor<48xi8>", "nn.reshape %i"), "inputs and a result of rank 4"),
    (
        *declaring(
            "tensor<1x1x1x1xf32>",
            "nn.conv %i, %k",
            "%k = nn.constant dense<1.0> : tensor<1x1x1x1xf32>",
        ),
        "takes and gives INT8 or FP16",
    ),
    (
        *declaring("!t", "nn.conv %i, %k", "%k = nn.constant dense<255> : tensor<2x1x1x2xi16>"),
        "only weights from -256 to 254",
    ),
    (
        *adding(
            layer("z", "nn.matmul %i, %j offsets [0, 1, 0] : tensor<1x6x4x4xi8>", "%i: !t, %j: !t")
        ),
        "the array has no zero points",
    ),
]
SEGMENTS = [
    ("func.func", "%z = tile.alloc : !rows func.func", "expects parent op"),
    (*adding("tile.copy %source to %result for %conv"), "expects parent op"),
    ("tile.input %x : !image", "tile.input %x : !rows", "expected a dram buffer"),
    (
        *adding(buffer("z", "5, 4, 2", space="dram") + " %u = tile.output %z : !t"),
        "the extent and element type of a tensor",
    ),
    (*adding("%again = tile.input %x : !image"), "each argument has one tile.input"),
    ("func.return %y", "func.return %x", "each result has one tile.output"),
    ("tile.output %result", "tile.output %source", "a tile.alloc of its own"),
    ("tile.output %result", "tile.output %result then %result", "end to end, must lie as"),
    (*adding(buffer("z").replace("alloc", "alloc channel 1")), "only a buffer inside another"),
    (*adding(buffer("z").replace("alloc", "alloc inside %source")), "lies inside a tile.alloc"),
    (*adding(buffer("z").replace("alloc", "alloc inside %result")), "some channels of a dram"),
    (B, buffer("b", space="acc"), "a buffer lies in dram or act"),
    (B, buffer("b", "0, 4, 2"), "an extent is below 1"),
    (B, buffer("b", more=", layout = NCHW"), "a buffer is in NHWC or"),
    (B, "%b = tile.alloc address 98300 : !rows", "outside the 98304 bytes of act"),
]
LOOPS = [
    (SPLITS, SPLITS + " cores 2", "among the 1 of edge32"),
    (SPLITS, SPLITS + " first_core 1", "among the 1 of edge32"),
    (SPLITS, "splits [7, 1, 1]", "no finer than the steps' tensors"),
    ("in [[0, 6]", "in [[0, 5]", "its bounds must be all that its last step makes"),
    ("step 2", "step 0", "by a positive step"),
    ("step 2", "step 2 turn -2", "by a positive step"),
    (SPLITS, SPLITS + " turn -1", "a turn is some slabs or some rows"),
    (B, B + " %z = nn.reshape %x : !t", "it cannot stand here"),
    (B, B + " %z = tile.view %b origin [0, 0, 0] : !image", "has the type of its operand"),
    (B, B + " %z = tile.view %b origin [0, 0] : !rows", "has a row, a column and a channel"),
    ("band 1", "band 0", "must be positive"),
    ("piece [2, 4, 2]", "piece [2, 4]", "have three sizes"),
    (LOAD, f"{LOAD} {BOX}", "in a loop, a step has no box"),
    (STORE, "", "the last step writes a buffer that outlives the loop"),
    ("at %band", "at %slab", "the last step runs at the band"),
    (" band 1", "", "each step but the last has a band"),
    ("tile.copy %source", "tile.copy %b", "a copy goes between dram and act"),
    ("from %a to", "from %a, %a to", "a buffer for each input"),
    ("from %b to %c", "from %b to %a", "writes a buffer that it, or an earlier step"),
    ("%a = tile.alloc : !rows", buffer("a", "2, 4, 2"), "does not fit a buffer of"),
]
TILES = [
    ("  }\n  %y", "}, {} %y", "more regions than edge32 has cores"),
    (MAP, MAP + " %z = nn.reshape %x : !t", "nn.reshape cannot stand in tile.unrolled"),
    (COPY, COPY.replace("[0, 2]]", "[1, 2]]"), "in dram, a tile starts on a beat"),
    (COPY, COPY + " band 1", "a tile has a box, and no band"),
    ("tile.copy %p to %out", "tile.copy %p to %in", "inputs and constants are read-only"),
    ("from %q", "from %in", "expected a buffer in act"),
    (Q, buffer("q", dtype="f16"), "expected a buffer of i8"),
    (Q, buffer("q", more=", layout = NC1HWC0"), "takes whole blocks"),
    (MAP, MAP.replace("[0, 2], [0, 4]", "[4, 6], [0, 4]"), "the box is outside the tensor"),
    (MAP, MAP.replace("[0, 2]]", "[0, 1]]"), "the box cuts a reduction"),
    (MAP, MAP + " part [[0, 1], [0, 1], [0, 1]]", "only a move or reshape takes a part"),
    (MAP, MAP.replace("%map", "%conv"), "a product takes tile.multiply"),
    (MAP, MAP + " scratch %in", "only a map spills, and to a buffer in act"),
    ("%r = tile.alloc : !rows", buffer("r", more=", layout = NC1HWC0"), "only convolutions"),
    (
        MAP,
        "%v = tile.view %q origin [1, 0, 0] : !rows " + MAP.replace("%q", "%v"),
        "row 0 is not in its line buffer",
    ),
    ("tile.parameters %lookup", "tile.parameters %other", "takes its own table"),
    ("tile.parameters %lookup", "tile.parameters %map", "the layer is no product"),
    ("[0, 2] : !bias", "[2] : !bias", "channels have a start and an end"),
    ("[0, 2] : !bias", "[0, 3] : !bias", "channels are outside"),
    ("[0, 2] : !bias", "[0, 2] : !table", "must hold 16 values of i8"),
    ("address 0", "address 118784", "its address must lie in its ring, from 0 to 118784"),
    (
        "%s = " + MULTIPLY,
        f"%z = tile.weights %conv address 8 channels [0, 2] {PART} : !filters %s = {MULTIPLY}",
        "do not stay in weight SRAM",
    ),
    (PART, PART + " fold 5", "only the whole pixels of one row"),
    (PART, PART.replace("3", "4"), "the part is outside the sum"),
    (PART, PART.replace("3", "2") + " fold 2", "cannot be cut into such parts"),
    (PART, PART + " term 1", "no such term"),
    (PART, PART + " from %in", "only a matmul's weights come from a buffer"),
    (MULTIPLY, MULTIPLY + " term 1", "the input has no such term"),
    (MULTIPLY, MULTIPLY.replace("%w", "%b"), "expected the result of an earlier tile.weights"),
    (MULTIPLY, MULTIPLY.replace("[[0, 2]", "[[1, 3]"), "crosses from one sample to the next"),
    (MULTIPLY, MULTIPLY.replace("[0, 2]]", "[0, 1]]"), "does not match the channels"),
    (MULTIPLY, f"{MULTIPLY} : !sums %z = {MULTIPLY}", "before the next starts"),
    (": !sums", ": !rows", "the result must be a buffer in acc"),
    ("%s, %b to", "%s, %b residual %p to", "it takes a residual if its layer does"),
]
CAPACITIES = [
    ("[32, 1, 4]", "[32, 1, 1]", "do not fit a ring of"),
    ("[32, 1, 4]", "[8, 1, 4]", "the sums do not fit the accumulators"),
    ("at %slab", "at %slab piece [1, 1, 1] depth [1, 1, 1]", "needs over 2,000,000 instructions"),
    (
        "tile.copy %in",
        f"{buffer('z', '1, 32, 128')} tile.copy %in to %z for %conv tile.copy %in",
        "a loop with no tile.for has one layer",
    ),
]
TURNS = [
    ("count 4", "count 0", "its count is out of range"),
    ("steps [2, 2, 2]", "steps [2, 2]", "one step for each moving buffer"),
    ("moving %in, %p", "moving %in, %in", "one step for each moving buffer"),
    ("count 4", f"count {MAX_EXECUTED_INSTRUCTIONS}", "a tile.repeat runs over"),
    ("count 4", "count 5", "the tile does not fit a buffer of [8, 4, 2]"),
    ("count 4", "count 4 columns [1, 0]", "one step for each moving buffer"),
    ("count 4", "count 4 columns [1, 0, 0]", "the tile does not fit a buffer of [8, 4, 2]"),
    ("count 4", "count 4 channels [0, 0, 1]", "the tile does not fit a buffer of [8, 4, 2]"),
]
SCANS = [
    ("count 4", "count 5", "stay inside its sequence"),
    ("moving %now,", "moving %p,", "each moving buffer must be a time step"),
    ("inside %in step 0", "inside %in step 4", "a time step must be one row of each sample"),
    ("inside %out step 3", "inside %now step 3", "in a buffer that lies in no other"),
    ("inside %in step 0", "", "only a time step has a spacing"),
    ("%p = tile.alloc", "%p = tile.alloc step 0", "only a buffer inside another has a channel"),
    (
        "tile.unrolled {",
        "tile.unrolled { tile.repeat moving %p count 1 steps [0] { ^bb0: }",
        "which have no turns of their own",
    ),
]
EDITS = [
    *((SCANNED, *edit) for edit in SCANS),
    *((REPEATED, *edit) for edit in TURNS),
    *((ROLLED, *edit) for edit in SIGNATURES + SEGMENTS + LOOPS),
    *((UNROLLED, *edit) for edit in TILES),
    *((LARGE, *edit) for edit in CAPACITIES),
]


@pytest.mark.parametrize("text", [ROLLED, UNROLLED, REPEATED, SCANNED, LARGE], ids=range(5))
def test_the_unedited_ir_verifies(text):
    assert any(op.name == "tile.layer" for op in parse_module(text.encode()).walk())


@pytest.mark.parametrize(("text", "old", "new", "rule"), EDITS, ids=[edit[3] for edit in EDITS])
def test_an_edit_trips_its_rule(text, old, new, rule):
    assert text.count(old) == 1
    with pytest.raises(Error, match=rf"(?s)^IR:\d+:\d+: .*{re.escape(rule)}") as caught:
        parse_module(text.replace(old, new).encode())
    assert not re.search(r"(tile\.\w+): \1(:| of)", str(caught.value))


def test_a_layer_is_declared_in_its_segment():
    text = LARGE.replace("@f()", "@f(%given: !tile.layer)").replace(
        "compute %conv", "compute %given"
    )
    with pytest.raises(Error, match=r"expected the result of a tile\.layer"):
        parse_module(text.encode())


def test_folded_pixels_need_a_dense_buffer():
    folded = ROLLED.replace("piece [2, 4, 2]", "piece [2, 4, 2] fold 2")
    parse_module(folded.encode())
    with pytest.raises(Error, match="NHWC with no gap"):
        parse_module(folded.replace(B, buffer("b", more=", gap = 2")).encode())


def test_folded_pixels_need_a_buffer_with_no_spare_channels():
    def network(g):
        x = g.conv(g.input(1, 8, 8, 4), 4)
        pin = Schedule(fold=2, buffer=Buffer(Space.ACT, (8, 8, 8), DType.I8))
        x.owner.attributes[SCHEDULE] = ScheduleAttr(pin)
        return g.conv(x, 16)

    with pytest.raises(Error, match="buffers with just their own channels"):
        figures(module_of(network, "edge32"))
