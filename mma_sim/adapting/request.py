"""What is asked of an adaptation, whatever kind of model it is of."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from mma_sim.analysis.budgets import Budget
from mma_sim.errors import InputError
from mma_sim.files import PathLike
from mma_sim.models import ModelOptions
from mma_sim.transforms.change_plan import WHOLE_MODELS_ONLY, ChangePlan, load_change_plan

StoredPlan: TypeAlias = "ChangePlan | PathLike | Mapping[str, Any] | Sequence[Mapping[str, Any]]"


@dataclass(frozen=True)
class AdaptRequest:
    budget: Budget | None = None
    plan: ChangePlan | None = None  # with a plan, a budget only judges the result
    changes: Iterable[str] | None = None
    keep: Iterable[str] = ()
    min_saving: float | None = None  # without a budget, the paper's rule picks each convolution's form if this is set
    distil_steps: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.budget, Budget | None):
            raise InputError(f"the budget must be like mma_sim.Budget(max_latency_ms=10), not {self.budget!r}")
        if self.plan and (self.changes or self.keep):
            raise InputError("a plan has its changes chosen already; give the changes and what to keep to advise")
        if type(self.distil_steps) is not int or self.distil_steps < 0:
            raise InputError(f"the number of distillation steps must be 0 or more, not {self.distil_steps!r}")

    def model_options_for(self, given: ModelOptions) -> ModelOptions:
        """How to read the model: whole, and at the plan's input shapes unless others are given."""
        given.refuse_part(WHOLE_MODELS_ONLY)
        if self.plan and not (given.size or given.input_shape):
            return replace(given, input_shape=self.plan.input_shapes)
        return given


def as_change_plan(plan: StoredPlan) -> ChangePlan:
    """From a file, from what one holds, or from the list that `plan_changes` gives."""
    if isinstance(plan, ChangePlan):
        return plan
    if isinstance(plan, str | os.PathLike):
        return load_change_plan(plan)
    if isinstance(plan, Mapping) or not isinstance(plan, Iterable):
        return ChangePlan.from_dict(plan)
    return ChangePlan(module_record=list(plan))
