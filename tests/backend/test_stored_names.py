"""Files keep the spellings of version 1, whatever the source calls things."""

import json
import zipfile
from dataclasses import fields, make_dataclass
from io import BytesIO
from pathlib import Path

import pytest
from pydantic import TypeAdapter

from npuc.backend import container
from npuc.backend.loadable import KEYS, Loadable
from npuc.dialects.manifest import HostNode, NpuStep
from npuc.runtime.driver.state_dump import StateDump, pack_state_dump

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.parametrize("name", ["loadable", "instructions", "host-step"])
def test_a_loadable_of_version_1_keeps_all_when_it_is_written_again(name):
    old = Loadable.load(FIXTURES / f"{name}-v1.npu")
    assert Loadable.from_bytes(old.to_bytes()) == old


def test_a_loadable_of_version_2_is_written_again_byte_for_byte():
    data = (FIXTURES / "instructions-v2.npu").read_bytes()
    assert Loadable.from_bytes(data).to_bytes() == data


def test_renaming_classes_and_fields_changes_no_byte():
    def renamed(kind):
        own = [(f"new_{field.name}", field.type) for field in fields(kind)]
        return make_dataclass(f"New{kind.__name__}", own)

    def packed(node, step):
        holder = make_dataclass("Holder", [("steps", tuple[node | step, ...])])
        keys = {holder: ("", "steps"), node: ("Node", KEYS[HostNode][1]), step: KEYS[NpuStep]}
        record = holder((node("a", "b", "c"), step("main", (), ())))
        data = container.pack(record, keys)
        assert container.unpack(data, holder, keys) == record
        return data

    data = packed(renamed(HostNode), renamed(NpuStep))
    assert data == packed(HostNode, NpuStep)
    assert b'{"NpuStep":{"segment":"main","inputs":[],"outputs":[]}}' in data


def test_a_state_dump_has_the_keys_of_version_1():
    text = zipfile.ZipFile(FIXTURES / "state-v1.npudump").read("state.json")
    adapter = TypeAdapter(StateDump)
    again = zipfile.ZipFile(BytesIO(pack_state_dump(adapter.validate_json(text), None)))
    assert again.read("state.json") == text
    stored = json.loads(text)
    for record, keys in (
        (state := adapter.validate_json(text), stored),
        (state.cores[0], stored["cores"][0]),
    ):
        assert [field.type.__metadata__[0].alias for field in fields(record)] == list(keys)
