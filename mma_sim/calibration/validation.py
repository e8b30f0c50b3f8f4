"""Predicted beside published times: in the fit, and with each family of networks held out of it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from statistics import fmean
from typing import Any, Unpack

from mma_sim.calibration.measurements import BOARD_LATENCIES, Measurement
from mma_sim.calibration.refit import Refit, refit_published
from mma_sim.compiler.deployment import Deployment, DeploymentKeywords, TargetLike, as_deployment
from mma_sim.cost_models.estimating import estimate_plan
from mma_sim.cost_models.uncertainty import Interval
from mma_sim.errors import InputError
from mma_sim.files import PathLike
from mma_sim.targets import Target, load_target
from mma_sim.targets.published_fit import PublishedFit

_RELEASE_GROUPS = {True: "SDK 8 and 9", False: "SDK 10 and 11"}


@dataclass(frozen=True)
class ValidatedTime:
    """One published time beside the prediction, and beside that of a fit that saw nothing of its family."""

    source: str
    soc: str
    releases: str
    family: str
    name: str
    in_fit: bool
    published_us: float
    predicted_us: float
    held_out_us: float
    held_out_interval_us: Interval | None  # for the latency of a whole network

    @property
    def error(self) -> float:
        return self.predicted_us / self.published_us - 1

    @property
    def held_out_error(self) -> float:
        return self.held_out_us / self.published_us - 1

    @property
    def covered(self) -> bool | None:
        interval = self.held_out_interval_us
        return interval and interval.low_us <= self.published_us <= interval.high_us


@dataclass(frozen=True)
class ErrorSummary:
    """Errors, as fractions, over some of the measurements."""

    by: str  # source; or, for the board latencies, soc, releases or family
    group: str
    in_fit: bool
    measurements: int
    mean_error: float  # absolute
    held_out_mean_error: float
    held_out_worst_error: float
    held_out_bias: float  # the mean signed error; below zero if the predictions are too fast
    coverage: float | None  # the share of the published times that their held-out intervals hold

    @classmethod
    def of(cls, by: str, group: str, items: Sequence[ValidatedTime]) -> "ErrorSummary":
        held_out = [item.held_out_error for item in items]
        covered = [item.covered for item in items if item.covered is not None]
        errors = fmean(abs(item.error) for item in items), fmean(map(abs, held_out)), max(held_out, key=abs)
        return cls(
            by, group, items[0].in_fit, len(items), *errors, fmean(held_out), fmean(covered) if covered else None
        )


@dataclass(frozen=True)
class Validation:
    comparisons: tuple[ValidatedTime, ...]
    sole_sources: dict[str, str]  # the constants that rest on one family, with that family

    @property
    def summaries(self) -> list[ErrorSummary]:
        """For each source, and for the board latencies by SoC, by group of releases and by family."""
        boards = [item for item in self.comparisons if item.source == BOARD_LATENCIES]
        return [
            *_summaries("source", self.comparisons, lambda item: item.source),
            *_summaries("soc", boards, lambda item: item.soc),
            *_summaries("releases", boards, lambda item: item.releases),
            *_summaries("family", boards, lambda item: item.family),
        ]

    def rows(self) -> list[dict[str, Any]]:
        derived = ("error", "held_out_error", "covered")
        return [vars(item) | {key: getattr(item, key) for key in derived} for item in self.comparisons]

    def to_dict(self) -> dict[str, Any]:
        """What `mmasim validate --format json` prints."""
        summaries = [asdict(summary) for summary in self.summaries]
        return {"summaries": summaries, "sole_sources": self.sole_sources, "comparisons": self.rows()}


def _summaries(
    by: str, items: Iterable[ValidatedTime], group_of: Callable[[ValidatedTime], str]
) -> Iterator[ErrorSummary]:
    groups: dict[tuple[bool, str], list[ValidatedTime]] = {}
    for item in items:
        groups.setdefault((not item.in_fit, group_of(item)), []).append(item)
    return (ErrorSummary.of(by, group, groups[doubtful, group]) for doubtful, group in sorted(groups))


def validate(target: "TargetLike | None" = None, **settings: Unpack[DeploymentKeywords]) -> Validation:
    """Predicted beside published for every measurement, or for those of one SoC or one release's group.

    The held-out fits run afresh.
    """
    deployment = as_deployment(target, **settings)
    deployment.refuse_all_but(["tidl"], "each published time has its own compile options")
    chosen = deployment.target
    if chosen.source_files:
        file = chosen.source_files[0]
        raise InputError(f"the published times are of the built-in SoCs, and not of {file}; give {chosen.soc}")
    is_whole = isinstance(target, Deployment) or settings.get("deployment") is not None
    soc = chosen.soc if is_whole or target is not None else None
    releases = _RELEASE_GROUPS[deployment.release.is_early] if is_whole or settings.get("tidl") is not None else None
    whole = _validation(refit_published())
    shown = [item for item in whole.comparisons if soc in (None, item.soc) and releases in (None, item.releases)]
    if not shown:
        raise InputError(f"there is no published time for the {soc} on {releases}")
    return replace(whole, comparisons=tuple(shown))


def refit(target: PathLike | Target) -> tuple[Target, Validation]:
    """`target` with its constants and error band fitted afresh to the published times of all SoCs."""
    result = refit_published()
    return load_target(target).fitted_as(result.fit), _validation(result)


def _validation(result: Refit) -> Validation:
    comparisons = []
    for item, predicted_us, held_out_us in zip(
        result.measurements, result.predicted_us, result.held_out_us, strict=True
    ):
        seen = item.observation
        setting = seen.target.soc, _RELEASE_GROUPS[seen.deployment.release.is_early], seen.group
        times_us = seen.time_us, predicted_us, held_out_us
        interval = _interval(item, result.held_out_fits[seen.group])
        comparisons.append(ValidatedTime(item.source, *setting, seen.name, item.in_fit, *times_us, interval))
    return Validation(tuple(comparisons), dict(result.fit.sole_sources))


def _interval(item: Measurement, fit: PublishedFit) -> Interval | None:
    """The one that `estimate` would print, had `fit` been shipped."""
    if item.plan is None:
        return None
    deployment = replace(item.plan.deployment, target=item.plan.deployment.target.fitted_as(fit))
    return estimate_plan(replace(item.plan, deployment=deployment)).call_time_interval_us
