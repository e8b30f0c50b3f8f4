"""The estimates of all of a design's candidates, as sums of the costs of their sections."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mma_sim.analysis.grid import Position
from mma_sim.analysis.search.probing import ABSENT, SectionProber
from mma_sim.analysis.search.sections import Section, totals_with_spills
from mma_sim.analysis.search.totals import COLUMNS, SummedEstimate
from mma_sim.analysis.verdicts import check
from mma_sim.compiler.support.rules import rules_for
from mma_sim.cost_models.timeline import Breakdown, Timeline
from mma_sim.cost_models.work import cycles_per_unit

ROUNDING = 1e-9  # sums that are added in another order differ by less than this share

_CHECKED_TOTALS = {
    "time": "busy_time_us",
    "frame time": "busy_time_us",
    "latency": "call_time_us",
    "weights": "weight_bytes",
    "L3": "l3_demand_bytes",
    "DDR": "ddr_bytes",
    "layers": "layer_count",
}


class CostTable:
    """Its arrays have an axis for each option, and so an element for each candidate."""

    def __init__(self, prober: SectionProber) -> None:
        self.space, self.shape = prober.full.space, prober.shape
        self._sections = {number: section for section, number in prober.numbers.items()}
        self._numbers = prober.section_numbers()
        self._numbers_by_candidate = np.stack([np.broadcast_to(each, self.shape) for each in self._numbers], axis=-1)
        self._totals = self._by_number(lambda section: section.totals(section.lifetimes.size_bytes))
        plan = self._sections[1].plan
        self._empty_plan = replace(plan, graph=replace(plan.graph, nodes=()), tasks=())

        self.macs = self._summed(self._totals[:, COLUMNS["macs"]])
        self.live_bytes = self._peak_live_bytes()
        self.spills = self.live_bytes > self.space.deployment.target.l3_tensor_bytes
        rules = rules_for(self.space.deployment)
        node_count = self._summed(self._by_number(lambda section: section.node_count))
        subgraph_count = self._summed(self._by_number(lambda section: section.subgraph_count))
        # TIDL cuts a subgraph with too many nodes in two, and leaves subgraphs past its limit to the Arm cores.
        self._may_be_cut = node_count > rules.max_nodes
        self._may_lose_subgraphs = subgraph_count + 2 * (node_count // (rules.max_nodes + 1)) > rules.max_subgraphs
        self.needs_full_estimate = self._may_be_cut | self._may_lose_subgraphs

    def estimate_at(self, position: Position) -> SummedEstimate:
        """It agrees with a full estimate, except where `needs_full_estimate`."""
        numbers = self._numbers_by_candidate[position]
        if self.spills[position]:
            sections = [self._sections[number] for number in numbers.tolist() if number != ABSENT]
            totals = totals_with_spills(sections, self.space.deployment.target.l3_tensor_bytes)
        else:
            totals = self._totals[numbers].sum(axis=0)
        return SummedEstimate(self._empty_plan, Timeline(()), totals.tolist(), int(self.live_bytes[position]))

    def least_budget_use(self) -> np.ndarray:
        """The share of its tightest limit that each candidate takes at least. One above 1 cannot fit.

        Spills, cuts and a confident budget only add to it. A minimum that is missed counts as an infinite share.
        """
        use = np.zeros(self.shape)
        if not self.space.budget:
            return use
        # A check's value is in proportion to one total, so one candidate's checks give every other's.
        sample = self.estimate_at((0,) * len(self.shape))
        totals = self._least_totals()
        for item in check(sample, self.space.budget).checks:
            name = _CHECKED_TOTALS.get(item.budget)
            if name in totals and item.value:
                share = totals[name] * (item.value / getattr(sample, name) / item.limit)
                use = np.maximum(use, np.where(share < 1 - ROUNDING, np.inf, 0) if item.is_minimum else share)
        return np.where(self._may_lose_subgraphs, 0, use)

    def _least_totals(self) -> dict[str, np.ndarray]:
        """By the name of an Estimate's property."""
        deployment = self.space.deployment
        counts = ("weight_bytes", "ddr_bytes", "layer_count")
        totals = {name: self._summed(self._totals[:, COLUMNS[name]]) for name in counts}
        totals["l3_demand_bytes"] = np.where(self._may_be_cut, 0, self.live_bytes)
        unit_cycles = cycles_per_unit(deployment)
        if unit_cycles["ddr_byte"] >= unit_cycles["l3_byte"]:  # or a spill could save time
            times = [Breakdown(*row) for row in self._totals[:, : len(Breakdown._fields)]]
            busy_us = [each.board_us if deployment.timing == "board" else each.simulator_us for each in times]
            totals["busy_time_us"] = self._summed(np.array(busy_us))
            totals["call_time_us"] = self._summed(np.array([each.latency_us for each in times]))
        return totals

    def _by_number(self, measure: Callable[[Section], np.ndarray | int]) -> np.ndarray:
        values = np.array([measure(section) for section in self._sections.values()])
        return np.insert(values, ABSENT, 0, axis=0)

    def _summed(self, by_number: np.ndarray) -> np.ndarray:
        total = np.zeros(self.shape, by_number.dtype)
        for numbers in self._numbers:
            total += by_number[numbers]
        return total

    def _peak_live_bytes(self) -> np.ndarray:
        peak_bytes = self._by_number(lambda section: section.lifetimes.peak_bytes)
        net_bytes = self._by_number(lambda section: section.lifetimes.net_bytes)
        peak, live = np.zeros(self.shape, np.int64), np.zeros(self.shape, np.int64)
        for numbers in self._numbers:
            np.maximum(peak, live + peak_bytes[numbers], out=peak)
            live += net_bytes[numbers]
        return peak
