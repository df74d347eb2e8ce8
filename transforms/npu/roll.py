"""Rolls repeating bundles into scalar loops."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...backend.encoding import encoding_of
from ...backend.execution import operands, unrolled, with_operands
from ...dialects.npu import (
    DRAM,
    Add,
    Barrier,
    Bundle,
    Header,
    Instruction,
    Loop,
    Operand,
    Scalar,
    Set,
    Vector,
    as_bundle,
)
from ...dialects.npu.loops import Stretch
from ...dialects.npu.vector_steps import address_registers
from ...progress import track_long
from ...targets import Target
from .bundle import Part, has_early_wait, pack, ports_on
from .cores import Straight, is_straight, rewrite_cores
from .repeats import Repeat, Repeats, addresses_of

MAX_REGISTER_VALUE = 2**31 - 1
BUNDLE_PARTS = 5  # four slots and a scalar
FETCH_SLACK = 1 / 16  # a body must avoid the port conflicts of all its turns, so it packs less well


@dataclass(frozen=True)
class RollPass(ModulePass):
    """Turns runs of bundles that repeat, but for a constant step in each address, into loops.

    Operands that move by one step share a scalar register. A step counts modulo the operand's
    window, and an operand that uses evenly spaced buffers in turn is given a window around them.
    The body is packed again, so that no turn has a port conflict.

    A loop is made only if the registers suffice and the program shrinks. One that is too long for
    the instruction buffer must also not add much to what is fetched. Each is checked by unrolling
    it again. Loops do not nest, so one that was kept from `tile` is left alone, as is a core with
    any other loop or address arithmetic.
    """

    name = "npu-roll"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        rewrite_cores(op, _roll)


def _roll(stretch: Stretch, header: Header, target: Target) -> list[Bundle] | None:
    bundles = [as_bundle(item) for item in stretch.items]
    code = tuple(part for bundle in bundles for part in bundle.parts)
    if stretch.times > 1 or not code or not is_straight(code) or has_early_wait(code):
        return None
    roller = _Roller(code, bundles, target)
    rolled, done = list[Bundle](), 0
    for repeat in track_long(roller.repeats.best(), "Rolling loops", len(code)):
        if replacement := roller.rolled(done, repeat):
            rolled += replacement
            done = repeat.stop
    return rolled + roller.straight(done, len(code)) if done else None


class _Body(NamedTuple):
    """The bundles of a loop, and the scalars that give its registers their first values."""

    bundles: list[Bundle]
    setup: list[Scalar]


class _Roller:
    """Places are indices into `code`: the parts of all bundles, in a row."""

    def __init__(self, code: Straight, bundles: Sequence[Bundle], target: Target) -> None:
        self.code, self.target, self.encoding = code, target, encoding_of(target)
        self.repeats = Repeats(code, target)
        self.bundles, self.held_ports = bundles, ports_on(target)
        sizes = [len(bundle.parts) for bundle in bundles]
        self.bundle_at = [index for index, size in enumerate(sizes) for _ in range(size)]
        self.first_places = [0, *accumulate(sizes)]

    def straight(self, start: int, stop: int) -> list[Bundle]:
        """The code between two places, in the bundles that it had."""
        bundles: list[Bundle] = []
        while start < stop:
            index = self.bundle_at[start]
            bundle, first, end = self.bundles[index], *self.first_places[index : index + 2]
            if first < start or stop < end:
                slots = bundle.slots[start - first : stop - first]
                bundle = Bundle(slots, bundle.scalar if end <= stop else None)
            bundles.append(bundle)
            start = end
        return bundles

    def rolled(self, start: int, repeat: Repeat) -> list[Bundle] | None:
        """The code from `start` to the end of `repeat`, with a loop, if that pays."""
        if not (body := self._body(repeat)):
            return None
        loop = Loop(repeat.turns, len(body.bundles))
        # The set-up goes into the scalar parts of the last bundles before the loop.
        near = max(start, repeat.start - BUNDLE_PARTS * (1 + len(body.setup)))
        near = max(start, self.first_places[self.bundle_at[near]])
        before = self.straight(near, repeat.start)
        if not before or not self._has_room(before[-1], loop):
            before.append(Bundle())
        lead = [*self._with_scalars(before[:-1], body.setup), Bundle(before[-1].slots, loop)]
        old = self._old_bytes(near, repeat.stop)
        lead_bytes, body_bytes = self._bytes(lead), self._bytes(body.bundles)
        fetches = 1 if body_bytes <= self.target.fetch.buffer_bytes else repeat.turns
        fetched = lead_bytes + fetches * body_bytes
        if lead_bytes + body_bytes >= old or fetched > old * (1 + FETCH_SLACK):
            return None
        self._check([*lead, *body.bundles], near, repeat.stop)
        return [*self.straight(start, near), *lead, *body.bundles]

    def _body(self, repeat: Repeat) -> _Body | None:
        """None if the registers, one for each different step, are too few or too narrow."""
        places = range(repeat.start, repeat.start + repeat.period)
        moves = {at: self.repeats.steps(at, repeat.period) for at in places}
        steps = sorted({step for own in moves.values() for step in own if step})
        overflows = any(abs(step) * repeat.turns > MAX_REGISTER_VALUE for step in steps)
        if overflows or len(steps) >= address_registers(self.target):
            return None
        registers = {step: register for register, step in enumerate(steps, 1)}
        early = {at: self._indexed(at, moves[at], registers, registers) for at in places}

        def part(at: int) -> Part:
            """What it needs of its bundle: the ports of all turns, and bits for either address."""
            held = reduce(
                int.__or__, map(self.held_ports, self.code[at : repeat.stop : repeat.period])
            )
            bits = self.encoding.bits(early[at])
            if any(x.register and x.memory in DRAM for x in operands(early[at])):  # widths vary
                bits = max(bits, self.encoding.bits(self._indexed(at, moves[at], registers, ())))
            return Part(early[at], bits, held)

        def indexed(at: int) -> Instruction | Barrier:
            if done.isdisjoint(moves[at]):
                return early[at]
            return self._indexed(at, moves[at], registers, registers.keys() - done)

        adds = [Add(register, step) for step, register in registers.items()]
        bundles, at, done = list[Bundle](), repeat.start, set[int]()
        # An operand's address depends on where its register is stepped, which is only now known.
        for bundle in self._with_scalars(list(pack(map(part, places), self.encoding)), adds):
            own = range(at, at + len(bundle.slots))
            slots = [x for x in map(indexed, own) if isinstance(x, Instruction)]
            bundles.append(Bundle(tuple(slots), bundle.scalar))
            at = own.stop + isinstance(bundle.scalar, Barrier)
            if isinstance(bundle.scalar, Add):
                done.add(bundle.scalar.value)
        return _Body(bundles, [Set(register, -step) for step, register in registers.items()])

    def _indexed(
        self, place: int, steps: list[int], registers: dict[int, int], to_come: Container[int]
    ) -> Instruction | Barrier:
        """The instruction at `place`, with a register in each operand that moves.

        A register starts at minus its step. So an operand has the address of the first turn, or of
        the second if that step is still `to_come`: never a negative one.
        """
        if not any(steps):
            return self.code[place]
        moves = zip(steps, self.repeats.windows(place), strict=True)

        def indexed(operand: Operand) -> Operand:
            step, window = next(moves)
            if not step:
                return operand
            operand = Operand(*operand[:3], window, registers[step])
            return operand.shifted(step if step in to_come else 0)

        return with_operands(self.code[place], indexed)

    def _with_scalars(self, bundles: list[Bundle], scalars: Iterable[Scalar]) -> list[Bundle]:
        """Puts each scalar into the last bundle that has room for it, or else after them all."""
        placed, index = list(bundles), len(bundles) - 1
        for scalar in scalars:
            while index >= 0 and not self._has_room(placed[index], scalar):
                index -= 1
            if index < 0:
                placed.append(Bundle(scalar=scalar))
            else:
                placed[index] = Bundle(placed[index].slots, scalar)
        return placed

    def _has_room(self, bundle: Bundle, scalar: Scalar) -> bool:
        if bundle.scalar:
            return False
        bits, length = sum(map(self.encoding.bits, bundle.slots)), self.encoding.length
        return length(bits + self.encoding.bits(scalar)) == length(bits)

    def _bytes(self, bundles: Iterable[Bundle]) -> int:
        return sum(map(self.encoding.encoded_bytes, bundles))

    def _old_bytes(self, start: int, stop: int) -> int:
        """What goes if the code between two places does. Few instructions can be long."""
        bundles = self.straight(start, stop)
        if stop < self.first_places[self.bundle_at[stop - 1] + 1]:
            bundles.pop()  # the rest of it stays
        long = [b for b in bundles if any(map(_may_be_long, b.slots))]
        return self._bytes(long) + (len(bundles) - len(long)) * self.encoding.bundle_bytes

    def _check(self, bundles: Sequence[Bundle], start: int, stop: int) -> None:
        issued = (part for _, bundle in unrolled(bundles) for part in bundle.parts)
        again = [part for part in issued if isinstance(part, (Instruction, Barrier))]
        for new, at in zip(again, range(start, stop), strict=True):
            old = self.code[at]
            assert type(new) is type(old)
            assert addresses_of(new) == self.repeats.addresses[at] or _wrapped(new) == _wrapped(old)


def _may_be_long(instruction: Instruction) -> bool:
    return isinstance(instruction, Vector) or instruction.OPCODE is not None


def _wrapped(part: Instruction | Barrier) -> list[int]:
    return [operand.shifted(0).address for operand in operands(part)]
