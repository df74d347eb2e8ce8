"""The `npu` ops as xDSL sees them: classes, properties, locations and attributes."""

from dataclasses import replace
from io import StringIO
from pathlib import Path

import pytest
from pipelined_programs import matrix_product
from xdsl.dialects.builtin import (
    DenseArrayBase,
    FloatAttr,
    IntegerAttr,
    ModuleOp,
    StringAttr,
    UnitAttr,
    f64,
    i64,
)
from xdsl.pattern_rewriter import PatternRewriteWalker, RewritePattern, op_type_rewrite_pattern
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from npuc.compiler.ir import new_context, parse_module, print_module
from npuc.dialects import npu
from npuc.dialects.module import set_target, target_of
from npuc.dialects.npu import Memory, Operand
from npuc.dialects.npu.instructions import remembered
from npuc.targets import load_target
from npuc.transforms.npu import PASSES

EVERY_INSTRUCTION = (Path(__file__).parents[1] / "fixtures" / "instructions-v1.mlir").read_bytes()


def generic(module):
    Printer(text := StringIO(), print_generic_format=True).print_op(module)
    return text.getvalue().encode()


def first(module, kind):
    return next(op for op in module.walk() if isinstance(op, kind))


def test_a_stock_pattern_reads_and_changes_fields_by_name():
    class MoveWeights(RewritePattern):
        @op_type_rewrite_pattern
        def match_and_rewrite(self, op: npu.ConvOp, rewriter):
            op.weights = npu.OperandAttr(op.weights.data.shifted(64))
            op.filters = IntegerAttr(op.filters.value.data // 2, i64)
            op.wait = DenseArrayBase.from_list(i64, [5])

    module = parse_module(EVERY_INSTRUCTION)
    before = first(module, npu.ConvOp).instruction
    PatternRewriteWalker(MoveWeights(), apply_recursively=False).rewrite_module(module)
    module.verify()
    after = replace(before, weights=Operand(Memory.WEIGHT, 64), filters=16, wait=(5,))
    assert first(module, npu.ConvOp).instruction == after
    assert first(parse_module(print_module(module).encode()), npu.ConvOp).instruction == after


def test_the_instruction_follows_each_change_of_a_property():
    fill = npu.op_for(npu.Fill(Operand(Memory.ACT, 0), (4,), 0.0))
    fill.value = FloatAttr(-0.0, f64)
    assert str(fill.instruction.value) == str(fill.clone().instruction.value) == "-0.0"
    drain = first(parse_module(EVERY_INSTRUCTION), npu.DrainOp)
    drain.table, drain.residual = npu.OperandAttr(table := Operand(Memory.WEIGHT, 8)), None
    assert (drain.instruction.table, drain.instruction.residual) == (table, None)
    drain.extent = DenseArrayBase.from_list(i64, [1, 2])
    with pytest.raises(VerifyException, match="expected 3 values"):
        drain.verify()


def test_a_header_is_properties_too():
    program = first(parse_module(EVERY_INSTRUCTION), npu.ProgramOp)
    assert (program.name_.data, program.constants.data) == ("main", b"\x01\xff")
    program.arena_bytes = IntegerAttr(96, i64)
    assert program.header.arena_bytes == 96


def test_parses_of_either_form_are_equivalent():
    text = EVERY_INSTRUCTION.replace(b"start(-inf)", b"start(nan)")
    module = parse_module(text)
    for again in (text, generic(module), print_module(module).encode()):
        assert module.is_structurally_equivalent(parse_module(again))


@pytest.mark.parametrize(
    ("nodes", "location"), [(("a",), 'loc("a")'), (("a", "b"), 'loc(fused["a", "b"])')]
)
def test_locations_name_the_nodes_after_every_pass_and_parse(nodes, location):
    program = matrix_product(12)
    header = replace(program.header, layers=(npu.LayerDescriptor(nodes),))
    module = ModuleOp([npu.ProgramOp.of(replace(program, header=header))])
    for kind in PASSES:
        kind().apply(new_context(), module)
        for each in (module, parse_module(generic(module))):
            ops = [op for op in each.walk() if "layer" in op.properties]
            assert len({id(op.location) for op in ops}) == 1
            assert str(ops[0].location) == location
    assert "loc(" not in print_module(module)


def test_an_unchanged_instruction_keeps_its_op_and_attributes():
    core = npu.CoreOp.of(items := matrix_product(2).cores[0])
    ops = list(core.body.ops)
    ops[0].attributes["mine"] = ops[1].attributes["mine"] = UnitAttr()
    core.refill([npu.Bundle((replace(items[0]),)), replace(items[1], wait=(1,)), *items[2:]])
    bundle, changed, *others = core.body.ops
    assert [*bundle.body.ops, *others] == [ops[0], *ops[2:]]
    assert "mine" in ops[0].attributes
    assert not changed.attributes


def test_a_core_builds_its_ops_from_its_latest_code_and_then_follows_them():
    first, second = npu.Nop(npu.Engine.MAC), npu.Nop(npu.Engine.POOL)
    core = npu.CoreOp.of([first])
    core.refill([second, first])
    assert [op.instruction for op in core.clone().body.ops] == [second, first]
    core.body.block.erase_op(core.body.block.first_op)
    assert core.items == (first,)


def test_what_is_remembered_of_an_instruction_does_not_pass_to_a_changed_one():
    derived = []
    waits = remembered(lambda instruction: derived.append(instruction) or instruction.wait)
    nop = npu.Nop(npu.Engine.MAC, wait=(1,))
    assert [waits(nop), waits(nop), waits(nop.changed(wait=(2,)))] == [(1,), (1,), (2,)]
    assert len(derived) == 2


def test_a_target_survives_printing_and_older_strings_are_read():
    target = load_target("edge32x2", {"name": 'm"模\n', "dram.latency": 0, "array.depth": 16})
    set_target(module := ModuleOp([]), target)
    assert target_of(parse_module(print_module(module).encode())) == target
    for text, meant in (("micro8", load_target("micro8")), (ascii(target.model_dump()), target)):
        older = print_module(ModuleOp([], {"npu.target": StringAttr(text)}))
        assert target_of(parse_module(older.encode())) == meant


def test_an_attribute_stays_on_its_own_of_two_equal_instructions():
    core = npu.CoreOp.of([npu.Nop(npu.Engine.MAC), npu.Nop(npu.Engine.MAC)])
    core.body.block.last_op.attributes["mine"] = UnitAttr()
    core.refill(core.items)
    assert [list(op.attributes) for op in core.body.ops] == [[], ["mine"]]
