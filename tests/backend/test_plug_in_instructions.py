"""An instruction that the compiler has never heard of, from its op to its values."""

from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np
import pytest
from machine_programs import EDGE32, acc, act, constants, program, result, source, weight
from pipelined_programs import after, outputs_of, random_inputs
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Dialect
from xdsl.parser import Parser

import npuc
from npuc import plugins
from npuc.backend.encoding import encode_core
from npuc.backend.verifier import verify
from npuc.compiler.ir import new_context, print_module
from npuc.dialects import npu
from npuc.dialects.arithmetic import DType
from npuc.dialects.npu.fields import Acc, Act, Dram, Size
from npuc.transforms.npu import PASSES, CompressPass, SchedulePass

TILE, TILES = 256, 24


class Rank(StrEnum):
    LEAST = "least"
    MIDDLE = "middle"


@dataclass(frozen=True)
class Median(npu.Instruction):
    mnemonic, ENGINE, OPCODE = "median", npu.Engine.VECTOR, 0xBEEF
    inputs: tuple[Act, Act, Act]
    output: Act
    size: Size
    rank: Rank = Rank.MIDDLE

    def accesses(self, target):
        reads = (npu.Access(each, (self.size,)) for each in self.inputs)
        return *reads, npu.Access(self.output, (self.size,), True)

    def timing(self, target):
        return npu.Timing(self.size // 8)

    def values(self, reads, target):
        return [np.sort([x.view(np.int8) for x in reads], 0)[list(Rank).index(self.rank)]]


@dataclass(frozen=True)
class Preload(npu.Instruction):
    """Touches memories whose contents the passes move about."""

    mnemonic, ENGINE, OPCODE = "preload", npu.Engine.LOAD_ACT, 0
    source: Dram
    sums: Acc

    def accesses(self, target):
        return npu.Access(self.source, (32,)), npu.Access(self.sums, (32,), True)

    def timing(self, target):
        return npu.Timing(1, target.dram.latency, 32)

    def values(self, reads, target):
        return reads


OPS = [npu.define_instruction(kind, "acme") for kind in (Median, Preload)]
MEDIAN = Median((act(0), act(TILE), act(2 * TILE)), act(4096), TILE)


def medians():
    """Straight code, as lowering leaves it."""
    code, size = [], TILES * TILE
    for at in range(0, size, TILE):
        code += [npu.LoadAct(source(i * size + at), act(i * TILE), (TILE,)) for i in range(3)]
        code += [MEDIAN, npu.Store(act(4096), result(at), (TILE,))]

    def tensor(place, at):
        return npu.Placement(place(at, size, size, size), (1, 1, 1, size), DType.I8)

    inputs = tuple(tensor(source, i * size) for i in range(3))
    return program(*code, inputs=inputs, outputs=(tensor(result, 0),), constants=b"")


def finished():
    return npuc.Loadable.from_programs(EDGE32, [after(medians(), *(kind() for kind in PASSES))])


def test_it_goes_all_the_way():
    loadable = npuc.Loadable.from_bytes(finished().to_bytes())
    verify(loadable)
    (code,) = loadable.programs
    assert any(isinstance(bundle.scalar, npu.Loop) for bundle in code.cores[0])
    expected = np.median(random_inputs(code), 0)
    for jitter in (None, 1):
        np.testing.assert_array_equal(outputs_of(code, jitter=jitter)[0], expected)
    with npuc.Session(loadable) as session:
        spans = [e["args"] for e in session.trace()["traceEvents"] if e.get("cat") == "median"]
        counts = session.report()["actions"]
    assert counts["act_reads"] == counts["act_writes"] == TILES * TILE * 4
    assert counts["vector_steps"] == TILES * (TILE // 8 - 16)
    assert [(s["engine"], s["end"] - s["start"]) for s in spans] == [("vector", 32)] * TILES


def test_the_verifier_sees_its_races():
    racing = npuc.Loadable.from_programs(EDGE32, [medians()])
    with pytest.raises(npuc.Error, match="median of layer 0 in bundle 3"):
        verify(racing)


@pytest.mark.parametrize("generic", [False, True])
def test_it_prints_and_parses(generic):
    module = ModuleOp([npu.ProgramOp.of(program(replace(MEDIAN, rank=Rank.LEAST), constants=b""))])
    text = print_module(module)
    assert "acme.median <inputs = [act[0], act[256], act[512]], output = act[4096], size" in text
    if generic:
        rank = '"acme.median"() <{rank = #acme.rank<least>, size = 256, output = '
        operands = ", ".join(f"#npu.operand<act[{at}]>" for at in (0, 256, 512))
        line = next(line for line in text.splitlines() if "acme" in line)
        text = text.replace(
            line, f"{rank}#npu.operand<act[4096]>, inputs = [{operands}]}}> : () -> ()"
        )
    context = new_context()
    context.load_dialect(Dialect("acme", OPS, npu.attributes_of("acme")))
    assert Parser(context, text).parse_module().is_structurally_equivalent(module)


def test_its_opcode_follows_the_escape():
    bits = int.from_bytes(code := encode_core([MEDIAN], EDGE32), "little")
    assert len(code) == 96
    assert bits & (1 << 22) - 1 == 0xBEEF << 6 | 15 << 2 | 0b10  # no extension, and a slot


def test_decoding_loads_the_plug_ins_or_asks_for_one(monkeypatch):
    data = finished().to_bytes()
    monkeypatch.delitem(npu.PLUG_IN_INSTRUCTIONS, Median.OPCODE)
    with pytest.raises(npuc.Error, match=r"^the loadable needs a plug-in .* opcode 0xbeef"):
        npuc.Loadable.from_bytes(data)
    monkeypatch.setattr(
        plugins, "load_all", lambda: npu.PLUG_IN_INSTRUCTIONS.update({0xBEEF: Median})
    )
    assert npuc.Loadable.from_bytes(data).to_bytes() == data


@pytest.mark.parametrize(
    ("members", "dialect", "cause"),
    [
        ({}, "other", "other.median and acme.median both have the opcode 0xbeef"),
        ({"OPCODE": 1 << 16}, "other", "needs an OPCODE of 16 bits"),
        ({"OPCODE": 7}, "acme", "the name acme.median is taken"),
        ({"OPCODE": 7, "values": npu.Instruction.values}, "other", "needs values"),
    ],
)
def test_a_wrong_declaration_is_refused(members, dialect, cause):
    kind = dataclass(frozen=True)(type("Other", (Median,), members))
    with pytest.raises(npuc.Error, match=cause):
        npu.define_instruction(kind, dialect)
    with pytest.raises(npuc.Error, match="not given to"):
        encode_core([kind(MEDIAN.inputs, act(), 1)], EDGE32)


def test_passes_keep_its_constants_and_its_sums_where_it_finds_them():
    words, extent = np.arange(1, 9, dtype=np.int32), (1, 1, 8)
    conv = npu.Conv(act(0, 8, 8), weight(0), acc(0), extent, (1, 1), 8)
    drain = npu.Drain(acc(0), weight(0), act(4096, 8, 8), extent)
    code = [npu.LoadWeight(constants(0), weight(0), (8192,)), conv, drain]
    code += [conv, Preload(constants(8192), acc(0)), drain]
    moved = after(
        program(*code, constants=bytes(8192) + words.tobytes()), SchedulePass(), CompressPass()
    )
    assert {item.sums for item in moved.cores[0] if hasattr(item, "sums")} == {acc(0)}
    (start,) = (item.source.address for item in moved.cores[0] if isinstance(item, Preload))
    assert start < 8192
    assert moved.header.constants[start : start + 32] == words.tobytes()
