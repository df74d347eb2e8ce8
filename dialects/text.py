"""Keeps printed IR readable. A type or an instruction can be long, and breaks are harmless."""

import re

LONGEST_LINE = 200
WORD = re.compile(r'(?:"(?:[^"\\]++|\\.)*+"|[^ "])++')  # a string may hold spaces


def wrapped(text: str) -> str:
    """Breaks each line that is too long, where it is nested least deeply."""
    return "\n".join(
        _wrapped(line) if len(line) > LONGEST_LINE and line[:2] != "//" else line
        for line in text.split("\n")
    )


def _wrapped(line: str) -> str:
    indent = " " * (len(line) - len(line.lstrip()) + 4)
    lines: list[str] = []
    start, depth, previous, breaks = 0, 0, "", list[tuple[int, int]]()
    for word in WORD.finditer(line):
        if (
            previous.endswith((",", ">", "]", "}", ")"))
            or word[0] in (":", "->")
            or word[0].startswith(("loc(", '"'))
        ):
            breaks.append((depth, word.start()))
        room = LONGEST_LINE - len(indent) * bool(lines)
        while word.end() - start > room and breaks:
            late = [place for place in breaks if place[1] - start > room // 3] or breaks
            _, end = min(reversed(late), key=lambda place: place[0])
            lines.append(line[start : end - 1])
            start, breaks, room = end, [b for b in breaks if b[1] > end], LONGEST_LINE - len(indent)
        previous = word[0]
        bare = re.sub(r'".*"|->', "", previous) if len(previous) < LONGEST_LINE else ""
        depth += sum(map(bare.count, "<[({")) - sum(map(bare.count, ">])}"))
    return f"\n{indent}".join([*lines, line[start:]])
