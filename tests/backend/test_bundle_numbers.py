"""The verifier, faults, traces and dumps give a bundle one number."""

import re

import numpy as np
import pytest
from machine_programs import EDGE32, act, program, result, source
from xdsl.dialects.builtin import ModuleOp

from npuc import Error, Loadable, Session
from npuc.backend.listing import listing
from npuc.backend.verifier import verify
from npuc.compiler.ir import print_module
from npuc.dialects import npu
from npuc.dialects.arithmetic import DType
from npuc.dialects.npu.vector_steps import Opcode, Register, Step
from npuc.simulator.timing import simulate_timing
from npuc.tools.cli import run

SPLAT, STORE = Step(Opcode.SPLAT, (Register(0),), value=1.0), Step(Opcode.STORE, (Register(0),))
LONG = npu.Vector(
    (), (), act(0, 0, 0, 4), DType.F32, (1, 1, 8), (1, 1, 8), (SPLAT,) * 40 + (STORE,), signal=(0,)
)
TENSORS = {
    "inputs": (npu.Placement(source(0, 32, 32, 32), (1, 1, 1, 32), DType.I8),),
    "outputs": (npu.Placement(result(0, 32, 32, 32), (1, 1, 1, 32), DType.I8),),
}


def code(address):
    """The store is bundle 4: after extension bundles, a loop and a load."""
    store = npu.Store(act(0), result(address), (32,), wait=(0,))
    load = npu.LoadAct(source(0), act(4096), (32,))
    return program(LONG, npu.Loop(3, 1), npu.Nop(npu.Engine.MAC), load, store, **TENSORS)


def test_extensions_and_turns_of_a_loop_have_no_numbers():
    sound, faulty = (Loadable.from_programs(EDGE32, [code(address)]) for address in (0, 8))
    assert len(sound.code[0][0]) > 5 * 96
    assert re.search(r"// 4\n *npu\.store", listing(sound))
    with Session(sound) as session:
        (event,) = (e for e in session.trace()["traceEvents"] if e.get("cat") == "store")
    assert event["args"]["bundle"] == 4
    with pytest.raises(Error, match=r"bundle 4\b"):
        verify(faulty)
    with pytest.raises(Error, match=r"bundle 4\b"):
        simulate_timing(faulty.programs[0], EDGE32)


def test_run_numbers_assembly_as_verify_does(tmp_path, capsys):
    load = npu.LoadAct(source(0), act(4096), (32,))
    racing = program(LONG, load, npu.Store(act(0), result(0), (32,)), **TENSORS)
    (path := tmp_path / "race.mlir").write_text(print_module(ModuleOp([npu.ProgramOp.of(racing)])))
    np.save(data := tmp_path / "x.npy", np.zeros((1, 1, 1, 32), np.int8))
    for command in (["verify"], ["run", "--input", str(data), "-o", str(tmp_path / "y.npz")]):
        assert run([*command, str(path)])
        assert "store of layer 0 in bundle 2" in " ".join(capsys.readouterr().err.split())


def test_a_deadlock_in_a_loop_is_laid_to_one_bundle():
    first, second = npu.Nop(npu.Engine.MAC, wait=(0,)), npu.Nop(npu.Engine.STORE, wait=(1,))
    stuck = program(npu.Nop(npu.Engine.POOL, signal=(0,)), npu.Loop(2, 2), first, second)
    with pytest.raises(Error, match=r"bundle 2\b"):
        verify(Loadable.from_programs(EDGE32, [stuck]))
    with pytest.raises(Error, match=r"bundle 2\b"):
        simulate_timing(stuck, EDGE32)


@pytest.mark.parametrize("is_bundled", [False, True])
def test_a_field_that_does_not_fit_is_shown_in_its_file(is_bundled, tmp_path, capsys):
    load = npu.LoadAct(source(0), act(1 << 40), (32,))
    item = npu.Bundle((npu.Nop(npu.Engine.MAC), load)) if is_bundled else load
    text = print_module(ModuleOp([npu.ProgramOp.of(program(item, **TENSORS))]))
    (path := tmp_path / "far.mlir").write_text(text)
    before = text[: text.index("npu.load_act")].split("\n")
    for command in (["verify"], ["compile", "-o", str(tmp_path / "m.npu")]):
        assert run([*command, str(path)])
        expected = f"error: {path}:{len(before)}:{len(before[-1]) + 1}: cannot encode load_act"
        assert expected in capsys.readouterr().err
