"""One estimate as a row of a comparison or a sweep."""

from typing import Any

from mma_sim.analysis.verdicts import Verdict
from mma_sim.cost_models.results import Estimate


def estimate_row(estimate: Estimate, verdict: Verdict | None) -> dict[str, Any]:
    """Its totals and intervals. `passed` and `verdict` are None where no budget was given."""
    return {
        **estimate.totals(),
        **estimate.intervals(),
        "busy_time_us": estimate.busy_time_us,
        "busy_time_interval_us": list(estimate.busy_time_interval_us),
        "file_problems": [each.problem for each in estimate.plan.file_problems],
        "passed": None if verdict is None else verdict.passed,
        "verdict": None if verdict is None else verdict.summary,
    }
