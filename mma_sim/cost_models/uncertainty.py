"""How far a measured time may be from the predicted one.

Three things add up, as independent errors in the logarithm of the time: the scatter of boards and of networks around
the model, the uncertainty of the fitted constants, and the layers whose formula no published time backs.
"""

from collections import defaultdict
from collections.abc import Mapping
from math import exp, pi, sqrt
from typing import NamedTuple

from mma_sim.compiler.deployment import Deployment
from mma_sim.cost_models.timeline import CallEstimate, LayerEstimate, Timeline
from mma_sim.cost_models.work import TimeTotal, constant_powers, cycles_per_unit
from mma_sim.targets.constants import ADJUSTMENTS

_SPREADS_EACH_SIDE = 1.2816  # of a normal distribution, to hold four values in five
_SPREAD_PER_MEAN_ERROR = sqrt(pi / 2)  # of a normal distribution too
_UNMEASURED_SPREAD = 0.6  # such a formula may well be off by a factor of two

WEAK_SPREAD = 0.25  # a constant that is known no better than this is weakly known
_TELLING_SHARE = 1 / 3  # of a saving


class Interval(NamedTuple):
    """It holds a measured time four times in five."""

    low_us: float
    high_us: float


def interval(timeline: Timeline, deployment: Deployment, total: TimeTotal) -> Interval:
    return interval_around(getattr(timeline.breakdown, total), exposure_of(timeline, deployment, total), deployment)


def interval_around(time_us: float, exposure: "Exposure", deployment: Deployment) -> Interval:
    if not time_us:
        return Interval(0.0, 0.0)
    target = deployment.target
    mean_error_us = target.error_band * exposure.other_us + target.fit.arm_error_band * exposure.arm_us
    variance = (_SPREAD_PER_MEAN_ERROR * mean_error_us) ** 2 + (_UNMEASURED_SPREAD * exposure.unmeasured_us) ** 2
    variance += _fit_variance(exposure.by_constant_us, deployment)
    factor = exp(_SPREADS_EACH_SIDE * sqrt(variance) / time_us)
    return Interval(time_us / factor, time_us * factor)


def weak_constants(before: Timeline, after: Timeline, deployment: Deployment) -> tuple[str, ...]:
    """The weakly known constants that much of the latency saved from `before` to `after` rests on."""
    saving_us = abs(before.breakdown.latency_us - after.breakdown.latency_us)
    old, new = (exposure_of(timeline, deployment, "latency_us").by_constant_us for timeline in (before, after))
    shares_us = {name: abs(old.get(name, 0) - new.get(name, 0)) for name in (*old, *new)}
    telling = [name for name, share_us in shares_us.items() if share_us > _TELLING_SHARE * saving_us > 0]
    return tuple(name for name in sorted(telling, key=lambda name: -shares_us[name]) if is_weak(name, deployment))


def is_weak(constant: str, deployment: Deployment) -> bool:
    return constant_spread(constant, deployment) > WEAK_SPREAD or constant in deployment.target.fit.sole_sources


def constant_spread(constant: str, deployment: Deployment) -> float:
    """How well the published times fix one constant: the standard deviation of its logarithm."""
    return sqrt(_fit_variance({constant: 1.0}, deployment))


class Exposure(NamedTuple):
    """What a time is made of. The times that a user gave are in none of these."""

    by_constant_us: Mapping[str, float]  # its derivative by each constant's logarithm
    arm_us: float  # in layers on the Arm cores
    other_us: float
    unmeasured_us: float  # of those two


def exposure_of(timeline: Timeline, deployment: Deployment, total: TimeTotal) -> Exposure:
    unit_cycles, cycles_per_us = cycles_per_unit(deployment), deployment.target.clock_mhz
    cycles_by_item: dict[str, float] = defaultdict(float)
    arm_cycles = other_cycles = unmeasured_cycles = 0.0
    for task in timeline.tasks:
        if total == "arm_us" and isinstance(task, CallEstimate):
            continue  # an Arm core makes the copies, but they are no part of the Arm layers' time
        setup, fill, compute, transfer, dispatch, arm = task.work.timed_as(total)
        hides_transfer = isinstance(task, LayerEstimate) and task.compute_cycles >= task.transfer_cycles
        cycles = 0.0
        for counts in (setup, fill, compute if hides_transfer else transfer, dispatch, arm):
            for item, count in counts.items():
                cycles_by_item[item] += count * unit_cycles[item]
                cycles += count * unit_cycles[item]
        if isinstance(task, LayerEstimate) and task.on_arm:
            arm_cycles += cycles
        else:
            other_cycles += cycles
        if isinstance(task, LayerEstimate) and not task.measured:
            unmeasured_cycles += cycles - sum([count * unit_cycles[item] for item, count in dispatch.items()])
    by_constant_us: dict[str, float] = defaultdict(float)
    powers = constant_powers(deployment)
    for item, cycles in cycles_by_item.items():
        for constant, power in powers[item].items():
            by_constant_us[constant] += power * cycles / cycles_per_us
    return Exposure(by_constant_us, *(each / cycles_per_us for each in (arm_cycles, other_cycles, unmeasured_cycles)))


def _fit_variance(by_constant: Mapping[str, float], deployment: Deployment) -> float:
    """The variance of a quantity with these derivatives, from the covariance of the constants and their adjustments."""
    target, derivatives = deployment.target, dict(by_constant)
    for name, adjustment in ADJUSTMENTS.items():
        if adjustment.applies(target.core_names, deployment.release.is_early):
            derivatives[name] = sum([by_constant.get(constant, 0) for constant in adjustment.constants])
    columns = [(column, derivatives[name]) for column, name in enumerate(target.fit.values) if derivatives.get(name)]
    variance = 0.0
    for name, derivative in derivatives.items():
        row = target.fit.covariance[name]
        variance += derivative * sum([row[column] * other for column, other in columns])
    return max(variance, 0.0)
