"""The commands compile dataclasses' methods late, and those must behave as ever."""

import subprocess
import sys

SCRIPT = """
import dataclasses, inspect, pickle, sys
if sys.argv[1:]:
    from npuc.tools.deferred_methods import defer_dataclass_methods
    defer_dataclass_methods()
from npuc.dialects.npu.scalar import Set
from npuc.targets.schema import Fetch

@dataclasses.dataclass(frozen=True, kw_only=True)
class Wider(Fetch):
    more: int = 1

class Same(Fetch):
    def __init__(self):
        super().__init__(buffer_bytes=2, burst_bytes=1)

same, fetch = Same(), Fetch(buffer_bytes=2, burst_bytes=1)
print(same, fetch, Wider(buffer_bytes=2, burst_bytes=1), same == fetch, hash(fetch))
print(pickle.loads(pickle.dumps(fetch)) == dataclasses.replace(fetch), inspect.signature(Set))
for wrong in ("fetch.burst_bytes = 3", "del same.burst_bytes", "Fetch(1)", "Set(nothing=1)"):
    try:
        exec(wrong)
    except Exception as error:
        print(repr(error))
"""


def test_dataclasses_behave_as_without():
    usual, late = (
        subprocess.check_output([sys.executable, "-c", SCRIPT, *flag], text=True)
        for flag in ([], ["defer"])
    )
    assert late == usual and usual.count("FrozenInstanceError") == usual.count("TypeError") == 2
