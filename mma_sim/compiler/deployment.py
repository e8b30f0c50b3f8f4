"""How a network is to be run."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from mma_sim.compiler.releases import NEWEST_RELEASE, RELEASES, Release, release_name
from mma_sim.errors import InputError, unknown_name
from mma_sim.files import PathLike
from mma_sim.parsing import number_within, positive_count
from mma_sim.targets import DEFAULT_TARGET, Target, load_target

TIMINGS = ("board", "simulator")


@dataclass(frozen=True)
class Deployment:
    """The chip and the compile options. A layer is named by any node or output tensor that is fused into it."""

    target: Target = field(default_factory=lambda: load_target(DEFAULT_TARGET))
    bits: int = 8
    layers_16bit: tuple[str, ...] = ()  # TIDL's output_feature_16bit_names_list
    weights_16bit: tuple[str, ...] = ()  # TIDL's params_16bit_names_list
    arm_times_us: Mapping[str, float] = field(default_factory=dict)  # the user's times for layers on the Arm cores
    tidl: str = NEWEST_RELEASE
    timing: str = "board"  # or "simulator": the time that budgets, frames/s and savings use
    deny: tuple[str, ...] = ()  # TIDL's deny list: operators or nodes, with * for any text
    arm_threads: int | None = None  # None: as many as the SoC has Arm cores
    detection_layer: bool | None = None  # None: wherever a detector's tail is recognised

    def __post_init__(self) -> None:
        if self.bits not in (8, 16):
            raise InputError(f"bits must be 8 or 16, not {self.bits!r}: a board runs no other precision")
        if self.detection_layer not in (None, True, False):
            raise InputError(f"detection_layer must be true or false, not {self.detection_layer!r}")
        if (timing := str(self.timing).lower()) not in TIMINGS:
            raise unknown_name("timing", timing, TIMINGS)
        checked = {
            "target": load_target(self.target),
            "bits": int(self.bits),
            "arm_times_us": {
                name: number_within(time_us, f"the Arm time of '{name}'") for name, time_us in self.arm_times_us.items()
            },
            "tidl": self.tidl if self.tidl in RELEASES else release_name(self.tidl),
            "timing": timing,
            "arm_threads": None if self.arm_threads is None else positive_count(self.arm_threads, "the Arm threads"),
        }
        for key in ("layers_16bit", "weights_16bit", "deny"):
            names = getattr(self, key)
            checked[key] = (names,) if isinstance(names, str) else tuple(names)
        for key, value in checked.items():
            object.__setattr__(self, key, value)

    @property
    def release(self) -> Release:
        return RELEASES[self.tidl]

    @property
    def constants(self) -> Mapping[str, float]:
        """The cost model's, for this chip and release."""
        target = self.target
        return {**target.constants, **target.early_constants} if self.release.is_early else target.constants

    @property
    def arm_cores_used(self) -> int:
        """More threads than cores gain nothing."""
        return min(self.arm_threads or self.target.arm_cores, self.target.arm_cores)


def as_deployment(target: PathLike | Target | Deployment, bits: int = 8) -> Deployment:
    """A Deployment as it is, or a target at `bits` with the default compile options."""
    return target if isinstance(target, Deployment) else Deployment(load_target(target), bits)
