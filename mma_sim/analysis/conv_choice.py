"""Standard or depthwise separable convolution (DSC): for one shape, and for every eligible layer of a network."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple, Unpack

from mma_sim.analysis.grid import EstimateGrid, GridPoint
from mma_sim.compiler.deployment import Deployment, DeploymentKeywords, TargetLike, as_deployment
from mma_sim.cost_models.conv_forms import (
    DEFAULT_MIN_SAVING,
    FORMS,
    ConvChoice,
    ConvMatch,
    ConvShape,
    choose_form,
    conv_matches,
    conv_shape,
    form_graph,
    time_form_graph,
)
from mma_sim.cost_models.results import Estimate
from mma_sim.errors import refuse_settings
from mma_sim.graphs.graph import Graph
from mma_sim.models import Model, Settings, as_estimate
from mma_sim.parsing import number_within, share

DEFAULT_BUDGET_MS = 8.0  # as in the MMANet paper's Table I
_SETTINGS_OF_A_FORM = ("deployment", "bits", "tidl", "timing")


@dataclass(frozen=True)
class FormComparison:
    """Every form of one convolution. The choice is between the standard form and the DSC."""

    choice: ConvChoice
    candidates: dict[str, Estimate]
    budget_ms: float

    @property
    def decision(self) -> str:
        return self.choice.decision

    @property
    def reason(self) -> str:
        return _reason(self.choice)

    def rows(self) -> list[dict[str, Any]]:
        return [
            {"form": form, **form_metrics(estimate, self.budget_ms), "chosen": form == self.decision}
            for form, estimate in self.candidates.items()
        ]

    def to_dict(self) -> dict[str, Any]:
        """What `mmasim choose-conv --size ... --format json` prints."""
        return {
            "decision": self.decision,
            "reason": self.reason,
            "saving": self.choice.saving,
            "board_saving": self.choice.board_saving,
            "min_saving": self.choice.min_saving,
            "target": self.choice.standard.target,
            "bits": self.choice.standard.bits,
            "tidl": self.choice.standard.tidl,
            **_shape_fields(self.choice.shape),
            "budget_ms": self.budget_ms,
            "candidates": {form: form_metrics(estimate, self.budget_ms) for form, estimate in self.candidates.items()},
        }


class LayerFormChoice(NamedTuple):
    site: ConvMatch  # the layers that it is for
    choice: ConvChoice

    @property
    def decision(self) -> str:
        return self.choice.decision

    @property
    def changes(self) -> bool:
        return self.decision != self.site.form

    def to_dict(self) -> dict[str, Any]:
        choice = self.choice
        return {
            "layers": [layer.name for layer in self.site.layers],
            **_shape_fields(self.site.shape),
            "form": self.site.form,
            "decision": self.decision,
            "changes": self.changes,
            "standard_time_us": choice.standard.time_us,
            "dsc_time_us": choice.dsc.time_us,
            "saving": choice.saving,
            "standard_board_time_us": choice.standard.board_time_us,
            "dsc_board_time_us": choice.dsc.board_time_us,
            "board_saving": choice.board_saving,
            "reason": _reason(choice),
        }


@dataclass(frozen=True)
class NetworkFormChoices:
    """The choice for each eligible layer, and the network before and after all the changes."""

    sites: tuple[LayerFormChoice, ...]
    before: Estimate
    after: Estimate
    min_saving: float

    @property
    def saving_us(self) -> float:
        """In simulator time. Below zero where the rule gives up some time to get standard convolutions back."""
        return self.before.time_us - self.after.time_us

    @property
    def board_saving_us(self) -> float:
        return self.before.board_time_us - self.after.board_time_us

    def to_dict(self) -> dict[str, Any]:
        """What `mmasim choose-conv MODEL --format json` prints."""
        return {
            "model": self.before.model,
            "target": self.before.target,
            "min_saving": self.min_saving,
            "saving_us": self.saving_us,
            "board_saving_us": self.board_saving_us,
            "before": self.before.totals(),
            "after": self.after.totals(),
            "sites": [match.to_dict() for match in self.sites],
        }


def choose_conv(
    size: str | Sequence[int],
    channels: int = 64,
    out_channels: int | None = None,
    stride: int = 1,
    *,
    min_saving: float | str = DEFAULT_MIN_SAVING,
    budget_ms: float = DEFAULT_BUDGET_MS,
    target: "TargetLike | None" = None,
    **settings: Unpack[DeploymentKeywords],
) -> FormComparison:
    """Time each form of a 3x3 convolution whose input has `size` (width, height), as it would run in a network.

    The rule goes by simulator time, whatever the `timing`.
    """
    shape = conv_shape(size, channels, out_channels, stride)
    deployment = replace(form_deployment(target, **settings), timing="simulator")
    choice = choose_form(shape, deployment, share(min_saving, "the minimum saving"))
    candidates = dict(form_grid(shape, deployment).estimate_all(lambda point, estimate: (point["form"], estimate)))
    return FormComparison(choice, candidates, number_within(budget_ms, "the time budget"))


def choose_convs(
    model: "Estimate | Model", min_saving: float | str = DEFAULT_MIN_SAVING, **settings: Unpack[Settings]
) -> NetworkFormChoices:
    """Apply the same rule to each square convolution and DSC of a network, and estimate the changed network."""
    # Slow to load, and `choose_conv` has no use for it.
    from mma_sim.transforms.redesigns.convolutions import with_other_forms

    before, least = as_estimate(model, **settings), share(min_saving, "the minimum saving")
    by_name = {layer.name: layer for layer in before.layers}

    @cache
    def choose(shape: ConvShape, bits: int) -> ConvChoice:
        return choose_form(shape, Deployment(before.deployment.target, bits, tidl=before.tidl), least)

    matches = []
    for match in conv_matches(before):
        layers = [by_name[layer.name] for layer in match.layers]
        if not any(layer.time_is_given for layer in layers):
            bits = max(before.bits if layer.on_arm else layer.bits for layer in layers)
            matches.append(LayerFormChoice(match, choose(match.shape, bits)))
    changed = [item.site for item in matches if item.changes]
    return NetworkFormChoices(tuple(matches), before, with_other_forms(before, changed) if changed else before, least)


def form_deployment(target: "TargetLike | None", **settings: Unpack[DeploymentKeywords]) -> Deployment:
    """For one convolution, which has no layers to name and is always timed on the C7x."""
    given = (name for name, value in settings.items() if value is not None)
    deployment = as_deployment(target, **settings)
    refuse_settings((name for name in given if name not in _SETTINGS_OF_A_FORM), "one convolution is not a model")
    return deployment


def form_grid(shape: ConvShape, deployment: Deployment, channels: Sequence[int] = ()) -> EstimateGrid:
    """Every form of `shape`. Any `channels` are a second axis, and take the place of its input's and its output's."""

    def read(point: GridPoint) -> tuple[Graph, Deployment]:
        own = shape._replace(channels=point["channels"], out_channels=point["channels"]) if channels else shape
        return form_graph(point["form"], own), deployment

    return EstimateGrid({"form": FORMS, **({"channels": channels} if channels else {})}, read, time_form_graph)


def form_metrics(estimate: Estimate, budget_ms: float) -> dict[str, Any]:
    """As in the paper, a form counts as one layer of depth however many convolutions it has.

    `layers_per_budget` follows the estimate's timing, which for `choose_conv` is the paper's.
    """
    return {
        "time_us": estimate.time_us,
        "board_time_us": estimate.board_time_us,
        "macs": estimate.macs,
        "weight_bytes": estimate.weight_bytes,
        "utilisation": estimate.utilisation,
        "layers_per_budget": int(budget_ms * 1e3 / estimate.busy_time_us),
        "board_layers_per_budget": int(budget_ms * 1e3 / estimate.board_time_us),
        "offloads_whole": estimate.offloads_whole,
    }


def _shape_fields(shape: ConvShape) -> dict[str, Any]:
    return shape._asdict() | {"size": str(shape.size)}


def _reason(choice: ConvChoice) -> str:
    saving, minimum = f"{abs(choice.saving):.1%}", f"{100 * choice.min_saving:g}%"
    if choice.standard.offloads_whole != choice.dsc.offloads_whole:
        unsupported = "separable" if choice.standard.offloads_whole else "standard"
        return f"the {unsupported} form would fall back to the Arm cores"
    if choice.decision == "dsc":
        return f"the separable form saves {saving} of the simulator time, and needs to save {minimum}"
    if choice.saving <= 0:
        return f"the separable form is {saving} slower"
    shortfall = f"the separable form saves only {saving} of the simulator time, and needs to save {minimum}"
    return f"{shortfall}; the standard form has {choice.standard.macs / choice.dsc.macs:.1f} times the MACs"
