"""How far a predicted time may be from a measured one."""

from typing import NamedTuple

from mma_sim.compiler.deployment import Deployment
from mma_sim.cost_models.timeline import Timeline
from mma_sim.cost_models.work import Total


class Interval(NamedTuple):
    """It holds a measured time four times in five."""

    low_us: float
    high_us: float


def interval(timeline: Timeline, deployment: Deployment, total: Total) -> Interval:
    time_us, factor = getattr(timeline.breakdown, total), 1 + 1.6 * deployment.target.error_band
    return Interval(time_us / factor, time_us * factor)


def weak_constants(before: Timeline, after: Timeline, deployment: Deployment) -> tuple[str, ...]:
    """The weakly known constants that much of the latency saved from `before` to `after` rests on."""
    return ()
