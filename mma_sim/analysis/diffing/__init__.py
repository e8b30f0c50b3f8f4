"""What a change to a network did to its latency, its weights, its fallbacks and each of its layers."""

from collections.abc import Mapping
from typing import Unpack

from mma_sim.analysis.diffing.layer_diffs import LayerDiff
from mma_sim.analysis.diffing.matching import match_layers
from mma_sim.analysis.diffing.results import ModelDiff
from mma_sim.analysis.diffing.slowdown import slowdown_limit
from mma_sim.analysis.naming import distinct_names
from mma_sim.cost_models.estimating import estimate_graph
from mma_sim.cost_models.results import Estimate
from mma_sim.errors import located
from mma_sim.models import Model, ModelOptions, Settings, deployments_of, split_settings

_SIDES = ("the old model", "the new model")


def diff(
    old: "Estimate | Model",
    new: "Estimate | Model",
    *,
    max_slowdown: str | float | None = None,
    new_options: Mapping[str, object] | None = None,
    **settings: Unpack[Settings],
) -> ModelDiff:
    """Estimate both models, and match their layers by structure. `max_slowdown`, such as "5%", limits the latency.

    The settings are those of `estimate`, and apply to both. An Estimate keeps those that are not given, and a model
    beside one is deployed as it is. So two Estimates can differ in size, precision or target. `new_options`
    are `options` for the new model alone.
    """
    limit = None if max_slowdown is None else slowdown_limit(max_slowdown)
    models, graphs, estimates = (old, new), [], []
    model_options, _ = split_settings(**settings)
    for_old, for_new = model_options.for_each(models)
    for_new = for_new.overridden_by(ModelOptions(options=new_options or {}))
    for side, model, options in zip(_SIDES, models, (for_old, for_new), strict=True):
        with located(side):
            graphs.append(options.load(model))
    deployed_as = [old if isinstance(old, Estimate) else new, new if isinstance(new, Estimate) else old]
    for side, graph, deployment in zip(_SIDES, graphs, deployments_of(deployed_as, graphs, **settings), strict=True):
        with located(side):
            estimates.append(estimate_graph(graph, deployment))
    (old_name, new_name), (before, after) = distinct_names(graphs, ("(old)", "(new)")), estimates
    layers = tuple(LayerDiff(*pair) for pair in match_layers(before, after))
    return ModelDiff(old_name, new_name, before, after, layers, limit)
