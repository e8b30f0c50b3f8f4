"""A chip as the cost model sees it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

BYTES_PER_KB = 1024


@dataclass(frozen=True)
class Target:
    """One C7x core with its MMA and memories. The fields are the keys of a target file."""

    name: str
    soc: str  # the built-in that it is, or that a user's file starts from
    aliases: tuple[str, ...]
    core: str  # SoCs with the same core share their fitted constants
    cores: int
    mma_side: int  # at 8 bits; also the bytes in a vector
    clock_mhz: float
    l2_kb: float
    l3_kb: float
    ddr_gb_per_s: float  # the peak, shared by the whole SoC
    arm_core: str  # a72 or a53
    arm_cores: int
    arm_clock_mhz: float
    pads_in_memory: bool  # rows carry their padding, so the MMA works through it
    bias_in_weights: bool  # the bias is one more row of the weight matrix
    asymmetric: bool  # it can quantise with a zero point for each tensor and a scale for each channel
    lookup_tables: bool  # smooth activations and softmax are accelerated
    constants: Mapping[str, float] = field(repr=False)  # see constants.py
    error_band: float  # the mean error on networks left out of the fit, as a fraction
    error_basis: str  # what that figure rests on
    source_files: tuple[Path, ...] = field(default=(), compare=False)

    @property
    def l2_bytes(self) -> int:
        return int(self.l2_kb * BYTES_PER_KB)

    @property
    def l3_bytes(self) -> int:
        return int(self.l3_kb * BYTES_PER_KB)

    @property
    def peak_macs_per_cycle(self) -> int:
        return self.mma_side**2

    @property
    def sustained_ddr_gb_per_s(self) -> float:
        """What all the cores together can get."""
        return self.ddr_gb_per_s * self.constants["ddr_efficiency"]

    @property
    def ddr_bytes_per_cycle(self) -> float:
        """What one core gets: a share of DDR's peak, or what its own DMA can move."""
        return min(self.sustained_ddr_gb_per_s * 1e3 / self.clock_mhz, self.constants["ddr_port_bytes_per_cycle"])

    def microseconds(self, cycles: float) -> float:
        return cycles / self.clock_mhz

    def __getstate__(self) -> dict[str, object]:
        """A read-only mapping cannot be pickled, and a pool of processes needs that of every Estimate."""
        return vars(self) | {"constants": dict(self.constants)}
