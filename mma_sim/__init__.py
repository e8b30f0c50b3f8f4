"""Predicts how a neural network runs on TI's C7x DSP and its matrix accelerator."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from mma_sim.analysis.advice import advise as advise
    from mma_sim.analysis.advice.results import Advice as Advice
    from mma_sim.analysis.budget_files import load_budget as load_budget
    from mma_sim.analysis.budget_files import load_workloads as load_workloads
    from mma_sim.analysis.budgets import PAPER_BUDGET as PAPER_BUDGET
    from mma_sim.analysis.budgets import Budget as Budget
    from mma_sim.analysis.sweeps import sweep as sweep
    from mma_sim.analysis.verdicts import Verdict as Verdict
    from mma_sim.analysis.verdicts import Workload as Workload
    from mma_sim.analysis.verdicts import check as check
    from mma_sim.cost_models.results import Estimate as Estimate
    from mma_sim.designs import build_design as build_design
    from mma_sim.designs import list_designs as list_designs
    from mma_sim.designs import list_options as list_options
    from mma_sim.designs.adapt import adapt as adapt
    from mma_sim.designs.adapt import apply_changes as apply_changes
    from mma_sim.designs.adapt import plan_changes as plan_changes
    from mma_sim.errors import InputError as InputError
    from mma_sim.exporting import export as export
    from mma_sim.graphs.graph import Graph as Graph
    from mma_sim.models import estimate as estimate
    from mma_sim.models import load_graph as load_graph
    from mma_sim.reports.page import report as report
    from mma_sim.reports.sweep_plot import plot_sweep as plot_sweep

# Names load on first use, so that the command line starts without numpy, onnx or torch.
_HOME_MODULES = {
    "Advice": "analysis.advice.results",
    "Budget": "analysis.budgets",
    "Estimate": "cost_models.results",
    "Graph": "graphs.graph",
    "InputError": "errors",
    "PAPER_BUDGET": "analysis.budgets",
    "Verdict": "analysis.verdicts",
    "Workload": "analysis.verdicts",
    "build_design": "designs",
    "check": "analysis.verdicts",
    "adapt": "designs.adapt",
    "advise": "analysis.advice",
    "apply_changes": "designs.adapt",
    "plan_changes": "designs.adapt",
    "estimate": "models",
    "export": "exporting",
    "list_designs": "designs",
    "list_options": "designs",
    "load_budget": "analysis.budget_files",
    "load_graph": "models",
    "plot_sweep": "reports.sweep_plot",
    "report": "reports.page",
    "sweep": "analysis.sweeps",
    "load_workloads": "analysis.budget_files",
}
__all__ = list(_HOME_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _HOME_MODULES:
        raise AttributeError(f"module 'mma_sim' has no attribute {name!r}")
    return getattr(import_module(f"mma_sim.{_HOME_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
