import re
from pathlib import Path


def test_the_demo_is_as_accurate_as_the_float_model(npuc_command):
    output = npuc_command("demo").out
    in_float, in_int8, utilization = map(float, re.findall(r"([\d.]+)%", output))
    assert in_float > 97 and abs(in_int8 - in_float) < 1
    macs = 64 * 9 * 32 + 64 * 9 * 32 * 32 + 16 * 9 * 32 * 32 + 512 * 10
    cycles = int(re.search(r"cycles a digit +([\d,]+)", output)[1].replace(",", ""))
    assert f"{macs:,} MACs" in output
    assert utilization == round(100 * macs / 1024 / cycles, 1)


def test_saving_the_demo_keeps_a_users_own_files(digits, npuc_command):
    Path("model.onnx").write_text("mine")
    assert "model.onnx: already exists" in npuc_command("demo", "--save", ".", status=1).err
    assert Path("model.onnx").read_text() == "mine"
