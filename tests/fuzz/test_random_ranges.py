"""A quick slice of the graphs on extreme values, and proof that silence is caught."""

import pytest

from npuc.simulator import steps
from npuc.simulator.values.underflow import UnderflowWatch

from .ranges import check_range, random_range_case

SEEDS = range(40)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_result_is_wrong_without_a_warning(seed):
    failure = check_range(random_range_case(seed))
    assert failure is None, f"PYTHONPATH=tests python -m fuzz --ranges {seed}"


def test_a_missing_warning_is_caught(monkeypatch):
    monkeypatch.setattr(steps, "_warn_of_underflow", lambda *_: None)
    monkeypatch.setattr(UnderflowWatch, "warn", lambda _: None)
    failures = filter(None, (check_range(random_range_case(seed)) for seed in SEEDS))
    assert next(failures).kind == "fp16: wrong without a warning"
