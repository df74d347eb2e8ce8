"""What a target file may say. `edge32.toml` shows every field."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

FORMAT_VERSION = 1
KIB = 1024
LONGEST_BEAT = 64

SramBytes = Annotated[int, Field(ge=8 * KIB, le=16 * KIB * KIB)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, defer_build=True)


class Array(Section):
    depth: int = Field(ge=4, le=256, multiple_of=2)
    width: int = Field(ge=4, le=256)
    depthwise_taps: int = Field(ge=1, le=16)


class Sram(Section):
    activation_bytes: SramBytes
    weight_bytes: SramBytes
    accumulator_bytes: SramBytes
    bank_bytes: int = Field(ge=256, multiple_of=32)
    lanes: int = Field(ge=1, le=1024)
    lane_bytes: int = Field(ge=1, le=64)

    @model_validator(mode="after")
    def _whole_banks(self) -> Self:
        for key in ("activation_bytes", "weight_bytes", "accumulator_bytes"):
            if getattr(self, key) % self.bank_bytes:
                raise ValueError(f"{key} must be a multiple of bank_bytes ({self.bank_bytes})")
        return self


class Dram(Section):
    bytes_per_cycle: int = Field(ge=1, le=4096)
    latency: int = Field(ge=0, le=100_000)
    beat_bytes: Literal[4, 8, 16, 32, 64]
    address_bits: int = Field(ge=20, le=32)


class Dma(Section):
    channels: Literal[3]  # load_act, load_weight and store
    dimensions: Literal[4]
    expand_bytes_per_cycle: int = Field(ge=1, le=4096)


class Fetch(Section):
    buffer_bytes: int = Field(ge=4 * KIB, le=KIB * KIB)
    burst_bytes: int = Field(ge=256, multiple_of=64)

    @model_validator(mode="after")
    def _burst_fits(self) -> Self:
        if self.burst_bytes > self.buffer_bytes:
            raise ValueError("burst_bytes must not exceed buffer_bytes")
        return self


class Engines(Section):
    queue_depth: int = Field(ge=1, le=64)
    startup_cycles: int = Field(ge=0, le=10_000)
    bytes_per_cycle: int = Field(ge=4, le=4096)
    barrier_cycles: int = Field(ge=0, le=100_000)


class Events(Section):
    count: int = Field(ge=1, le=256)
    bits: int = Field(ge=1, le=16)
    max_waits: int = Field(ge=1, le=8)
    max_signals: int = Field(ge=1, le=8)


class Registers(Section):
    scalar: int = Field(ge=8, le=256)
    vector: int = Field(ge=8, le=1024, multiple_of=2)
    accumulator: int = Field(ge=1, le=256)
    vector_bits: Literal[256]  # the order of a reduction, and so its result, depends on it


class Quantization(Section):
    weights: Literal["per-channel", "per-tensor"]
    activations: Literal["asymmetric", "symmetric"]


class Errata(Section):
    dma_drops_last_beat: int = Field(ge=0)
    stale_after_sleep: bool


class Target(Section):
    """A machine. This is its only description: the compiler and simulator hold no figures."""

    format_version: Literal[1]
    name: str = Field(min_length=1, max_length=100)
    clock_mhz: int = Field(ge=1)
    cores: int = Field(ge=1, le=16)
    array: Array
    sram: Sram
    dram: Dram
    dma: Dma
    fetch: Fetch
    engines: Engines
    events: Events
    registers: Registers
    quantization: Quantization
    errata: Errata

    @model_validator(mode="after")
    def _erratum_has_a_way_round(self) -> Self:
        multiple, beat = self.errata.dma_drops_last_beat, self.dram.beat_bytes
        if multiple and (multiple % beat or multiple == beat):
            raise ValueError(
                "errata.dma_drops_last_beat must be two or more times dram.beat_bytes, or 0"
            )
        return self

    def __hash__(self) -> int:
        # Targets key the caches of hot cost rules, so hash less than equality compares.
        return hash((self.name, self.cores, self.array.depth, self.sram.activation_bytes))
