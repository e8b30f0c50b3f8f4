"""Width against depth: how many convolutions of each form fit a time budget, as in the MMANet paper's Fig. 1."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Unpack

from mma_sim.analysis.conv_choice import DEFAULT_BUDGET_MS, form_deployment, form_grid, form_metrics
from mma_sim.compiler.deployment import Deployment, DeploymentKeywords, TargetLike
from mma_sim.cost_models.conv_forms import conv_shape
from mma_sim.errors import InputError
from mma_sim.parsing import Size, number_within, parse_size, positive_count

DEFAULT_SIZE = Size(80, 60)
DEFAULT_MAX_CHANNELS = 256
CHANNEL_RANGE = (8, 2048)


@dataclass(frozen=True)
class DepthCurves:
    size: Size
    budget_ms: float
    deployment: Deployment
    rows: list[dict[str, Any]]  # one for each form and channel count

    def to_dict(self) -> dict[str, Any]:
        """What `mmasim plot depth --format json` prints."""
        return {
            "target": self.deployment.target.name,
            "bits": self.deployment.bits,
            "tidl": self.deployment.tidl,
            "timing": self.deployment.timing,
            "size": str(self.size),
            "budget_ms": self.budget_ms,
            "points": self.rows,
        }


def depth_curves(
    size: str | Sequence[int] = DEFAULT_SIZE,
    budget_ms: float = DEFAULT_BUDGET_MS,
    *,
    max_channels: int = DEFAULT_MAX_CHANNELS,
    target: "TargetLike | None" = None,
    **settings: Unpack[DeploymentKeywords],
) -> DepthCurves:
    """Time each form of a 3x3 convolution at every channel count from 8 to `max_channels`.

    The paper's Fig. 1 uses the "simulator" timing.
    """
    size, budget_ms = parse_size(size), number_within(budget_ms, "the time budget")
    fewest, most = CHANNEL_RANGE[0], positive_count(max_channels, "the maximum of channels")
    if not fewest < most <= CHANNEL_RANGE[1]:
        raise InputError(
            f"the maximum of channels must be from {fewest + 1} to {CHANNEL_RANGE[1]:,}, not {max_channels}"
        )
    deployment = form_deployment(target, **settings)
    grid = form_grid(conv_shape(size, fewest), deployment, range(fewest, most + 1))
    rows = grid.estimate_all(lambda point, estimate: {**point, **form_metrics(estimate, budget_ms)})
    return DepthCurves(size, budget_ms, deployment, rows)
