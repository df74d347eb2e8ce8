"""Damages loadables at random. Each must be refused, fault cleanly, or run.

PYTHONPATH=tests python tests/backend/damage.py 5000
"""

import json
import sys
import warnings
from collections import Counter
from random import Random

import numpy as np
from sample_programs import compiled, network_with_host_step, variety

from npuc import Error, Session
from npuc.backend.container import FORMAT_VERSION, MAGIC, PREAMBLE, sealed
from npuc.backend.listing import listing
from npuc.backend.loadable import Loadable
from npuc.backend.verifier import verify

ODD_VALUES = [-1, 0, 1, 3, 255, 2**20, 2**31, 2**62, 10**30, 0.0, 1e39, "", "../x", "\ud800"]
ODD_VALUES += [None, True, [], [0], [2**20] * 4, {}, float("nan")]


def with_description(data, change):
    """A well-sealed file, whose JSON description `change` has edited in place."""
    start = PREAMBLE.size
    stop = start + PREAMBLE.unpack_from(data)[3]
    description = json.loads(data[start:stop])
    change(description)
    text = json.dumps(description).encode()
    size = start + len(text) + len(data) - stop
    return sealed(PREAMBLE.pack(MAGIC, FORMAT_VERSION, 0, len(text), size) + text + data[stop:])


def truncate(data, rng):
    return data[: rng.randrange(len(data))]


def flip_bit(data, rng, start=0, stop=None):
    damaged = bytearray(data)
    damaged[rng.randrange(start, stop or len(data))] ^= 1 << rng.randrange(8)
    return bytes(damaged)


def flip_bit_and_seal(data, rng):
    return sealed(flip_bit(data, rng))


def flip_code_and_seal(data, rng):
    code = rng.choice(rng.choice(Loadable.from_bytes(data).code)) or data
    start = data.rindex(code)
    while not data[at := start + rng.randrange(len(code))]:  # most zeros are padding
        pass
    return sealed(flip_bit(data, rng, at, at + 1))


def change_descriptor(data, rng):
    def places(parent):
        for key in parent if isinstance(parent, dict) else range(len(parent)):
            yield parent, key
            if isinstance(parent[key], dict | list):
                yield from places(parent[key])

    def change(description):
        parent, key = rng.choice(list(places(description)))
        old = parent[key]
        same_type = [value for value in ODD_VALUES if type(value) is type(old)]
        nearby = [old - 1, old + 1, old * 2] if type(old) is int else []
        parent[key] = rng.choice(rng.choice([ODD_VALUES, same_type + nearby, same_type + nearby]))

    return with_description(data, change)


DAMAGES = (truncate, flip_bit, flip_bit_and_seal, flip_code_and_seal, change_descriptor)


def outcome(data, feeds):
    """Any exception but `Error` goes to the caller. What the verifier rejects is run too."""
    try:
        loadable = Loadable.from_bytes(data)
    except Error:
        return "refused"
    listing(loadable)
    try:
        verify(loadable)
        verdict = "verified"
    except Error:
        verdict = "rejected"
    try:
        with warnings.catch_warnings(action="ignore"), Session(loadable) as session:
            session.run(None, feeds)
            session.report()
    except Error:
        return f"{verdict}, and stops with an error"
    return f"{verdict}, and runs"


def campaign(loadables, count, seed=0):
    rng, outcomes = Random(seed), Counter()
    for _ in range(count):
        loadable, damage = rng.choice(loadables), rng.choice(DAMAGES)
        feeds = {x.name: np.zeros(x.shape, x.dtype) for x in loadable.manifest.inputs}
        outcomes[damage.__name__, outcome(damage(loadable.to_bytes(), rng), feeds)] += 1
    return outcomes


if __name__ == "__main__":
    counts = campaign([*variety(), compiled(network_with_host_step)], int(sys.argv[1]))
    for (name, result), times in sorted(counts.items()):
        print(f"{name:20}{result:36}{times:6}")
