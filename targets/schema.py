"""What a target file may say. `edge32.toml` shows every field."""

from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar, Literal

FORMAT_VERSION = 2
KIB = 1024
LONGEST_BEAT = 64
LEAST_STEPS, LEAST_INPUTS, LEAST_TABLES = 128, 8, 2  # of a vector program

SRAM_BYTES = {"ge": 8 * KIB, "le": 16 * KIB * KIB}
PRICE = {"ge": 0, "le": 1_000_000}


def checked(**limits: int) -> Any:
    """A field that pydantic holds to its exact type, and to `limits` as its `Field` names them."""
    return field(metadata={"strict": True, **limits})


class Section:
    """Plain dataclasses, so that a built-in target needs no pydantic, which is slow to import."""

    __pydantic_config__: ClassVar = {"extra": "forbid"}


@dataclass(frozen=True, kw_only=True)
class Array(Section):
    depth: int = checked(ge=4, le=256, multiple_of=2)
    width: int = checked(ge=4, le=256)
    depthwise_taps: int = checked(ge=1, le=16)


@dataclass(frozen=True, kw_only=True)
class Sram(Section):
    activation_bytes: int = checked(**SRAM_BYTES)
    weight_bytes: int = checked(**SRAM_BYTES)
    accumulator_bytes: int = checked(**SRAM_BYTES)
    bank_bytes: int = checked(ge=256, multiple_of=32)
    lanes: int = checked(ge=1, le=1024)
    lane_bytes: int = checked(ge=1, le=64)

    def __post_init__(self) -> None:
        for key in ("activation_bytes", "weight_bytes", "accumulator_bytes"):
            if getattr(self, key) % self.bank_bytes:
                raise ValueError(f"{key} must be a multiple of bank_bytes ({self.bank_bytes})")


@dataclass(frozen=True, kw_only=True)
class Dram(Section):
    bytes_per_cycle: int = checked(ge=1, le=4096)
    latency: int = checked(ge=0, le=100_000)
    beat_bytes: Literal[4, 8, 16, 32, 64]
    address_bits: int = checked(ge=20, le=32)


@dataclass(frozen=True, kw_only=True)
class Dma(Section):
    channels: Literal[3]  # load_act, load_weight and store
    dimensions: Literal[4]
    expand_bytes_per_cycle: int = checked(ge=1, le=4096)


@dataclass(frozen=True, kw_only=True)
class Fetch(Section):
    buffer_bytes: int = checked(ge=4 * KIB, le=KIB * KIB)
    burst_bytes: int = checked(ge=256, multiple_of=64)

    def __post_init__(self) -> None:
        if self.burst_bytes > self.buffer_bytes:
            raise ValueError("burst_bytes must not exceed buffer_bytes")


@dataclass(frozen=True, kw_only=True)
class Engines(Section):
    queue_depth: int = checked(ge=1, le=64)
    startup_cycles: int = checked(ge=0, le=10_000)
    bytes_per_cycle: int = checked(ge=4, le=4096)
    barrier_cycles: int = checked(ge=0, le=100_000)


@dataclass(frozen=True, kw_only=True)
class Events(Section):
    count: int = checked(ge=1, le=256)
    bits: int = checked(ge=1, le=16)
    max_waits: int = checked(ge=1, le=8)
    max_signals: int = checked(ge=1, le=8)


@dataclass(frozen=True, kw_only=True)
class Registers(Section):
    scalar: int = checked(ge=8, le=256)
    vector: int = checked(ge=8, le=1024, multiple_of=2)
    accumulator: int = checked(ge=1, le=256)
    vector_bits: Literal[256]  # the order of a reduction, and so its result, depends on it


@dataclass(frozen=True, kw_only=True)
class Vector(Section):
    """A map is split to fit the least limits, so that no split depends on the target."""

    weight: int = checked(ge=1, le=1000)
    function_weight: int = checked(ge=1, le=1000)
    pow_weight: int = checked(ge=1, le=1000)
    max_steps: int = checked(ge=LEAST_STEPS, le=1024)
    max_inputs: int = checked(ge=LEAST_INPUTS, le=256)
    max_tables: int = checked(ge=LEAST_TABLES, le=256)
    max_loops: Literal[3]  # one inside another: one for each axis


@dataclass(frozen=True, kw_only=True)
class Quantization(Section):
    weights: Literal["per-channel", "per-tensor"]
    activations: Literal["asymmetric", "symmetric"]


@dataclass(frozen=True, kw_only=True)
class Errata(Section):
    dma_drops_last_beat: int = checked(ge=0)
    stale_after_sleep: bool = checked()


@dataclass(frozen=True, kw_only=True)
class Energy(Section):
    int8_mac_pj: float = checked(**PRICE)
    fp16_mac_pj: float = checked(**PRICE)
    drained_value_pj: float = checked(**PRICE)
    vector_step_pj: float = checked(**PRICE)
    window_byte_pj: float = checked(**PRICE)
    sram_byte_pj: float = checked(**PRICE)
    sram_size_exponent: float = checked(ge=0, le=1)
    dram_byte_pj: float = checked(**PRICE)
    gate_leakage_nw: float = checked(**PRICE)
    sram_byte_leakage_nw: float = checked(**PRICE)


@dataclass(frozen=True, kw_only=True)
class Area(Section):
    gate_um2: float = checked(**PRICE)
    sram_byte_um2: float = checked(**PRICE)


@dataclass(frozen=True, kw_only=True)
class Target(Section):
    """A machine. This is its only description: the compiler and simulator hold no figures."""

    format_version: Literal[2]
    name: str = checked(min_length=1, max_length=100)
    clock_mhz: int = checked(ge=1)
    cores: int = checked(ge=1, le=16)
    array: Array
    sram: Sram
    dram: Dram
    dma: Dma
    fetch: Fetch
    engines: Engines
    events: Events
    registers: Registers
    vector: Vector
    quantization: Quantization
    errata: Errata
    energy: Energy
    area: Area

    def __post_init__(self) -> None:
        multiple, beat = self.errata.dma_drops_last_beat, self.dram.beat_bytes
        if multiple and (multiple % beat or multiple == beat):
            raise ValueError(
                "errata.dma_drops_last_beat must be two or more times dram.beat_bytes, or 0"
            )

    def model_dump(self) -> dict[str, Any]:
        """The keys and values of a whole target file."""
        return asdict(self)

    def __hash__(self) -> int:
        # Targets key the caches of hot cost rules, so hash less than equality compares.
        return hash((self.name, self.cores, self.array.depth, self.sram.activation_bytes))
