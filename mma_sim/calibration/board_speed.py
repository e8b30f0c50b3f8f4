"""The constants of a board that is slower or faster throughout.

A few whole-model times cannot tell one constant from another. Fitted from the built-in values, they would move only
those that these networks lean on, and a network of another kind would be predicted as if the board were no different.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from mma_sim.calibration.fitting import Fit, Floats, unknowns_near
from mma_sim.compiler.deployment import Deployment
from mma_sim.cost_models.work import prices_in_cycles
from mma_sim.targets.constants import CONSTANTS

_NUDGE = 0.01  # of a constant's logarithm


class BoardSpeed:
    """Some constants are times and some are rates, so each one's effect on the cycles per unit of work is measured."""

    def __init__(self, deployment: Deployment) -> None:
        self._constants = deployment.constants
        self._names = [unknown.name for unknown in unknowns_near(self._constants)]
        before = _log_cycles(deployment, {})
        effects = [
            (_log_cycles(deployment, {name: self._constants[name] * np.exp(_NUDGE)}) - before) / _NUDGE
            for name in self._names
        ]
        self._shifts_per_unit = np.linalg.pinv(np.array(effects).T, rcond=1e-6)
        other_arm = replace(deployment.target, arm_clock_mhz=deployment.target.arm_clock_mhz / 2)
        self._is_arm_unit = _log_cycles(replace(deployment, target=other_arm), {}) != before

    def constants(self, c7x_factor: float, arm_factor: float) -> dict[str, float]:
        """With which layers on the Arm cores take `arm_factor` times as long, and all else `c7x_factor` times."""
        shifts = self._shifts_per_unit @ np.log(np.where(self._is_arm_unit, arm_factor, c7x_factor))
        constants = dict(self._constants)
        for name, shift in zip(self._names, shifts, strict=True):
            constants[name] = float(np.clip(constants[name] * np.exp(shift), CONSTANTS[name].low, CONSTANTS[name].high))
        return constants


def _log_cycles(deployment: Deployment, changes: Mapping[str, float]) -> Floats:
    changed = replace(deployment, target=Fit(changes).applied_to(deployment))
    return np.log(list(prices_in_cycles(changed).values()))
