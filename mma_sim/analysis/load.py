"""The share of a SoC that a model's frames take. Inferences overlap, and a camera's frames alternate over the cores."""

from math import inf
from typing import NamedTuple

from mma_sim.analysis.budgets import Budget
from mma_sim.cost_models.results import Estimate


class Load(NamedTuple):
    """One model at its frame rate. RemainingShares are fractions of all the cores of that kind together."""

    c7x_share: float
    c7x_interval: tuple[float, float]
    arm_share: float
    arm_interval: tuple[float, float]
    ddr_gb_per_s: float
    inferences_in_flight: float  # on average; above 1, the application must start one before the last has ended


class CoreLoad(NamedTuple):
    """One C7x core. It takes an equal part of every camera's frames."""

    cameras: tuple[float, ...]  # of each model, in order
    load: float  # the share of the core's time that they take


def load_of(estimate: Estimate, budget: Budget) -> Load:
    """A batch is taken to be full. A layer on the Arm cores holds one core for each thread, and copies hold one."""
    target = estimate.deployment.target
    inferences_per_us = budget.camera_count * budget.camera_fps / estimate.batch / 1e6
    c7x_share_per_us = inferences_per_us / target.cores
    c7x_low_us, c7x_high_us = estimate.busy_time_interval_us
    arm_low_us, arm_high_us = estimate.arm_time_interval_us
    low_us, high_us = estimate.call_time_interval_us
    # The copies have no interval of their own, so they take the same share of each end of the latency's.
    copies_share = estimate.copy_time_us / (estimate.call_time_us or 1)

    def arm_share(layers_us: float, latency_us: float) -> float:
        core_us = estimate.deployment.arm_cores_used * layers_us + copies_share * latency_us
        return inferences_per_us * core_us / target.arm_cores

    return Load(
        c7x_share=c7x_share_per_us * estimate.busy_time_us,
        c7x_interval=(c7x_share_per_us * c7x_low_us, c7x_share_per_us * c7x_high_us),
        arm_share=arm_share(estimate.arm_time_us, estimate.call_time_us),
        arm_interval=(arm_share(arm_low_us, low_us), arm_share(arm_high_us, high_us)),
        ddr_gb_per_s=inferences_per_us * estimate.ddr_bytes / 1e3,
        inferences_in_flight=inferences_per_us * estimate.call_time_us,
    )


def arm_frames_per_s(estimate: Estimate) -> float:
    """The frame rate at which its layers and copies fill the Arm cores."""
    share_at_one_fps = load_of(estimate, Budget(fps=1)).arm_share
    return 1 / share_at_one_fps if share_at_one_fps else inf
