"""Which layers gain most from 16 bits for the board time that they add.

A layer's gain is measured alone: with all else at 16 bits, its 8 bits move the class probabilities by some KL
divergence. Such errors roughly add up. So a deep network is measured in groups of layers, and only the worst groups
are split, which keeps the number of runs fixed.
"""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from torch import Tensor
from torch.nn import functional

from mma_sim.compiler.passes import compile_graph
from mma_sim.compiler.plan import ExecutionPlan
from mma_sim.compiler.precision import named_layers
from mma_sim.cost_models.estimating import estimate_plan
from mma_sim.cost_models.results import Estimate
from mma_sim.graphs.layers import MATRIX_KINDS, Layer, LayerKind
from mma_sim.training.quantization import Simulation, bits_of

MAX_TRIALS = 48
_FIRST_GROUPS = 12
_MOST_NAMED = 8
_LEAST_ERROR_SHARE = 0.02
_CANDIDATE_KINDS = MATRIX_KINDS | {
    LayerKind.SCALE,
    LayerKind.LOOKUP,
    LayerKind.ELEMENTWISE,
    LayerKind.POOL,
    LayerKind.REDUCE,
}


@dataclass(frozen=True)
class LayerGain:
    name: str  # as --layers-16bit takes it
    error_share: float  # of the rounding error, which 16 bits here remove
    added_board_time_us: float


def layer_gains(simulation: Simulation, estimate: Estimate, images: Tensor) -> list[LayerGain]:
    """The layers whose share of the error exceeds the share of board time that they add, or else the best one.

    They come in order of gain for their time. `images` is a batch of the network's inputs.
    """
    plan, present = estimate.plan, bits_of(estimate.plan)
    at_16_bits = dict.fromkeys(present, 16)
    reference = simulation.network(at_16_bits)(images).log_softmax(1)

    def error_of(layers: Sequence[Layer]) -> float:
        mixed = bits_of(_with_16_bits(plan, layers))
        trial = at_16_bits | {key: bits for key, bits in present.items() if mixed.get(key, bits) > bits}
        if trial == at_16_bits:
            return 0.0
        found = simulation.network(trial)(images).log_softmax(1)
        return float(functional.kl_div(found.double(), reference.double(), log_target=True, reduction="sum").abs())

    measured = _measured_in_groups(_candidates(plan), error_of)
    total_error, ranked = sum(error for error, _ in measured), []
    for error, (layer, *others) in measured:
        if not others and error > _LEAST_ERROR_SHARE * total_error:
            mixed = estimate_plan(_with_16_bits(plan, [layer]))
            if mixed.plan.fallbacks.keys() == plan.fallbacks.keys():
                added_us = mixed.board_time_us - estimate.board_time_us
                ranked.append(LayerGain(_short_name(layer, plan), error / total_error, added_us))
    ranked.sort(key=lambda gain: gain.added_board_time_us / gain.error_share)
    worthwhile = [gain for gain in ranked if gain.error_share >= gain.added_board_time_us / estimate.board_time_us]
    return worthwhile[:_MOST_NAMED] or ranked[:1]


def _candidates(plan: ExecutionPlan) -> list[Layer]:
    """The C7x's layers that can change precision. A conversion is no node of the file, so TIDL cannot be told of it."""
    layers = (task.layer for task in plan.layer_tasks if not task.on_arm)
    return [layer for layer in layers if layer.kind in _CANDIDATE_KINDS and layer.node.op != "MaxPool"]


def _with_16_bits(plan: ExecutionPlan, layers: Sequence[Layer]) -> ExecutionPlan:
    names = (*plan.deployment.layers_16bit, *(layer.name for layer in layers))
    return compile_graph(plan.graph, replace(plan.deployment, layers_16bit=names))


def _measured_in_groups(
    layers: Sequence[Layer], error_of: Callable[[Sequence[Layer]], float]
) -> list[tuple[float, Sequence[Layer]]]:
    """Runs of `layers` that cover them all, each with its error, from at most MAX_TRIALS measurements."""
    count = len(layers) if len(layers) <= MAX_TRIALS else _FIRST_GROUPS
    pending = list(pairwise(len(layers) * index // max(count, 1) for index in range(count + 1)))
    singles: list[tuple[float, int, int]] = []
    worst_first: list[tuple[float, int, int]] = []
    trials = 0
    while pending:
        for start, end in pending:
            heapq.heappush(singles if end - start == 1 else worst_first, (-error_of(layers[start:end]), start, end))
        trials, pending = trials + len(pending), []
        if worst_first and trials + 2 <= MAX_TRIALS:
            _, start, end = heapq.heappop(worst_first)
            pending = list(pairwise((start, (start + end) // 2, end)))
    return [(-negated, layers[start:end]) for negated, start, end in singles + worst_first]


def _short_name(layer: Layer, plan: ExecutionPlan) -> str:
    """Its PyTorch module's path, where that names no other layer."""
    path, layers = layer.node.module_path, [task.layer for task in plan.layer_tasks]
    return path if path and "," not in path and named_layers(layers, [path]) == [layer] else layer.name
