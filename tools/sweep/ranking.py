"""Which machines of a sweep are worth having: by frames a second, energy and area."""

from collections import defaultdict
from collections.abc import Sequence
from math import inf
from operator import le
from typing import NamedTuple

from ...errors import Error
from .points import Point


class Score(NamedTuple):
    """Less is better in each."""

    seconds: float  # of a frame
    energy_uj: float
    area_mm2: float


class Limits(NamedTuple):
    min_fps: float = 0
    max_energy: float = inf
    max_area: float = inf

    def admit(self, score: Score) -> bool:
        longest = 1 / self.min_fps if self.min_fps else inf
        return all(map(le, score, (longest, self.max_energy, self.max_area)))


def score(point: Point) -> Score:
    rate = point.figure("frames_per_second")  # 0 if the NPU has no work
    return Score(1 / rate if rate else 0, point.figure("energy_uj"), point.figure("area_mm2"))


def best_points(points: Sequence[Point]) -> list[Point]:
    """The front: those that no other point of the same model beats in all three. Fastest first."""
    best: list[tuple[Point, Score]] = []
    for point in sorted((point for point in points if point.figures), key=score):
        own = score(point)  # a point that beats it has come before it
        if not any(
            rival.model == point.model and theirs != own and all(map(le, theirs, own))
            for rival, theirs in best
        ):
            best.append((point, own))
    return [point for point, _ in best]


def pick(points: Sequence[Point], limits: Limits, goal: str) -> list[Point]:
    """The points of the machine that meets the limits on every model, and is best in `goal`."""
    machines = defaultdict[str, list[Point]](list)
    for point in points:
        machines[point.settings].append(point)
    measured = [own for own in machines.values() if all(point.figures for point in own)]
    admitted = [own for own in measured if all(limits.admit(score(point)) for point in own)]
    if not admitted:
        raise Error(f"no machine of the grid meets the limits{_extremes(measured)}")

    def total(own: list[Point]) -> tuple[float, ...]:
        seconds, energy, area = map(sum, zip(*map(score, own), strict=True))
        return {"fps": seconds, "energy": energy, "area": area}[goal], energy, area, seconds

    return min(admitted, key=total)


def _extremes(machines: list[list[Point]]) -> str:
    if not machines:
        return ", since none runs every model"
    rate = max(min(point.figure("frames_per_second") for point in own) for own in machines)
    energy = min(max(point.figure("energy_uj") for point in own) for own in machines)
    area = min(own[0].figure("area_mm2") for own in machines)
    return (
        f": the fastest gives {rate:,.1f} frames a second, the most frugal takes {energy:,.2f} uJ, "
        f"and the smallest is {area:,.2f} mm2"
    )
