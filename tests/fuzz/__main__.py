"""Checks the random programs of a range of seeds: `PYTHONPATH=tests python -m fuzz 0 5000`.

With one seed, it shrinks a failure and prints the case that is left. With `--ranges`, it checks
values of extreme sizes instead of the lowering.
"""

import argparse
import signal
import sys
from collections import defaultdict
from pathlib import Path

import onnx

from .cases import random_case
from .checks import check
from .ranges import check_range, random_range_case
from .shrinking import shrink

PATIENCE_SECONDS = 30  # of processor time


def check_in_time(case):
    def give_up(*_):
        raise TimeoutError(f"no result in {PATIENCE_SECONDS} s")

    signal.signal(signal.SIGPROF, give_up)
    signal.setitimer(signal.ITIMER_PROF, PATIENCE_SECONDS)
    try:
        return check_range(case) if args.ranges else check(case)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def survey(seeds):
    kinds = defaultdict(list)
    for seed in seeds:
        if failure := check_in_time(draw(seed)):
            if failure.kind not in kinds:
                print(f"seed {seed}: {failure.kind}", flush=True)
            kinds[failure.kind].append(seed)
    print(f"{len(seeds)} cases, {sum(map(len, kinds.values()))} failures, {len(kinds)} kinds")
    for kind, failed in sorted(kinds.items()):
        print(f"{len(failed):5} {kind} (seeds {', '.join(map(str, failed[:8]))})")
    return bool(kinds)


def explain(seed, path):
    case = draw(seed)
    if (failure := check_in_time(case)) and not args.ranges:

        def still_fails(smaller):
            return (found := check_in_time(smaller)) and found.kind == failure.kind

        case = shrink(case, still_fails)
        failure = check_in_time(case)
    print(case, *(failure or ["passes"]), sep="\n")
    if path:
        onnx.save(case.model, path)
    return bool(failure)


parser = argparse.ArgumentParser("fuzz", description=__doc__)
parser.add_argument("first", type=int, help="the first seed")
parser.add_argument("stop", type=int, nargs="?", help="one past the last seed")
parser.add_argument("-o", "--output", type=Path, help="with one seed, where to save its model")
parser.add_argument("--ranges", action="store_true", help="draw inputs from 1e-12 to 1e6")
args = parser.parse_args()
draw = random_range_case if args.ranges else random_case
if args.stop is None:
    sys.exit(explain(args.first, args.output))
sys.exit(survey(range(args.first, args.stop)))
