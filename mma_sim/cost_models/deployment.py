"""How a network is to be run."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from mma_sim.errors import InputError
from mma_sim.parsing import number_within
from mma_sim.targets import DEFAULT_TARGET, Target, load_target


@dataclass(frozen=True)
class Deployment:
    """The chip and the compile options. A layer is named by any node or output tensor that is fused into it."""

    target: Target = field(default_factory=lambda: load_target(DEFAULT_TARGET))
    bits: int = 8
    layers_16bit: tuple[str, ...] = ()  # TIDL's output_feature_16bit_names_list
    weights_16bit: tuple[str, ...] = ()  # TIDL's params_16bit_names_list
    arm_times_us: Mapping[str, float] = field(default_factory=dict)  # the user's times for layers left to the Arm cores

    def __post_init__(self) -> None:
        if self.bits not in (8, 16):
            raise InputError(f"bits must be 8 or 16, not {self.bits!r}: a board runs no other precision")
        checked = {
            "target": load_target(self.target),
            "bits": int(self.bits),
            "arm_times_us": {
                name: number_within(time_us, f"the Arm time of '{name}'") for name, time_us in self.arm_times_us.items()
            },
        }
        for key, value in checked.items():
            object.__setattr__(self, key, value)
