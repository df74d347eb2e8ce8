"""A slice of the campaign in mutants.py."""

import mutants
from machine_programs import EDGE32
from pipelined_programs import matrix_product
from sample_programs import compiled

from npuc.backend.loadable import Loadable


def test_no_misbehaving_mutant_passes_the_verifier():
    by_hand = Loadable.from_programs(EDGE32, [matrix_product(6)])
    outcomes = mutants.campaign([by_hand, compiled(), compiled(target="edge32x2")], 100)
    seen = {result for _, result in outcomes}
    assert "ESCAPED" not in seen
    assert seen >= {"rejected", "harmless", "caught by comparison"}
