"""The operations of a profile as data for `timeline.js`, which draws them in the page."""

import json
from typing import Any

from ...simulator.report.trace import TRACKS
from ...simulator.timeline import FETCH
from ...targets.energy import energy_pj
from ..terminal import printable
from .profile import Profile, shortened


def timeline_json(profile: Profile) -> str:
    """It is safe inside a `script` element, since it has no `<`."""
    target, mnemonics = profile.target, dict[str, int]()
    tracks: dict[tuple[int, int], list[tuple[int, ...]]] = {}
    first_layer = 0
    for launch in profile.launches:
        for op in launch.timeline.tracked("Drawing the timeline"):
            mnemonic = op.instruction.mnemonic if op.instruction else FETCH
            bar = (
                *(launch.offset + op.start, op.end - op.start, first_layer + op.layer),
                *(mnemonics.setdefault(mnemonic, len(mnemonics)), op.bundle, op.dram_bytes),
                round(sum(energy_pj(target, op.actions(target)).values())),
            )
            tracks.setdefault((op.core, TRACKS.index(op.engine)), []).append(bar)
        first_layer += len(launch.program.header.layers)

    def label(core: int, track: int) -> str:
        busy = profile.share(sum(length for _, length, *_ in tracks[core, track]))
        return f"core {core} " * (target.cores > 1) + f"{TRACKS[track]} {busy:.0%}"

    data: dict[str, Any] = {
        "cycles": max(profile.cycles, 1),
        "mnemonics": list(mnemonics),
        "layers": [
            {"name": printable(shortened(row.name)), "kind": printable(row.layer.kind or "other")}
            for row in profile.layers
        ],
        "tracks": [{"label": label(*key), "bars": tracks[key]} for key in sorted(tracks)],
    }
    return json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
