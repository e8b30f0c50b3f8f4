"""A chip as the cost model sees it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import MappingProxyType

from mma_sim.targets.published_fit import PublishedFit

BYTES_PER_KB = 1024
# The rest of L3 stages each layer's weights, and outputs on their way to DDR. Chosen to match published times.
L3_TENSOR_SHARE = 0.75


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
    early_constants: Mapping[str, float] = field(repr=False)  # those that differ on the releases of SDK 8 and 9
    error_band: float  # the mean error against board times that were held out of the fit, as a fraction
    error_basis: str  # the measurements that it rests on
    fit: PublishedFit = field(repr=False, compare=False)  # how well each constant is known
    l3_tensor_share: float = L3_TENSOR_SHARE
    source_files: tuple[Path, ...] = field(default=(), compare=False)

    @property
    def l2_bytes(self) -> int:
        return int(self.l2_kb * BYTES_PER_KB)

    @property
    def l3_bytes(self) -> int:
        return int(self.l3_kb * BYTES_PER_KB)

    @property
    def l3_tensor_bytes(self) -> int:
        """The L3 that holds tensors between layers."""
        return int(self.l3_bytes * self.l3_tensor_share)

    @property
    def core_names(self) -> tuple[str, str]:
        return self.core, self.arm_core

    @property
    def peak_macs_per_cycle(self) -> int:
        return self.mma_side**2

    @property
    def sustained_ddr_gb_per_s(self) -> float:
        """What all the cores together can get."""
        return self.ddr_gb_per_s * self.constants["ddr_efficiency"]

    def fitted_as(self, fit: PublishedFit) -> "Target":
        """This chip with the constants and the error band of `fit`."""
        constants, early = (fit.constants(self.core_names, is_early) for is_early in (False, True))
        return replace(
            self,
            constants=MappingProxyType(constants),
            early_constants={name: value for name, value in early.items() if value != constants[name]},
            error_band=fit.error_band,
            error_basis=fit.error_bases.get(self.soc, ""),
            fit=fit,
        )

    def microseconds(self, cycles: float) -> float:
        return cycles / self.clock_mhz

    def __getstate__(self) -> dict[str, object]:
        """A read-only mapping cannot be pickled, and a pool of processes needs that of every Estimate."""
        return vars(self) | {"constants": dict(self.constants)}
