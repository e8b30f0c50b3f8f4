"""What a change to a network did to its latency, its weights, its fallbacks and each of its layers."""

from typing import Unpack

from mma_sim.analysis.diffing.layer_diffs import LayerDiff
from mma_sim.analysis.diffing.matching import match_layers
from mma_sim.analysis.diffing.results import ModelDiff
from mma_sim.analysis.diffing.slowdown import slowdown_limit
from mma_sim.analysis.naming import distinct_names
from mma_sim.analysis.shared_settings import deployment_of, options_for_each, read_shared, without_others_names
from mma_sim.cost_models.estimating import estimate_graph
from mma_sim.cost_models.results import Estimate
from mma_sim.errors import located
from mma_sim.models import Model, Settings, split_settings

_SIDES = ("the old model", "the new model")


def diff(
    old: "Estimate | Model",
    new: "Estimate | Model",
    *,
    max_slowdown: str | float | None = None,
    **settings: Unpack[Settings],
) -> ModelDiff:
    """Estimate both models, and match their layers by structure. `max_slowdown`, such as "5%", limits the latency.

    The settings are those of `estimate`, and apply to both. An Estimate keeps those that are not given, and a model
    beside one is deployed as it is. So two Estimates can differ in size, precision or target.
    """
    limit = None if max_slowdown is None else slowdown_limit(max_slowdown)
    models, graphs, estimates = (old, new), [], []
    model_options, _ = split_settings(**settings)
    for side, model, options in zip(_SIDES, models, options_for_each(models, model_options), strict=True):
        with located(side):
            graphs.append(read_shared(model, options))
    for side, graph, model, other in zip(_SIDES, graphs, models, models[::-1], strict=True):
        deployment = deployment_of(model if isinstance(model, Estimate) else other, **settings)
        with located(side):
            estimates.append(estimate_graph(graph, without_others_names(deployment, graph, graphs)))
    (old_name, new_name), (before, after) = distinct_names(graphs, ("(old)", "(new)")), estimates
    layers = tuple(LayerDiff(*pair) for pair in match_layers(before, after))
    return ModelDiff(old_name, new_name, before, after, layers, limit)
