"""Making a plan: to meet a budget, to spend spare time on accuracy, or to take every gain where there is no budget."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

from mma_sim.analysis.advice.limits import BUDGET_METRICS, failing, limited_times, spare_us
from mma_sim.analysis.advice.options import ChangeCriteria
from mma_sim.analysis.advice.results import EstimatedPlan
from mma_sim.analysis.advice.search import PlanSearch, PlanTrial, in_graph_order
from mma_sim.analysis.advice.selection import Clashes
from mma_sim.analysis.budgets import Budget
from mma_sim.analysis.verdicts import check
from mma_sim.cost_models.results import Estimate
from mma_sim.transforms.changes import named_changes
from mma_sim.transforms.edits.indexed_network import ChangeType, IndexedNetwork
from mma_sim.transforms.edits.matches import (
    LATENCY,
    ChangeMatch,
    EditEvaluator,
    best_together,
    find_matches,
    without_clashes,
)
from mma_sim.transforms.edits.sizes import FixedSizeError
from mma_sim.transforms.redesigns.convolutions import TO_STANDARD

_WITHOUT_BUDGET = ("exact", "relu", "dsc", "standard")  # these make the network no smaller


def make_plan(
    evaluator: EditEvaluator, budget: Budget | None, options: ChangeCriteria, changes: Sequence[ChangeType] | None
) -> EstimatedPlan:
    """Choose the matches. Changes to the interface are used only if `changes` names them or nothing else suffices."""
    network = evaluator.network
    if budget is None:
        matches = _every_gain(evaluator, options, changes or named_changes(_WITHOUT_BUDGET))
        return EstimatedPlan(
            network.estimate, matches, network.after([match.edit for match in matches]), left_out=options.left_out
        )
    limited_times(network.estimate, budget)
    verdict, allowed = check(network.estimate, budget), changes or named_changes("default")
    has_time_to_spare = False
    if failing(verdict).keys() & BUDGET_METRICS or _removes_unknown_work(evaluator, options, allowed):
        best = _best_trial(evaluator, budget, options, allowed)
        if changes is None and failing(best.verdict).keys() & BUDGET_METRICS:
            wider = _best_trial(evaluator, budget, options, named_changes("all"))
            best = wider if len(failing(wider.verdict)) < len(failing(best.verdict)) else best
    else:
        best, has_time_to_spare = _spend_time(evaluator, budget, options, allowed), True
    return EstimatedPlan(
        network.estimate,
        best.matches,
        best.estimate,
        best.verdict,
        spare_us(best.verdict),
        has_time_to_spare,
        options.left_out,
        by_measured_damage=options.is_measured,
        needs_new_interface=changes is None and any(match.change.interface for match in best.matches),
    )


def _every_gain(
    evaluator: EditEvaluator, options: ChangeCriteria, changes: Sequence[ChangeType]
) -> tuple[ChangeMatch, ...]:
    """Each change at its typical amount, wherever it offloads a layer or lowers the latency."""

    def gains(evaluator: EditEvaluator) -> list[ChangeMatch]:
        matches = (evaluator.evaluate(change, edit) for change in changes for edit in change.find(evaluator.network))
        return options.possible(match for match in matches if match and (match.is_gain or match.fallbacks_removed > 0))

    matches = gains(evaluator)
    if resizing := best_together(match for match in matches if match.edit.resizes):
        resizing = resizing if (resized := _resized(evaluator.network, resizing)) else resizing[:1]
        evaluator = EditEvaluator(resized or IndexedNetwork(evaluator.network.after([resizing[0].edit])))
        matches = gains(evaluator)
    matches = [match for match in matches if not match.edit.resizes]
    matches.sort(key=lambda match: (-match.fallbacks_removed, -match.call_saving_us))
    return in_graph_order(evaluator.network, [*resizing, *Clashes(evaluator.network, matches).first_that_fit(matches)])


def _removes_unknown_work(evaluator: EditEvaluator, options: ChangeCriteria, changes: Sequence[ChangeType]) -> bool:
    """Whether a change can remove an operator with no cost model. While one remains, no time limit can pass."""
    unknown = {name for item in evaluator.network.estimate.incomplete_layers for name in item.onnx_names}
    matches = options.possible(_useful_matches(evaluator, changes)) if unknown else []
    return any(node.name in unknown for match in matches if match.fallbacks_removed > 0 for node in match.edit.removed)


def _useful_matches(
    evaluator: EditEvaluator, changes: Sequence[ChangeType], *, may_resize: bool = True
) -> Iterator[ChangeMatch]:
    """The matches that save time or weights, or offload a layer.

    A new size adds and removes fallbacks by chance, so it is evaluated after the exact rewrites that offload layers.
    """
    network, offloaded = evaluator.network, cache(lambda: _exactly_offloaded(evaluator.network, changes))
    for change in changes:
        for edit in change.all_edits(network):
            if (edit.resizes and not may_resize) or not (match := evaluator.evaluate(change, edit)):
                continue
            if edit.resizes:
                after = _exactly_offloaded(IndexedNetwork(network.after([edit])), changes)
                match = replace(ChangeMatch.between(change, edit, offloaded(), after), fallbacks_removed=0)
            gains = (match.saving_us, match.call_saving_us, match.fallbacks_removed, -match.weight_bytes_change)
            if match.fallbacks_removed >= 0 and max(gains) > 0:
                yield match


def _exactly_offloaded(network: IndexedNetwork, changes: Sequence[ChangeType]) -> Estimate:
    if network.estimate.offloads_whole:
        return network.estimate
    matches = find_matches(network, [change for change in changes if change.exact])
    remedies = sorted((match for match in matches if match.fallbacks_removed > 0), key=LATENCY, reverse=True)
    return network.after([match.edit for match in without_clashes(remedies)])


def _best_trial(
    evaluator: EditEvaluator, budget: Budget, options: ChangeCriteria, changes: Sequence[ChangeType]
) -> PlanTrial:
    """The best set of changes at the original sizes, or else one that resizes tensors first and then picks others."""
    network = evaluator.network
    costs = options.costs(network, options.possible(_useful_matches(evaluator, changes)))
    search = PlanSearch(network, budget, costs)
    trials = [search.among([match for match in costs if not match.edit.resizes]).best()]
    for resizing in search.promising_resizings(trials[0]):
        if resized := _resized(network, resizing):
            matches = options.possible(_useful_matches(EditEvaluator(resized), changes, may_resize=False))
            rest = PlanSearch(resized, budget, options.costs(resized, matches)).best()
            cost = rest.cost + sum(costs[match] for match in resizing)
            trials.append(rest._replace(matches=(*resizing, *rest.matches), cost=cost))
            if not failing(rest.verdict):
                break
    return min(trials, key=PlanTrial.rank)


def _resized(network: IndexedNetwork, matches: Sequence[ChangeMatch]) -> IndexedNetwork | None:
    try:
        return IndexedNetwork(network.after([match.edit for match in matches]))
    except FixedSizeError:
        return None


def _spend_time(
    evaluator: EditEvaluator, budget: Budget, options: ChangeCriteria, changes: Sequence[ChangeType]
) -> PlanTrial:
    """Turn DSCs into standard convolutions while the budget allows, first those that gain most MACs for their time."""
    network = evaluator.network
    chosen: list[ChangeMatch] = []

    @cache
    def trial(count: int) -> PlanTrial:
        estimate = network.after([match.edit for match in chosen[:count]])
        return PlanTrial(tuple(chosen[:count]), estimate, check(estimate, budget), 0)

    room_us, saving = spare_us(trial(0).verdict), limited_times(network.estimate, budget)[0]
    offered = (evaluator.evaluate(TO_STANDARD, edit) for edit in TO_STANDARD.find(network) if TO_STANDARD in changes)
    upgrades = options.possible(match for match in offered if match and match.fallbacks_removed >= 0)
    for match in without_clashes(sorted(upgrades, key=lambda match: -saving(match) / max(match.macs_change, 1))):
        if room_us + saving(match) >= 0:
            room_us += saving(match)
            chosen.append(match)

    def breaks_more(count: int) -> bool:
        return not failing(trial(count).verdict).keys() <= failing(trial(0).verdict).keys()

    if not breaks_more(len(chosen)):
        return trial(len(chosen))
    return trial(bisect_left(range(len(chosen)), True, key=breaks_more) - 1)
