"""What a search keeps of each candidate's estimate."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from mma_sim.analysis.budgets import Budget
from mma_sim.analysis.sweep_grid import OPTION_PREFIX
from mma_sim.analysis.verdicts import check
from mma_sim.cost_models.results import Estimate

_OTHER_ROW_KEYS = (
    *("busy_time_us", "ranked_time_us", "trial", "miou", "i_auto", "i_i", "on_front", "checkpoint"),
    *("number", "latency_text", "interval_text", "busy_text", "verdict", "file_problems"),  # which the tables read
)


@dataclass(frozen=True)
class Candidate:
    options: Mapping[str, Any]  # the varied ones only
    time_us: float  # simulator time
    complete: bool  # if not, the times are a lower bound
    parameters: int
    macs: int
    budget_use: float  # the largest share of any upper limit that it takes; 0 with no budget
    fits: bool  # a lower bound that is within its limit counts
    # A study of format version 1 knows only the simulator time, until a search continues it.
    timing: str = "simulator"
    board_time_us: float | None = None
    arm_time_us: float = 0.0
    call_time_us: float | None = None
    call_time_interval_us: list[float] | None = None
    ranked_time_interval_us: list[float] | None = None

    @classmethod
    def of(cls, options: Mapping[str, Any], estimate: Estimate, budget: Budget | None) -> Self:
        checks = check(estimate, budget).checks if budget else ()
        arm_sets_the_pace = estimate.arm_time_us > estimate.busy_time_us
        return cls(
            options=options,
            time_us=estimate.time_us,
            complete=estimate.complete,
            parameters=estimate.parameters,
            macs=estimate.macs,
            budget_use=max((1 - item.margin for item in checks if not item.is_minimum), default=0),
            fits=all(item.result != "fail" for item in checks),
            timing=estimate.timing,
            board_time_us=estimate.board_time_us,
            arm_time_us=estimate.arm_time_us,
            call_time_us=estimate.call_time_us,
            call_time_interval_us=list(estimate.call_time_interval_us),
            ranked_time_interval_us=list(
                estimate.arm_time_interval_us if arm_sets_the_pace else estimate.busy_time_interval_us
            ),
        )

    @property
    def busy_time_us(self) -> float:
        """Board time or simulator time, as its timing says."""
        return self.board_time_us if self.timing == "board" and self.board_time_us is not None else self.time_us

    @property
    def ranked_time_us(self) -> float:
        """What sets its frame rate. Counting the Arm layers keeps a fallback from looking like a saving."""
        return max(self.busy_time_us, self.arm_time_us)

    def to_row(self) -> dict[str, Any]:
        """The varied options first. One that has a measurement's name gets a prefix."""
        measurements = {key: value for key, value in vars(self).items() if key not in ("options", "fits")}
        measurements |= {"busy_time_us": self.busy_time_us, "ranked_time_us": self.ranked_time_us}
        return {option_key(name): value for name, value in self.options.items()} | measurements


def option_key(name: str) -> str:
    return OPTION_PREFIX + name if name in (*Candidate.__annotations__, *_OTHER_ROW_KEYS) else name
