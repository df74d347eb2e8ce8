"""A quick run of `fuzz.readers`."""

from random import Random

import pytest

from npuc import Error, Loadable

from . import damage
from .readers import READERS, loadables, outcome


@pytest.mark.filterwarnings("ignore:.*quantized already")
@pytest.mark.parametrize("reader", READERS)
def test_sound_files_are_usable(reader, tmp_path):
    name, sound, _, use = READERS[reader]
    for data in sound():
        (tmp_path / name).write_bytes(data)
        use(tmp_path / name)


@pytest.mark.parametrize("reader", READERS)
def test_damaged_files_are_refused_or_usable(reader, tmp_path):
    assert {outcome(reader, seed, tmp_path) for seed in range(100)} == {"refused", "used"}


@pytest.mark.parametrize("spoil", [damage.truncate, damage.flip_bit])
def test_a_loadable_notices_any_cut_or_flipped_bit(spoil):
    for seed in range(100):
        with pytest.raises(Error):
            Loadable.from_bytes(spoil(loadables()[0], Random(seed)))
