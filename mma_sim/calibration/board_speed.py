"""The constants of a board that is slower or faster throughout.

A few whole-model times cannot tell one constant from another. Fitted from the built-in values, they would move only
those that these networks lean on, and a network of another kind would be predicted as if the board were no different.
"""

import numpy as np

from mma_sim.compiler.deployment import Deployment
from mma_sim.cost_models.work import constant_powers
from mma_sim.targets.constants import ARM_CONSTANTS, CONSTANTS


def scaled_constants(deployment: Deployment, c7x_factor: float, arm_factor: float) -> dict[str, float]:
    """With which layers on the Arm cores take `arm_factor` times as long, and all else `c7x_factor` times.

    Some constants are times, some are rates and some are shares, so this solves for their logarithms.
    """
    units = list(constant_powers(deployment).values())
    powers = [[unit.get(name, 0) for name in CONSTANTS] for unit in units]
    factors = [arm_factor if unit.keys() <= ARM_CONSTANTS.keys() else c7x_factor for unit in units]
    shifts = np.linalg.lstsq(np.array(powers, dtype=float), np.log(factors), rcond=None)[0]
    return {
        name: float(np.clip(deployment.constants[name] * np.exp(shift), constant.low, constant.high))
        for (name, constant), shift in zip(CONSTANTS.items(), shifts, strict=True)
    }
