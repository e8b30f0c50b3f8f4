"""The result of the fit to published times: the constants, how well each is known, and the error that remains."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from mma_sim.targets.constants import ADJUSTMENTS, CONSTANTS

FIT_FILE = Path(__file__).with_name("published_fit.json")


@dataclass(frozen=True)
class PublishedFit:
    """Its mappings are by the name of a constant or of an adjustment."""

    values: Mapping[str, float]
    covariance: Mapping[str, list[float]]  # of the values' logarithms; each row is in the order of `values`
    sole_sources: Mapping[str, str]  # for a value that rests on one family of networks or layers, that family
    error_band: float  # the mean error against single board times, with each family held out
    arm_error_band: float  # the same for networks that run wholly on the Arm cores
    error_bases: Mapping[str, str]  # by SoC, what the error band rests on

    def constants(self, cores: tuple[str, str], is_early: bool) -> dict[str, float]:
        """For a C7x and an Arm core, rounded as a target file holds them."""
        exact = adjusted({name: self.values[name] for name in CONSTANTS}, self.values, cores, is_early)
        return {name: float(f"{value:.5g}") for name, value in exact.items()}

    def to_text(self) -> str:
        """JSON with one entry a line, so that a refit's changes can be read."""

        def section(value: object) -> str:
            if not isinstance(value, Mapping):
                return json.dumps(value)
            return "{\n" + ",\n".join(f"  {json.dumps(key)}: {json.dumps(item)}" for key, item in value.items()) + "\n}"

        return "{\n" + ",\n".join(f'"{key}": {section(value)}' for key, value in vars(self).items()) + "\n}\n"


@cache
def shipped_fit() -> PublishedFit:
    return PublishedFit(**json.loads(FIT_FILE.read_text(encoding="utf-8")))


def adjusted(
    constants: Mapping[str, float], factors: Mapping[str, float], cores: tuple[str, str], is_early: bool
) -> dict[str, float]:
    """`constants` with each adjustment that has a factor and applies to these C7x and Arm cores."""
    result = dict(constants)
    for name, adjustment in ADJUSTMENTS.items():
        if name in factors and adjustment.applies(cores, is_early):
            for constant in adjustment.constants:
                result[constant] *= factors[name]
    return result
