"""Predicts how a neural network runs on TI's C7x DSP and its matrix accelerator."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

if TYPE_CHECKING:
    from mma_sim.adapting.modules import adapt as adapt
    from mma_sim.adapting.modules import adapt_with_report as adapt_with_report
    from mma_sim.adapting.modules import apply_changes as apply_changes
    from mma_sim.adapting.results import Adaptation as Adaptation
    from mma_sim.analysis.advice import advise as advise
    from mma_sim.analysis.advice import choose_changes as choose_changes
    from mma_sim.analysis.advice.planners import plan_changes as plan_changes
    from mma_sim.analysis.advice.results import Advice as Advice
    from mma_sim.analysis.budget_files import load_budget as load_budget
    from mma_sim.analysis.budget_files import load_workloads as load_workloads
    from mma_sim.analysis.budgets import PAPER_BUDGET as PAPER_BUDGET
    from mma_sim.analysis.budgets import Budget as Budget
    from mma_sim.analysis.comparison import compare as compare
    from mma_sim.analysis.conv_choice import choose_conv as choose_conv
    from mma_sim.analysis.conv_choice import choose_convs as choose_convs
    from mma_sim.analysis.depth import depth_curves as depth_curves
    from mma_sim.analysis.diffing import diff as diff
    from mma_sim.analysis.diffing.results import ModelDiff as ModelDiff
    from mma_sim.analysis.optimizer import Optimization as Optimization
    from mma_sim.analysis.optimizer import optimize as optimize
    from mma_sim.analysis.search.largest import largest_designs as largest_designs
    from mma_sim.analysis.sweeps import sweep as sweep
    from mma_sim.analysis.verdicts import Verdict as Verdict
    from mma_sim.analysis.verdicts import Workload as Workload
    from mma_sim.analysis.verdicts import check as check
    from mma_sim.calibration.profiling import Profile as Profile
    from mma_sim.calibration.profiling import profile as profile
    from mma_sim.calibration.user_fit import Calibration as Calibration
    from mma_sim.calibration.user_fit import calibrate as calibrate
    from mma_sim.calibration.validation import validate as validate
    from mma_sim.compiler.deployment import Deployment as Deployment
    from mma_sim.cost_models.results import Estimate as Estimate
    from mma_sim.deploying import deploy as deploy
    from mma_sim.deploying.results import DeployedModel as DeployedModel
    from mma_sim.designs import build_design as build_design
    from mma_sim.designs import list_designs as list_designs
    from mma_sim.designs import list_options as list_options
    from mma_sim.errors import InputError as InputError
    from mma_sim.exporting import export as export
    from mma_sim.graphs.graph import Graph as Graph
    from mma_sim.models import estimate as estimate
    from mma_sim.models import load_graph as load_graph
    from mma_sim.reports.comparison import plot_comparison as plot_comparison
    from mma_sim.reports.page import report as report
    from mma_sim.reports.plots import plot_depth as plot_depth
    from mma_sim.reports.plots import plot_layers as plot_layers
    from mma_sim.reports.sweep_plot import plot_sweep as plot_sweep
    from mma_sim.reports.trace import write_trace as write_trace
    from mma_sim.targets import Target as Target
    from mma_sim.targets import load_target as load_target
    from mma_sim.training.checkpoints import load_trained as load_trained
    from mma_sim.training.evaluation import evaluate as evaluate
    from mma_sim.training.launching import train as train
    from mma_sim.training.prediction import predict as predict
    from mma_sim.training.recipes import Acceleration as Acceleration
    from mma_sim.training.recipes import load_recipe as load_recipe
    from mma_sim.training.searching import search as search
    from mma_sim.training.studies import read_study as read_study
    from mma_sim.transforms.change_plan import ChangePlan as ChangePlan
    from mma_sim.transforms.change_plan import load_change_plan as load_change_plan

# Names load on first use, so that the command line starts without numpy, onnx or torch.
_HOME_MODULES = {
    "Acceleration": "training.recipes",
    "Adaptation": "adapting.results",
    "Advice": "analysis.advice.results",
    "Budget": "analysis.budgets",
    "Calibration": "calibration.user_fit",
    "DeployedModel": "deploying.results",
    "ChangePlan": "transforms.change_plan",
    "choose_changes": "analysis.advice",
    "load_change_plan": "transforms.change_plan",
    "Deployment": "compiler.deployment",
    "Estimate": "cost_models.results",
    "Graph": "graphs.graph",
    "InputError": "errors",
    "Optimization": "analysis.optimizer",
    "PAPER_BUDGET": "analysis.budgets",
    "Profile": "calibration.profiling",
    "Verdict": "analysis.verdicts",
    "Workload": "analysis.verdicts",
    "adapt": "adapting.modules",
    "adapt_with_report": "adapting.modules",
    "advise": "analysis.advice",
    "apply_changes": "adapting.modules",
    "build_design": "designs",
    "calibrate": "calibration.user_fit",
    "check": "analysis.verdicts",
    "choose_conv": "analysis.conv_choice",
    "choose_convs": "analysis.conv_choice",
    "compare": "analysis.comparison",
    "deploy": "deploying",
    "depth_curves": "analysis.depth",
    "diff": "analysis.diffing",
    "ModelDiff": "analysis.diffing.results",
    "estimate": "models",
    "evaluate": "training.evaluation",
    "export": "exporting",
    "largest_designs": "analysis.search.largest",
    "list_designs": "designs",
    "list_options": "designs",
    "load_budget": "analysis.budget_files",
    "load_graph": "models",
    "load_target": "targets",
    "Target": "targets",
    "validate": "calibration.validation",
    "load_recipe": "training.recipes",
    "load_trained": "training.checkpoints",
    "load_workloads": "analysis.budget_files",
    "plan_changes": "analysis.advice.planners",
    "plot_comparison": "reports.comparison",
    "plot_depth": "reports.plots",
    "plot_layers": "reports.plots",
    "plot_sweep": "reports.sweep_plot",
    "predict": "training.prediction",
    "profile": "calibration.profiling",
    "read_study": "training.studies",
    "report": "reports.page",
    "search": "training.searching",
    "sweep": "analysis.sweeps",
    "train": "training.launching",
    "write_trace": "reports.trace",
    "optimize": "analysis.optimizer",
}
__all__ = list(_HOME_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _HOME_MODULES:
        raise AttributeError(f"module 'mma_sim' has no attribute {name!r}")
    return getattr(import_module(f"mma_sim.{_HOME_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
