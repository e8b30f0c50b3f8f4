"""What `diff` returns."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from mma_sim.analysis.diffing.layer_diffs import DDR_TRAFFIC, SAME_TIME_US, LayerDiff, ModuleDiff, by_module
from mma_sim.analysis.diffing.slowdown import SlowdownLimit
from mma_sim.analysis.fallback_causes import FallbackCause, fallback_causes
from mma_sim.compiler.support import RuleFinding
from mma_sim.cost_models.results import Estimate
from mma_sim.cost_models.timeline import LayerEstimate
from mma_sim.parsing import positive_count

COPIES = "copies"  # the status of the row for the time between layers

_COMPARED_TOTALS = (
    *("call_time_us", "board_time_us", "time_us", "arm_time_us", "copy_time_us"),
    *("macs", "parameters", "weight_bytes", "ddr_bytes", "l3_peak_bytes", "subgraph_count"),
)


@dataclass(frozen=True)
class ModelDiff:
    old_name: str
    new_name: str
    old: Estimate
    new: Estimate
    layers: tuple[LayerDiff, ...] = field(repr=False)  # every layer of both, in the order in which they run
    max_slowdown: SlowdownLimit | None = None

    @property
    def change_us(self) -> float:
        """Of the latency: above zero if the new network is slower."""
        return self.new.call_time_us - self.old.call_time_us

    @property
    def slowdown(self) -> float | None:
        """The same as a share of the old latency; None if that is zero."""
        return self.change_us / self.old.call_time_us if self.old.call_time_us else None

    @property
    def uncosted_layers(self) -> list[LayerEstimate]:
        """New or changed layers that have no cost model, and so may be slower than they seem."""
        return [each.new for each in self.layers if each.new and not each.new.complete and not _is_same_work(each)]

    @property
    def verdict(self) -> str | None:
        """`pass`, `fail`, or `unproven` where `uncosted_layers` could turn a pass to a fail. None without a limit.

        The limit is on the latency. A layer that falls back to the Arm cores lowers the C7x's times.
        """
        if self.max_slowdown is None:
            return None
        if self.change_us > self.max_slowdown.allowed_us(self.old.call_time_us) + SAME_TIME_US:
            return "fail"
        return "unproven" if self.uncosted_layers else "pass"

    @property
    def passed(self) -> bool | None:
        return None if self.max_slowdown is None else self.verdict == "pass"

    @property
    def new_fallbacks(self) -> list[FallbackCause]:
        pairs = ((each.new, each.old) for each in self.layers)
        return fallback_causes(self.new, _unshared_fallbacks(self.new, self.old, pairs))

    @property
    def fixed_fallbacks(self) -> list[FallbackCause]:
        """Those of the old network that the new one is rid of."""
        pairs = ((each.old, each.new) for each in self.layers)
        return fallback_causes(self.old, _unshared_fallbacks(self.old, self.new, pairs))

    def modules(self, depth: int = 1) -> list[ModuleDiff]:
        """The layers by PyTorch submodule, `depth` levels down."""
        return by_module(self.layers, positive_count(depth, "the depth"))

    def rows(self, depth: int | None = None) -> list[dict[str, Any]]:
        """One for each layer or, with a `depth`, submodule. The last is the copies, so that they sum to the latency."""
        parts: Sequence[LayerDiff | ModuleDiff] = self.layers if depth is None else self.modules(depth)
        rows = [part.to_dict() for part in parts]
        old_us, new_us = self.old.copy_time_us, self.new.copy_time_us
        copies = {"status": COPIES, "old_time_us": old_us, "new_time_us": new_us, "change_us": new_us - old_us}
        no_weights = {"old_weight_bytes": 0, "new_weight_bytes": 0, "differences": []}
        return [*rows, dict.fromkeys(rows[0] if rows else ("old_name", "new_name")) | copies | no_weights]

    def to_dict(self, depth: int = 1) -> dict[str, Any]:
        """What `mmasim diff --format json` prints."""
        limit = self.max_slowdown
        return {
            "old": _summary(self.old_name, self.old),
            "new": _summary(self.new_name, self.new),
            "change": {key: getattr(self.new, key) - getattr(self.old, key) for key in _COMPARED_TOTALS},
            "judged_time": "call_time_us",
            "slowdown": self.slowdown,
            "max_slowdown": limit and limit.share,
            "max_slowdown_us": limit and limit.allowed_us(self.old.call_time_us),
            "passed": self.passed,
            "verdict": self.verdict,
            "new_fallbacks": [cause.to_dict() for cause in self.new_fallbacks],
            "fixed_fallbacks": [cause.to_dict() for cause in self.fixed_fallbacks],
            "modules": self.rows(depth),
            "layers": self.rows(),
        }


def _summary(name: str, estimate: Estimate) -> dict[str, Any]:
    problems = [each.problem for each in estimate.plan.file_problems]
    return {**estimate.totals(), **estimate.intervals(), "model": name, "file_problems": problems}


def _is_same_work(layer: LayerDiff) -> bool:
    return layer.old is not None and not layer.old.complete and layer.differences.keys() <= {DDR_TRAFFIC}


def _unshared_fallbacks(
    own: Estimate, other: Estimate, pairs: Iterable[tuple[LayerEstimate | None, LayerEstimate | None]]
) -> list[RuleFinding]:
    """The fallbacks of `own` that are not those of the matching layer of `other`."""
    unshared = []
    for layer, partner in pairs:
        rules = {finding.rule for finding in partner.fallbacks} if partner else set()
        unshared += [finding for finding in (layer.fallbacks if layer else ()) if finding.rule not in rules]
    others = Counter(finding.rule for finding in _fallbacks_without_layer(other))
    for finding in _fallbacks_without_layer(own):
        others[finding.rule] -= 1
        if others[finding.rule] < 0:
            unshared.append(finding)
    return unshared


def _fallbacks_without_layer(estimate: Estimate) -> list[RuleFinding]:
    """A node that only reshapes or casts may have no layer."""
    in_layers = {finding.node for layer in estimate.layers for finding in layer.fallbacks}
    return [finding for node, finding in estimate.plan.fallbacks.items() if node not in in_layers]
