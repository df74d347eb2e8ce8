"""Target files: `extends`, overrides, refusals by key, and files as Windows saves them."""

from pathlib import Path

import pytest

from npuc import Error, load_target
from npuc.targets import BUILT_IN, to_toml

SMALL = 'extends = "edge32"\n# größer geht nicht\n[array]\ndepth = 16\n'


def saved(tmp_path, text, encoding="utf-8"):
    path = tmp_path / "my chip.toml"
    path.write_bytes(text.encode(encoding))
    return path


def test_a_file_changes_only_what_it_names(tmp_path):
    target = load_target(saved(tmp_path, SMALL))
    assert (target.name, target.array.depth, target.array.width) == ("my chip", 16, 32)
    assert target.sram.activation_bytes == 96 * 1024


def test_overrides_apply_after_the_file(tmp_path):
    target = load_target(saved(tmp_path, SMALL), {"array.depth": 8, "cores": 3})
    assert (target.array.depth, target.array.width, target.cores) == (8, 32, 3)


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_printed_target_loads_again(tmp_path, name):
    assert load_target(saved(tmp_path, to_toml(load_target(name)))) == load_target(name)


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_built_in_target_meets_the_schema(name):
    renamed = load_target(name, {"name": "checked"})
    assert repr(renamed.model_dump()) == repr(load_target(name).model_dump() | {"name": "checked"})


def test_a_file_saved_on_windows_is_the_same(tmp_path):
    clean = load_target(saved(tmp_path, SMALL))
    assert load_target(saved(tmp_path, SMALL.replace("\n", "\r\n"), "utf-8-sig")) == clean


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_named(tmp_path, encoding):
    with pytest.raises(Error, match=r"my chip\.toml: not UTF-8"):
        load_target(saved(tmp_path, SMALL, encoding))


@pytest.mark.parametrize(
    ("key", "value", "reason"),
    [
        ("array.depth", 0, "array.depth: .* greater than or equal to 4"),
        ("array.depth", "32", "array.depth: .* integer"),
        ("array.depth", 32.5, "array.depth: .* integer"),
        ("cores", True, "cores: .* integer"),
        ("array.dpeth", 32, "array.dpeth: no such key"),
        ("cores.count", 2, "cores: .* integer"),
        ("sram.weight_bytes", 10_000, "weight_bytes must be a multiple of bank_bytes"),
        ("fetch.burst_bytes", 16_384, "burst_bytes must not exceed buffer_bytes"),
        ("errata.dma_drops_last_beat", 32, "errata.dma_drops_last_beat must be two or more"),
        ("quantization.weights", "per-row", "quantization.weights: .*per-channel"),
        ("vector.max_steps", 64, "vector.max_steps: .* greater than or equal to 128"),
        ("format_version", 3, "newer than this npuc"),
    ],
)
def test_a_wrong_field_is_refused_by_key(key, value, reason):
    with pytest.raises(Error, match=reason):
        load_target("edge32", {key: value})


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('extends = "edge64"', "extends: 'edge64' is not one of edge32"),
        ("extends = [1]", "extends: .* is not one of"),
        ("[array\n", "not valid TOML.*line 1"),
        ('format_version = 1\nname = "x"', "clock_mhz: Field required"),
    ],
)
def test_a_wrong_file_is_refused_by_name(tmp_path, text, reason):
    with pytest.raises(Error, match=rf"my chip\.toml: {reason}"):
        load_target(saved(tmp_path, text))


def test_an_unknown_name_lists_the_built_in_targets():
    with pytest.raises(Error, match=r"edge64: .*edge32, edge32-a0, edge32x2, micro8"):
        load_target("edge64")


def test_version_1_still_loads():
    target = load_target(Path(__file__).parents[1] / "fixtures" / "target-v1.toml")
    assert (target.name, target.array.width, target.dram.bytes_per_cycle) == ("fixture", 8, 4)
    assert (target.vector.weight, target.vector.function_weight, target.vector.pow_weight) == (
        1,
        4,
        12,
    )


def test_version_2_still_loads():
    target = load_target(Path(__file__).parents[1] / "fixtures" / "target-v2.toml")
    assert (target.name, target.vector.pow_weight, target.vector.max_steps) == ("fixture", 20, 256)
