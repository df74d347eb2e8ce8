"""Ways to damage a file. Each takes its bytes and a `Random`, and gives other bytes."""

import json
import re

from npuc.backend.container import FORMAT_VERSION, MAGIC, PREAMBLE, sealed
from npuc.backend.loadable import Loadable

ODD_VALUES = [-1, 0, 1, 3, 255, 2**20, 2**31, 2**62, 10**30, 0.0, 1e39, "", "../x", "\ud800"]
ODD_VALUES += [None, True, [], [0], [2**20] * 4, {}, float("nan")]
ODD_NUMBERS = [b"0", b"1", b"-1", b"2", b"3", b"7", b"255", b"65536", b"4294967296", b"9" * 30]
ODD_NUMBERS += [b"9" * 5000, b"0.0", b"0.5", b"1e-45", b"1e-320", b"1e38", b"-1e38", b"inf", b"nan"]
ODD_TOKENS = [b"", b'""', b"true", b"[]", b"{}", b"[[1]]", b"1979-05-27", b'"\\u0000"', b"\xff"]
ODD_TOKENS += [*(bytes([c]) for c in b"\"'[]{}<>(),=.#\\\n\0"), b"[" * 5000, b"a." * 5000 + b"a"]
NUMBER = re.compile(rb"(?<![\w/+])-?\d[\d.]*(e-?\d+)?(?![\w/+])")
TOKEN = re.compile(rb"""'[^'\n]*'|"[^"\n]*"|[\w.]+|\S""")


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


def change_word(data, rng):
    """A flatbuffer's offsets, lengths, indices and options are aligned words."""
    at = 4 * rng.randrange(len(data) // 4)
    old = int.from_bytes(data[at : at + 4], "little")
    new = rng.choice(
        [0, 1, 2, -1, 2**15, 2**31 - 1, 0x7FC00000, old - 1, old + 1, old + 4, old * 2]
    )
    return data[:at] + (new % 2**32).to_bytes(4, "little") + data[at + 4 :]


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


def _replace(data, match, text):
    return data[: match.start()] + text + data[match.end() :]


def change_number(data, rng):
    match = rng.choice(list(NUMBER.finditer(data)))
    old = int(match[0]) if match[0].isdigit() and len(match[0]) < 20 else 1
    nearby = [b"%d" % n for n in (old - 1, old + 1, old * 2, old // 2, old * 32)]
    return _replace(data, match, rng.choice(rng.choice([ODD_NUMBERS, nearby])))


def change_token(data, rng):
    tokens = list(TOKEN.finditer(data))
    return _replace(
        data, rng.choice(tokens), rng.choice([rng.choice(ODD_TOKENS), rng.choice(tokens)[0]])
    )


def change_string(data, rng):
    """Base64 and hexadecimal stay what they are, and hold other bytes or another number of them."""
    match = rng.choice([m for m in TOKEN.finditer(data) if m[0][:1] in b"'\"" and m[0][2:]])
    text, at = match[0], rng.randrange(1, len(match[0]) - 1)
    new = rng.choice([b"", b"0000", b"AAAA" * 4, b"7F7F", b"FFFF"])
    return _replace(
        data, match, text[:at] + new + text[:-1][at + rng.choice([0, 4, 16]) :] + text[-1:]
    )


def move_line(data, rng):
    """It is dropped, repeated, or put elsewhere."""
    lines = data.splitlines(keepends=True)
    line = rng.choice([lines.pop, lines.__getitem__])(rng.randrange(len(lines)))
    lines.insert(rng.randrange(len(lines) + 1), rng.choice([line, b""]))
    return b"".join(lines)


def change_several(data, rng):
    for _ in range(rng.randint(2, 4)):
        data = rng.choice([change_number, change_number, change_string])(data, rng)
    return data


OF_LOADABLES = (truncate, flip_bit, flip_bit_and_seal, flip_code_and_seal, *[change_descriptor] * 3)
OF_FLATBUFFERS = (truncate, flip_bit, change_word, change_word)
OF_TEXT = (
    truncate,
    flip_bit,
    change_number,
    change_token,
    change_string,
    move_line,
    change_several,
)
