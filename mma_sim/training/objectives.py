"""The LMFFNet paper's figures of merit (Shi et al., 2023), and the Pareto front. mIoU is in percent."""

import math
from collections.abc import Sequence
from typing import NamedTuple

DEFAULT_TRIALS = 20


class Merits(NamedTuple):
    miou: float
    frames_per_s: float
    parameters: float


def i_auto(merits: Merits) -> float:
    """(20 (m - 65) + (f - 65)) / ln(p + 20), with p in millions."""
    return (20 * (merits.miou - 65) + (merits.frames_per_s - 65)) / math.log(merits.parameters / 1e6 + 20)


def i_i(networks: Sequence[Merits], min_miou: float) -> list[float]:
    """((m - m_b) / (m_max - m_b) + f / f_max) / (1 + ln(p / p_max + 1)) for each network, m_b being `min_miou`.

    The best mIoU must be above `min_miou`.
    """
    best = Merits(*map(max, zip(*networks, strict=True)))
    return [
        ((each.miou - min_miou) / (best.miou - min_miou) + each.frames_per_s / best.frames_per_s)
        / (1 + math.log(each.parameters / best.parameters + 1))
        for each in networks
    ]


def pareto_front(points: Sequence[tuple[float, float]]) -> set[int]:
    """The indexes of the (gain, cost) pairs that no other pair beats in one while at least matching in the other."""
    front: set[int] = set()
    last = (-math.inf, -math.inf)
    for index in sorted(range(len(points)), key=lambda index: (points[index][1], -points[index][0])):
        if points[index][0] > last[0] or points[index] == last:
            front.add(index)
            last = points[index]
    return front
