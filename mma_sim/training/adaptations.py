"""Changes that a run makes to its network before the first step."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import nn

from mma_sim.analysis.advice.modules import plan_changes
from mma_sim.files import PathLike
from mma_sim.parsing import Size
from mma_sim.targets import Target, load_target
from mma_sim.transforms.pytorch import Record, rebuild


@dataclass(frozen=True)
class Adaptation:
    summary: str  # what a resumed run must repeat
    apply: Callable[[nn.Module], tuple[nn.Module, Record]]  # gives a changed copy, and the record that rebuilds it


def adaptation_to(target: PathLike | Target, size: Size) -> Adaptation:
    """ReLU for other activations, and the faster of a standard convolution and a DSC for each layer."""
    target = load_target(target)

    def apply(network: nn.Module) -> tuple[nn.Module, Record]:
        record = [dict(change) for change in plan_changes(network, (1, 3, size.height, size.width), target)]
        return rebuild(network, record), record

    return Adaptation(f"--adapt-to {target.name} at {size}", apply)
