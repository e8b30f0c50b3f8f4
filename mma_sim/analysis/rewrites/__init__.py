"""The changes that keep a network's function. `advise` ranks them, and `optimize` makes them."""

from mma_sim.analysis.rewrites import merges, operators, pools, space_to_depth, windows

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
    pools.LARGE_POOLS,
    operators.RESPELLED,
    operators.HARD_SWISH,
)
