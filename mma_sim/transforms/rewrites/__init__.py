"""The changes that keep a network's function. `advise` ranks them, and `optimize` makes them."""

from mma_sim.transforms.rewrites import (
    broadcasts,
    gelu,
    guards,
    merges,
    one_dimension,
    operators,
    pools,
    reductions,
    space_to_depth,
    windows,
)

REWRITES = (
    space_to_depth.AS_CONVOLUTION,
    merges.IN_SERIES,
    merges.SUMMED,
    merges.SIDE_BY_SIDE,
    windows.CROPPED,
    windows.WIDER_GROUPS,
    windows.ODD_SQUARES,
    windows.SUBSAMPLED,
    pools.REPEATS,
    pools.CHAINS,
    reductions.REDUCTIONS,
    one_dimension.AS_2D,
    broadcasts.BROADCASTS,
    gelu.FUSABLE_GELU,
    guards.IDLE_GUARDS,
    operators.SUPPORTED_FORMS,
    operators.HARD_SWISH,
)
